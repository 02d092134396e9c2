"""A profile, and the files that hold one."""
