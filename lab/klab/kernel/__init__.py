"""From a source tree and a config to a built kernel."""
