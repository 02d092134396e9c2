"""Where the shipped data is."""

from pathlib import Path

_DATA = Path(__file__).parents[1] / "data"

RULES = _DATA / "rules.toml"
PROFILES = _DATA / "profiles"
KBUILD_WRAPPERS = _DATA / "kbuild-wrappers"
CONFIGS = _DATA / "configs"
NATIVE = _DATA / "native"
GUEST_SCRIPTS = _DATA / "guest"
HOSTS = _DATA / "hosts.toml"
CYCLE_MODEL = _DATA / "cycles.toml"
