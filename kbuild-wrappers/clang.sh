# kpgo-cc's part for --method clang.

limits=
if [ "$KPGO_PROFILE" ]; then
	if [ "$KPGO_FOR_LTO" ]; then
		# lto/compile is repeating Kbuild's command.
		output=$object.trained
		set -- "$@" -flto
	elif [ -f "$KPGO_PROFILE.files" ] && ! grep -qxF -e "${object%.o}.c" "$KPGO_PROFILE.files"; then
		# A file that training never reached is compiled as in the baseline.
		[ ! -e "$object.functions" ] || rm "$object.functions"
		[ "$bitcode" ] || exec $compiler "$@"
		# The config's own LTO could inline this file's functions into trained ones.
		compile_keeping_probes "$@"
		exit
	elif [ "$KPGO_LTO" = trained ]; then
		# The profile is used at the link, unless this file is a module by itself and so has none.
		[ "$module:$module_name" = "yes:$base_name" ] || exec $compiler "$@"
	fi
	[ ! -f "$KPGO_PROFILE.options" ] || read -r limits <"$KPGO_PROFILE.options"
	# The profile names a static function after its file, from the top of the tree.
	unit=${source#"$srctree"/}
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
compile_keeping_probes -mllvm -pgo-trace-func-hash= "$@" 2>"$object.functions" || status=$?
sed '/^Funcname=/d' "$object.functions" >&2
[ "$status" = 0 ] || exit "$status"
[ -z "$bitcode$KPGO_FOR_LTO" ] || exit 0
[ -z "$KPGO_PROFILE" ] || exec "$wrappers/kpgo-fix-object" "$output"
# Every object defines these two, in COMDAT groups, and nothing reads them. objtool --prefix renumbers global symbols
# and not the groups that name them, so the link would find them defined twice.
exec $OBJCOPY --localize-symbol=__llvm_profile_raw_version --localize-symbol=__llvm_profile_filename "$output"
