"""Chooses how the optimized kernel gets LTO. No other option may change for it."""

from pathlib import Path
from typing import NamedTuple

from klab.kernel.config import read_config
from klab.kernel.configure import Options, differing_symbols, resolve
from klab.kernel.kbuild import Kbuild
from klab.kernel.kconfig_index import kconfig_index

OF_TRAINED_FILES = "full LTO of the trained files, with the config unchanged"

_LTO_SYMBOLS = {"LTO", "LTO_NONE", "LTO_CLANG", "LTO_CLANG_THIN", "LTO_CLANG_FULL"}
_KINDS = {"thin": ("LTO_CLANG_THIN", "ThinLTO"), "full": ("LTO_CLANG_FULL", "full LTO")}


def changes_beside_lto(before: Options, after: Options, kbuild: Kbuild) -> list[str]:
    """Options that differ, other than LTO's own and those that only describe the toolchain."""
    settable = kconfig_index(kbuild).settable - _LTO_SYMBOLS
    changed = differing_symbols(before, after)
    return sorted(f"CONFIG_{s}" for s in changed if s in settable)


class Lto(NamedTuple):
    config: Path  # for the optimized kernel
    outcome: str  # for the user
    of_trained_files: bool = False  # the wrappers do it, and the config has no LTO


def with_lto(kbuild: Kbuild, config: Path, kind: str, in_wrappers: bool = False) -> Lto:
    """`in_wrappers` says whether the method can do full LTO without the Kconfig option."""
    baseline = read_config(config)
    if baseline.enabled("LTO"):
        return Lto(config, "as in the config")
    if kind == "none":
        return Lto(config, "none")
    if not baseline.enabled("HAS_LTO_CLANG"):
        return Lto(config, "skipped: this config does not allow it")
    if kind == "full" and in_wrappers:
        return Lto(config, OF_TRAINED_FILES, of_trained_files=True)
    wanted, title = _KINDS[kind]
    options = {symbol: value for symbol, value in baseline.values.items() if symbol not in _LTO_SYMBOLS}
    candidate = resolve(kbuild, {**options, wanted: "y"})
    resolved = read_config(candidate)
    if not resolved.enabled(wanted):
        return Lto(config, "skipped: this config does not allow it")
    if changed := changes_beside_lto(baseline.values, resolved.values, kbuild):
        return Lto(config, f"skipped: it would change {', '.join(changed)}")
    return Lto(candidate, f"{title} (added CONFIG_{wanted})")
