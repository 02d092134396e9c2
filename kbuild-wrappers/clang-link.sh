# kpgo-ld's part for --method clang: the links that generate the code under LTO.

[ "$KPGO_LTO" != trained ] || . "$wrappers/lto/link.sh"
set -- "$@" $(cat "$wrappers/clang.options")
[ ! -f "$KPGO_PROFILE.options" ] || set -- "$@" $(cat "$KPGO_PROFILE.options")
# Where the baseline has no LTO, only hot calls are worth the size that inlining across files adds.
[ "$KPGO_LTO" != trained ] || set -- "$@" $(cat "$wrappers/clang-link.options")

# A layout names basic blocks by number, and those numbers hold only for the same code. So this digests all that
# shapes the code, and leaves out what a packager changes: the release name, keys, paths and other tools' versions.
fingerprint() {
	{
		echo "$KERNELVERSION $KPGO_LTO" $(printf '%s\n' $KCFLAGS | grep -v -e -prefix-map=)
		cat "$KPGO_PROFILE" "$KPGO_KEPT" "$wrappers/clang.options" "$wrappers/clang-link.options"
		[ ! -f "$KPGO_PROFILE.options" ] || cat "$KPGO_PROFILE.options"
		grep -E '^CONFIG_(CC_VERSION_TEXT|[A-Za-z0-9_]+=[^"])' .config |
			grep -vE '^CONFIG_(MODULE_SIG_ALL|RUST_IS_AVAILABLE|BINDGEN_|PAHOLE_)|RUSTC'
		$AR t vmlinux.a | sed 's/$/.functions/' | xargs grep -hos '^Funcname=.*Hash=[0-9]*' || :
	} | sha256sum
}

# ThinLTO is left out, because Kbuild caches its code from one link to the next.
if [ "$output" = vmlinux.o ] && { [ "$KPGO_LTO" = trained ] || grep -qx CONFIG_LTO_CLANG_FULL=y .config; }; then
	fingerprint >.kpgo-fingerprint
	if [ "$KPGO_LAYOUT" ] && cmp -s .kpgo-fingerprint "$KPGO_LAYOUT/fingerprint"; then
		generate_code "$@" --lto-basic-block-sections="$KPGO_LAYOUT/clusters"
		finish_link "$@"
		exec cp "$KPGO_LAYOUT/order" .kpgo-order
	fi
	[ -z "$KPGO_LAYOUT" ] || echo "kpgo: the layout is dropped, because it was made for another source, config or" \
		"compiler. The profile still applies; 'kpgo build --profile' makes a new layout." >&2
	generate_code "$@" ${may_split:+-mllvm -split-machine-functions} --lto-basic-block-address-map
	$READELF --bb-addr-map --elf-output-style=JSON "$generated" >.kpgo-blocks
	$OBJCOPY --remove-section=.llvm_bb_addr_map "$generated"
	finish_link "$@"
	exit
fi
