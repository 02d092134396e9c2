"""How make is called on a kernel source, always out of tree."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from klab.core import process
from klab.core.cache import Cache, Recipe
from klab.core.tools import Llvm, compiler_line
from klab.errors import InputError
from klab.kernel.source import Source, is_safe_in_makefile

# What users set in the environment to change a build. It reaches make as it is.
_BUILD_VARIABLE = re.compile(
    r"K(A|C|CPP|RUST)FLAGS|KBUILD_\w+|HOST\w*FLAGS|LOCALVERSION|CROSS_COMPILE|LLVM_IAS"
)

_NOT_OF_THE_BUILD = ("KBUILD_SIGN_PIN", "KBUILD_OUTPUT")  # a secret, and a folder that O= replaces

# Without these, a kernel would tell when, where and by whom it was built.
STAMPS = {
    "KBUILD_BUILD_TIMESTAMP": "1970-01-01 00:00:00 UTC",
    "KBUILD_BUILD_USER": "klab",
    "KBUILD_BUILD_HOST": "klab",
    "KBUILD_BUILD_VERSION": "1",
}
_RELATIVE_PATHS = "-fdebug-prefix-map=$(srctree)/= -fdebug-prefix-map=$(CURDIR)=."  # make expands these


def build_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if _BUILD_VARIABLE.fullmatch(name) and name not in _NOT_OF_THE_BUILD
    }


@dataclass(frozen=True)
class Variant:
    """What sets a build apart from a plain one."""

    variables: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # Stands for `env` in the recipe: the contents of the files that it names, and not their paths.
    identity: Recipe = field(default_factory=dict)
    # Given the objects and the kernel's folder, before the objects are thrown away.
    take_notes: Sequence[Callable[[Path, Path], None]] = ()
    only_modules: Sequence[str] | None = None  # as make's targets; None builds all
    strips_modules: bool = True


PLAIN = Variant()


@dataclass(frozen=True)
class Kbuild:
    source: Source
    llvm: Llvm | None  # None builds with GCC
    cache: Cache
    incremental: bool = False  # keeps the objects, so that the next build redoes only what changed
    objects: Callable[[], Path] | None = None  # gives a folder that the caller keeps for them
    environment: Mapping[str, str] = field(default_factory=build_environment)

    def __post_init__(self) -> None:
        if not is_safe_in_makefile(self.cache.root):
            raise InputError(
                f"Kbuild cannot work in {self.cache.root}: the path has a space or a special character",
                "set KLAB_CACHE to another folder",
            )

    @property
    def compiler(self) -> str:
        return compiler_line(self.llvm)

    def recipe(self) -> Recipe:
        return {
            "source": self.source.identity,
            "compiler": self.compiler,
            "environment": self.environment,
        }

    def variables(self, variant: Variant) -> dict[str, str]:
        return {"ARCH": "x86_64", "LLVM": (self.llvm.suffix or "1") if self.llvm else "", **variant.variables}

    def exported(self) -> dict[str, str]:
        """The user's variables, over those that make a build the same in any folder and at any time."""
        flags = f"{_RELATIVE_PATHS} {self.environment.get('KCPPFLAGS', '')}".strip()
        return {**STAMPS, **self.environment, "KCPPFLAGS": flags}

    def make(
        self,
        objects: Path,
        arguments: Sequence[str],
        log: Path,
        variant: Variant = PLAIN,
        each_second: Callable[[], None] = lambda: None,
    ) -> None:
        variables = {"O": objects, **self.variables(variant)}
        assignments = [f"{name}={value}" for name, value in variables.items()]
        process.run(
            ["make", "-C", self.source.tree, f"-j{process.cpu_count()}", *assignments, *arguments],
            log,
            env={**dict.fromkeys(build_environment()), **self.exported(), **variant.env},
            each_second=each_second,
        )
