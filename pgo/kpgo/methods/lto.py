"""Turns Clang's LTO on, unless that would change any other option."""

from pathlib import Path

from klab.kernel.config import read_config
from klab.kernel.configure import Options, differing_symbols, resolve
from klab.kernel.kbuild import Kbuild
from klab.kernel.kconfig_index import kconfig_index

_LTO_SYMBOLS = {"LTO", "LTO_NONE", "LTO_CLANG", "LTO_CLANG_THIN", "LTO_CLANG_FULL"}
_KINDS = {"thin": ("LTO_CLANG_THIN", "ThinLTO"), "full": ("LTO_CLANG_FULL", "full LTO")}


def changes_beside_lto(before: Options, after: Options, kbuild: Kbuild) -> list[str]:
    """Options that differ, other than LTO's own and those that only describe the toolchain."""
    settable = kconfig_index(kbuild).settable - _LTO_SYMBOLS
    changed = differing_symbols(before, after)
    return sorted(f"CONFIG_{s}" for s in changed if s in settable)


def with_lto(kbuild: Kbuild, config: Path, kind: str) -> tuple[Path, str]:
    """The config for the optimized kernel, and a line on what became of LTO."""
    baseline = read_config(config)
    if baseline.enabled("LTO"):
        return config, "as in the config"
    if kind == "none":
        return config, "none"
    wanted, title = _KINDS[kind]
    options = {symbol: value for symbol, value in baseline.values.items() if symbol not in _LTO_SYMBOLS}
    candidate = resolve(kbuild, {**options, wanted: "y"})
    resolved = read_config(candidate)
    if not resolved.enabled(wanted):
        return config, "skipped: this config does not allow it"
    if changed := changes_beside_lto(baseline.values, resolved.values, kbuild):
        return config, f"skipped: it would change {', '.join(changed)}"
    return candidate, f"{title} (added CONFIG_{wanted})"
