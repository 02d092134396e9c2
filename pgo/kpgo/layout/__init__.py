"""Orders basic blocks and functions by a trace of the optimized kernel."""
