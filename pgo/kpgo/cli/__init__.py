"""The kpgo command."""
