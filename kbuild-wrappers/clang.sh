# kpgo-cc's part for --method clang.
if [ "$KPGO_PROFILE" ]; then
	set -- -fprofile-use="$KPGO_PROFILE" -ffunction-sections -fsplit-machine-functions \
		$(cat "$wrappers/clang.options") "$@" -mllvm -no-pgo-warn-mismatch -Wno-error=frame-larger-than
else
	set -- -fprofile-generate -fprofile-update=atomic -mllvm -vp-static-alloc=false "$@" -Wno-error
fi

# Clang lists each function with the checksum of its control flow, among its messages.
status=0
"$compiler" -mllvm -pgo-trace-func-hash= "$@" 2>"$output.functions" || status=$?
sed '/^Funcname=/d' "$output.functions" >&2
[ "$status" = 0 ] || exit "$status"
[ "$bitcode" ] || [ -z "$KPGO_PROFILE" ] || exec "$wrappers/kpgo-fix-object" "$output"
