"""Measures and checks the optimized kernel against the baseline."""
