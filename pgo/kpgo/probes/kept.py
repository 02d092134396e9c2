"""Chooses the functions to keep out of line for probes, and writes their list for the wrappers."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core.cache import Cache
from klab.core.grouping import grouped
from klab.core.resources import KBUILD_WRAPPERS
from klab.kernel.built import Kernel
from klab.kernel.symbols import source_name
from kpgo.probes.inventory import inventories

KEPT_LIST = "kept-functions"


@dataclass(frozen=True)
class Kept:
    functions: Mapping[str, frozenset[str]]  # source names, keyed by "vmlinux" or the module's name
    absent: Sequence[str]  # the user's names and patterns that match no function of the baseline
    list_file: Path

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*self.functions.values())


def built_in_probes() -> list[str]:
    return re.sub(r"#.*", "", (KBUILD_WRAPPERS / "probed-functions").read_text()).split()


def kept_functions(kernel: Kernel, own_probes: Sequence[str], cache: Cache) -> Kept:
    """A static function is kept only in files where the baseline has it out of line, as probes need."""
    baseline = inventories(kernel, cache)
    present = {source_name(f.symbol) for binary in baseline.values() for f in binary.functions}
    wanted = {*built_in_probes(), *own_probes}.union(*(binary.marked for binary in baseline.values()))
    matches = _matches(wanted, present)
    names = set().union(*matches.values())
    # Global functions are listed whether or not this config has them, so that an export serves other configs.
    lines, functions = wanted | names, {}
    for name, binary in baseline.items():
        # A system call without arguments is an alias of a static function, and that is what must be marked.
        places = {f.place for f in binary.functions if source_name(f.symbol) in names}
        kept = [f for f in binary.functions if f.place in places]
        functions[name] = frozenset(source_name(f.symbol) for f in kept)
        lines |= {source_name(f.symbol) for f in kept if f.file is None}
        lines |= {f"{f.file or '*'}:{source_name(f.symbol)}" for f in kept if f.file is not None}
    text = "".join(f"{line}\n" for line in sorted(lines))
    absent = sorted(probe for probe in own_probes if not matches[probe])
    return Kept(functions, absent, cache.texts("probes", {KEPT_LIST: text}) / KEPT_LIST)


def _matches(probes: set[str], present: set[str]) -> dict[str, list[str]]:
    by_lower_case = grouped((name.lower(), name) for name in present)

    def matching(probe: str) -> list[str]:
        keys = fnmatch.filter(by_lower_case, probe) if re.search(r"[*?]", probe) else [probe]
        return [name for key in keys for name in by_lower_case.get(key, [])]

    return {probe: matching(probe.lower()) for probe in probes}
