"""What runs on a kernel: workloads, their root file system, and what a run reports."""
