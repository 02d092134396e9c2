# kpgo-cc's part for --method gcc. -ftest-coverage lists each function with the checksum of its control flow.
if [ -z "$KPGO_PROFILE" ]; then
	# training/as ends by running this GCC's own assembler, which may be newer than the one on PATH.
	export KPGO_AS="$($compiler -print-prog-name=as)"
	compile_keeping_probes -fprofile-generate -fprofile-update=atomic -fprofile-info-section=kpgo_units \
		-ftest-coverage -ftls-model=local-exec -B "$wrappers/training/" "$@" -w
	exit
fi

# A file that training never reached is compiled as in the baseline.
counters=${output%.o}.gcda
[ -f "$KPGO_PROFILE/$counters" ] || exec $compiler "$@"
cp "$KPGO_PROFILE/$counters" "$counters"
[ "$may_split" ] || set -- -fno-reorder-blocks-and-partition "$@"
# -fprofile-correction: a call that was under way when counting started or stopped leaves counts that do not add up.
# In preprocessed C, GCC no longer excuses a macro that compares a value with itself.
compile_keeping_probes -fprofile-use -fprofile-correction -fprofile-partial-training -ftest-coverage \
	$(cat "$wrappers/gcc.options") "$@" -Wno-error -Wno-missing-profile -Wno-coverage-mismatch -Wno-tautological-compare
