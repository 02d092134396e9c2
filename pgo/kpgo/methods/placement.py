"""Which functions the compiler placed in hot sections. That shows whether it used the profile."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from klab.errors import VerdictError
from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols
from klab.kernel.symbols import source_name
from kpgo.profile.model import Function

_PLACEMENT = "placement.json"
_HOT = re.compile(r"\.text\.hot\b")
_ORDINARY = re.compile(r"\.text($|\.(?!unlikely\b|split\b)\w)")


class Placement(msgspec.Struct, frozen=True):
    """The functions of vmlinux and its modules."""

    hot: set[str]
    ordinary: set[str]
    aside: set[str]  # in an explicit section such as .init.text, or cold after their hot calls were inlined

    @property
    def functions(self) -> set[str]:
        return self.hot | self.ordinary | self.aside


def note_placement(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    """Records each function's section. It reads vmlinux.o, because the final link merges the sections."""
    placement = Placement(set(), set(), set())
    for binary in objects / "vmlinux.o", *objects.rglob("*.ko"):
        for symbol in elf_symbols(binary):
            if symbol.is_function and (section := symbol.code_section):
                others = placement.ordinary if _ORDINARY.match(section) else placement.aside
                (placement.hot if _HOT.match(section) else others).add(source_name(symbol.name))
    yield _PLACEMENT, msgspec.json.encode(placement, order="deterministic")


def placement_of(kernel: Kernel) -> Placement:
    return msgspec.json.decode((kernel.folder / _PLACEMENT).read_bytes(), type=Placement)


def hot_share(optimized: Kernel, functions: Sequence[Function]) -> float:
    """The share of these functions' weight in .text.hot, where only a profile makes the compiler put them."""
    placement = placement_of(optimized)
    hot = sum(function.weight for function in functions if function.name in placement.hot)
    # A hot function that was inlined into its callers is itself cold or split, so it is left out.
    untouched = placement.ordinary - placement.hot - placement.aside
    share = hot / (hot + sum(function.weight for function in functions if function.name in untouched) or 1)
    if share <= 0.5:
        raise VerdictError(
            f"the compiler did not use the profile: it marked {share:.0%} of its weight as hot",
            f"check KCFLAGS for a -fno-profile flag; the log is {optimized.log}",
        )
    return share
