"""The klab command, and the options and error handling that kpgo and kadvise share with it."""
