"""The compilers' and perf's own files."""
