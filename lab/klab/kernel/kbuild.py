"""How make is called on a kernel source, always out of tree."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from klab.core import process
from klab.core.cache import Cache, Recipe
from klab.errors import InputError
from klab.kernel.arch import DEFAULT_ARCH, Arch
from klab.kernel.source import Source, is_safe_in_makefile
from klab.kernel.toolchain import Toolchain

# Environment variables with which users change a build. They are passed to make.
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


# Reads a finished build's object folder and source tree, and yields files to store with the kernel, by name.
Extract = Callable[[Path, Path], Iterable[tuple[str, bytes]]]


@dataclass(frozen=True)
class Variant:
    """What sets a build apart from a plain one."""

    variables: Mapping[str, str] = field(default_factory=dict)  # on make's command line
    env: Mapping[str, str | Path] = field(default_factory=dict)
    programs: Path | None = None  # a folder that goes first on PATH
    reads: Sequence[Path] = ()  # the files that the build depends on, besides the paths in `env`
    extracts: Sequence[Extract] = ()
    only_modules: Sequence[str] | None = None  # as make's targets; None builds all
    strips_modules: bool = True

    def setting(self, **env: str | Path) -> Variant:
        return replace(self, env={**self.env, **env})

    def extracting(self, *extracts: Extract) -> Variant:
        return replace(self, extracts=[*self.extracts, *extracts])

    def environment(self) -> dict[str, str]:
        search_path = [str(self.programs)] if self.programs else []
        path = os.pathsep.join([*search_path, *os.get_exec_path()])
        return {"PATH": path} | {name: str(value) for name, value in self.env.items()}

    def recipe(self) -> Variant:
        """The variant as a cache key. It omits the `programs` folder, whose relevant files are in `reads`."""
        return replace(self, programs=None)


PLAIN = Variant()


@dataclass(frozen=True)
class Kbuild:
    source: Source
    toolchain: Toolchain
    cache: Cache
    arch: Arch = DEFAULT_ARCH
    environment: Mapping[str, str] = field(default_factory=build_environment)

    def __post_init__(self) -> None:
        if not is_safe_in_makefile(self.cache.root):
            raise InputError(
                f"Kbuild cannot work in {self.cache.root}: the path has a space or a special character",
                "set KLAB_CACHE to another folder",
            )

    def recipe(self) -> Recipe:
        return {
            "source": self.source.identity,
            "arch": self.arch.name,
            "compiler": self.toolchain.version,
            "environment": self.exported(),
        }

    def exported(self) -> dict[str, str]:
        """Variables that make a build reproducible in any folder at any time. The user's own win."""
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
        ours = {"O": str(objects), "ARCH": self.arch.name, **self.toolchain.make_variables}
        assignments = [f"{name}={value}" for name, value in {**ours, **variant.variables}.items()]
        process.run(
            ["make", "-C", self.source.tree, f"-j{os.process_cpu_count()}", *assignments, *arguments],
            log,
            env={**dict.fromkeys(build_environment()), **self.exported(), **variant.environment()},
            each_second=each_second,
        )
