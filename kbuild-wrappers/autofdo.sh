# kpgo-cc's part for --method autofdo.
set -- -gmlt -fdebug-info-for-profiling -mllvm -enable-fs-discriminator=true \
	-mllvm -improved-fs-discriminator=true "$@"
# Those flags turn on LLVM's inline deferral. Turn it off, so that the baseline has the code of a plain build.
[ "$KPGO_PROFILE" ] || exec $compiler -mllvm -enable-npm-pgo-inline-deferral=false "$@"

# A stack frame that inlining grew stays a warning, as it does under LTO, where CONFIG_WERROR does not apply.
compile_keeping_probes -fprofile-sample-use="$KPGO_PROFILE" -ffunction-sections \
	${may_split:+-fsplit-machine-functions} "$@" -Wno-error=frame-larger-than
[ "$bitcode" ] || exec "$wrappers/kpgo-fix-object" "$output"
