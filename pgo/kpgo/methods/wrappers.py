"""Puts kbuild-wrappers/ between Kbuild and its compiler and linker."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from klab.core.resources import KBUILD_WRAPPERS
from klab.kernel.kbuild import Variant
from klab.kernel.toolchain import Toolchain
from kpgo.methods.placement import note_placement

_ALWAYS_READ = ("kpgo-cc", "kpgo-keep", "kpgo-ld", "splitting.sh")
_SETTINGS = ("METHOD", "PROFILE", "COUNTED", "KEPT", "LTO", "FOR_LTO", "LAYOUT")


def passing_through(toolchain: Toolchain) -> Variant:
    """A plain build, whose commands are those of every build that `wrapped` describes."""
    return Variant(
        variables={
            "CC": f"kpgo-cc {toolchain.compiler}",
            "LD": f"kpgo-ld {toolchain.linker}",
            "PAHOLE": "kpgo-pahole",
        },
        env={f"KPGO_{name}": "" for name in _SETTINGS},  # none is taken from the user's environment
        programs=KBUILD_WRAPPERS,  # through PATH, because make would split a path that has a space in it
    )


def wrapped(toolchain: Toolchain, method: str, parts: Iterable[str], profile: Path | None = None) -> Variant:
    """`parts` are the files of kbuild-wrappers/ that this build depends on, beside the method's script."""
    names = [*_ALWAYS_READ, f"{method}.sh", *parts]
    return replace(
        passing_through(toolchain).setting(KPGO_METHOD=method, KPGO_PROFILE=profile or ""),
        reads=[*(KBUILD_WRAPPERS / name for name in names), *(files_of(profile) if profile else [])],
        extracts=[note_placement],
    )


def files_of(compiler_input: Path) -> list[Path]:
    """The profile as the compiler reads it, and the files beside it that the wrappers read."""
    return list(
        filter(Path.exists, [compiler_input, trained_files(compiler_input), own_options(compiler_input)])
    )


def trained_files(compiler_input: Path) -> Path:
    return Path(f"{compiler_input}.files")


def own_options(compiler_input: Path) -> Path:
    return Path(f"{compiler_input}.options")
