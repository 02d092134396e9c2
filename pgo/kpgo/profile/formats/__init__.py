"""The profile formats of GCC, LLVM and perf."""
