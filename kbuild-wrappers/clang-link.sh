# kpgo-ld's part for --method clang: the links that generate the code under LTO.

# A layout names blocks by number, and the numbers hold only for the same code.
fingerprint() {
	{
		echo "$KERNELVERSION $KCFLAGS $KPGO_LTO"
		cat "$KPGO_PROFILE" "$wrappers/clang.options" "$wrappers/clang-link.options" .config
		$AR t vmlinux.a | sed 's/$/.functions/' | xargs grep -hos '^Funcname=.*Hash=[0-9]*' || :
	} | sha256sum
}

set -- "$@" $(cat "$wrappers/clang.options")
# Where the baseline has no LTO, only hot calls are worth the size that inlining across files adds.
[ "$KPGO_LTO" != trained ] || set -- "$@" $(cat "$wrappers/clang-link.options")
# Kbuild lets ThinLTO inline only tiny functions across files; the multiplier lifts that for hot calls.
set -- "$@" -mllvm -import-hot-multiplier=200

if [ "$output" = vmlinux.o ]; then
	rm -f .kpgo-order
	if [ "$KPGO_MAP_BLOCKS" ]; then
		"$linker" "$@" -mllvm -split-machine-functions --lto-basic-block-address-map
		$READELF --bb-addr-map --elf-output-style=JSON vmlinux.o >.kpgo-blocks
		fingerprint >.kpgo-fingerprint
		$OBJCOPY --remove-section=.llvm_bb_addr_map vmlinux.o
		exec "$wrappers/kpgo-fix-object" vmlinux.o
	elif [ -z "$KPGO_LAYOUT" ]; then
		:
	elif [ "$(fingerprint)" = "$(cat "$KPGO_LAYOUT/fingerprint")" ]; then
		"$linker" "$@" --lto-basic-block-sections="$KPGO_LAYOUT/clusters"
		cp "$KPGO_LAYOUT/order" .kpgo-order
		exec "$wrappers/kpgo-fix-object" vmlinux.o
	else
		echo "kpgo: the layout is dropped, because it was made for another source, config or compiler." \
			"The profile still applies; 'kpgo build --profile' makes a new layout." >&2
	fi
fi
"$linker" "$@" -mllvm -split-machine-functions
exec "$wrappers/kpgo-fix-object" "$output"
