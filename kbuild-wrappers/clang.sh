# kpgo-cc's part for --method clang.

# Drops the LTO flags. That leaves exactly the baseline's arguments, so ccache can return the baseline's object.
compile_without_lto() {
	for argument; do
		shift
		case $argument in -flto* | -fno-lto | -fsplit-lto-unit | -fvisibility=hidden) ;; *) set -- "$@" "$argument" ;; esac
	done
	$compiler "$@"
}

limits=
if [ "$KPGO_PROFILE" ]; then
	# A file that training never reached is compiled as in the baseline.
	unit=${source#"$srctree"/}
	if [ -f "$KPGO_PROFILE.files" ] && ! grep -qxF -e "$unit" "$KPGO_PROFILE.files"; then
		[ ! -e "$output.functions" ] || rm "$output.functions"
		[ "$bitcode" ] || [ "$KPGO_LTO" = trained ] || exec $compiler "$@"
		if [ "$KPGO_LTO" = trained ]; then
			compile_without_lto "$@"
			# lld puts LTO's output after all other objects. The kernel takes the first matching entry of these tables, and
			# their order is kept only if every file with an entry goes through LTO.
			grep -qaE '\.apicdrivers|\.init\.setup|\.pci_fixup|lsm_info\.init|(earlycon|_of|_probe)_table' "$output" || exit 0
			set -- "$@" -w
		fi
		# The LTO link could inline this file's functions into trained ones.
		compile_keeping_probes "$@"
		exit
	fi
	[ ! -f "$KPGO_PROFILE.options" ] || read -r limits <"$KPGO_PROFILE.options"
	# The profile names a static function after its file, from the top of the tree.
	tree_depth=$(printf %s "${source%"$unit"}" | tr -cd / | wc -c)
	set -- -fprofile-use="$KPGO_PROFILE" -mllvm -static-func-strip-dirname-prefix="$tree_depth" \
		-ffunction-sections ${may_split:+-fsplit-machine-functions} $(cat "$wrappers/clang.options") $limits \
		"$@" -mllvm -no-pgo-warn-mismatch -Wno-error=frame-larger-than
else
	# The -mllvm option replaces -fprofile-update=atomic, which ccache refuses. -w saves a tenth of the time, and the
	# baseline build reports the warnings.
	set -- -fprofile-generate -mllvm -instrprof-atomic-counter-update-all -mllvm -vp-static-alloc=false "$@" -w
fi

# -pgo-trace-func-hash prints each function's control-flow checksum on stderr, mixed with the diagnostics.
status=0
compile_keeping_probes -mllvm -pgo-trace-func-hash= "$@" 2>"$output.functions" || status=$?
sed '/^Funcname=/d' "$output.functions" >&2
[ "$status" = 0 ] || exit "$status"
[ -z "$bitcode" ] || exit 0
[ -z "$KPGO_PROFILE" ] || exec "$wrappers/kpgo-fix-object" "$output"
# Every object defines these two, in COMDAT groups, and nothing reads them. objtool --prefix renumbers global symbols
# and not the groups that name them, so the link would find them defined twice.
exec $OBJCOPY --localize-symbol=__llvm_profile_raw_version --localize-symbol=__llvm_profile_filename "$output"
