"""Puts kbuild-wrappers/ into a build, and notes where the compiler placed each function."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from klab.core import process
from klab.core.digests import content_digest
from klab.core.resources import KBUILD_WRAPPERS
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.kernel.symbols import source_name

_ALWAYS_READ = ("kpgo-cc", "kpgo-keep", "splitting.sh")
_SETTINGS = ("KPGO_KEPT", "KPGO_LTO", "KPGO_LAYOUT")  # never taken from the user's environment
_PLACEMENT = "placement.json"
_HOT = re.compile(r"\.text\.hot\b")
_ORDINARY = re.compile(r"\.text($|\.(?!unlikely\b|split\b)\w)")
_FUNCTION_SYMBOL = re.compile(r" F (\S+)\t\w+ (?:\.hidden )?(\S+)$", re.MULTILINE)


class Placement(msgspec.Struct, frozen=True):
    """The functions of vmlinux and its modules."""

    hot: set[str]
    ordinary: set[str]
    aside: set[str]  # in a section that their source names, or cold once their hot calls were inlined

    @property
    def functions(self) -> set[str]:
        return self.hot | self.ordinary | self.aside


def wrapped(kbuild: Kbuild, method: str, parts: Iterable[str], profile: Path | None = None) -> Variant:
    """`parts` are the files of kbuild-wrappers/ that this build depends on, beside the method's script."""
    inputs = {name: KBUILD_WRAPPERS / name for name in (*_ALWAYS_READ, f"{method}.sh", *parts)}
    compiler, linker = map(kbuild.llvm.tool, ("clang", "ld.lld")) if kbuild.llvm else ("gcc", "ld")
    variables = {"CC": f"kpgo-cc {compiler}"} | ({"LD": f"kpgo-ld {linker}"} if "kpgo-ld" in inputs else {})
    # The wrappers are found through PATH, because make would split a path that has a space in it.
    search_path = os.pathsep.join([str(KBUILD_WRAPPERS), *os.get_exec_path()])
    return Variant(
        variables=variables,
        env={"PATH": search_path, "KPGO_METHOD": method, "KPGO_PROFILE": str(profile or "")}
        | dict.fromkeys(_SETTINGS, ""),
        identity={name: content_digest(path) for name, path in inputs.items()}
        | {f"profile{path.suffix}": content_digest(path) for path in (files_of(profile) if profile else [])},
        take_notes=[_note_placement],
    )


def noting(variant: Variant, take_notes: Callable[[Path, Path], None]) -> Variant:
    return replace(variant, take_notes=[*variant.take_notes, take_notes])


def with_setting(variant: Variant, name: str, value: str, identity: str | None = None) -> Variant:
    """Hands the wrappers a variable. `identity` stands for a path in the recipe."""
    return replace(
        variant, env={**variant.env, name: value}, identity={**variant.identity, name: identity or value}
    )


def keeping(variant: Variant, kept_list: Path) -> Variant:
    return with_setting(variant, "KPGO_KEPT", str(kept_list), content_digest(kept_list))


def files_of(compiler_input: Path) -> list[Path]:
    """With the files beside it that the wrappers read."""
    return [
        path
        for path in (compiler_input, trained_files(compiler_input), own_options(compiler_input))
        if path.exists()
    ]


def trained_files(compiler_input: Path) -> Path:
    return Path(f"{compiler_input}.files")


def own_options(compiler_input: Path) -> Path:
    return Path(f"{compiler_input}.options")


def _note_placement(objects: Path, folder: Path) -> None:
    binaries = "\0".join(map(str, [objects / "vmlinux.o", *objects.rglob("*.ko")]))
    placement = Placement(set(), set(), set())
    for section, symbol in _FUNCTION_SYMBOL.findall(
        process.output_of(["xargs", "-0", "objdump", "--syms"], stdin=binaries)
    ):
        if _HOT.match(section):
            placement.hot.add(source_name(symbol))
        elif not symbol.startswith("__pfx_"):
            (placement.ordinary if _ORDINARY.match(section) else placement.aside).add(source_name(symbol))
    (folder / _PLACEMENT).write_bytes(msgspec.json.encode(placement, order="deterministic"))


def placement_of(kernel: Kernel) -> Placement:
    return msgspec.json.decode((kernel.folder / _PLACEMENT).read_bytes(), type=Placement)
