"""Builds the kernels that a command names. Each build reuses the object files of the one before."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from klab.core import progress
from klab.core.cache import Cache
from klab.core.tools import require
from klab.errors import InputError
from klab.kernel.arch import arch_of
from klab.kernel.build import build_kernel
from klab.kernel.built import Kernel
from klab.kernel.changes import show_changes
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import Cause, Options, configure, differences, with_changes
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import PLAIN, Kbuild
from klab.kernel.objects import incremental_objects
from klab.kernel.source import Source, open_source
from klab.kernel.toolchain import Toolchain, option_needs


@dataclass(frozen=True)
class Builder:
    cache: Cache
    source_path: Path | None = None
    base: str | None = None  # the make target, such as defconfig, that a config fragment is applied to
    compiler: str | None = None  # None means the compiler that the config was made with
    llvm_release: int | None = None
    may_lose: frozenset[str] = frozenset()
    also_needed: tuple[str, ...] = ()

    @cached_property
    def source(self) -> Source:
        return open_source(self.source_path or newest_source(), self.cache)

    def kbuild(self, config: KernelConfig, source: Source | None = None) -> Kbuild:
        arch = arch_of(config)
        clang = self.compiler == "clang" or (
            not self.compiler and (self.llvm_release or config.enabled("CC_IS_CLANG"))
        )
        toolchain = Toolchain.llvm(self.llvm_release) if clang else Toolchain("gcc")
        require(toolchain.needs())
        return Kbuild(source or self.source, toolchain, self.cache, arch)

    def configured(self, config: KernelConfig, source: Source | None = None) -> KernelConfig:
        require(option_needs(config, self.may_lose))
        base = None if config.complete else self.base
        result = configure(self.kbuild(config, source), config, base, self.may_lose, self.also_needed)
        for_guest = [change for change in result.changes if change.cause == Cause.GUEST]
        show_changes(change for change in result.changes if change.lost or change not in for_guest)
        if for_guest:
            progress.note(f"{len(for_guest)} options were added so that the guest can run; see {result.path}")
        return read_config(result.path)

    def changed(self, config: KernelConfig, changes: Options) -> KernelConfig:
        """A whole config with these changes, and whatever follows from them."""
        if not changes:
            return config
        result = read_config(with_changes(self.kbuild(config), config, changes))
        if refused := differences(changes, result.values):
            outcomes = ", ".join(f"CONFIG_{symbol} stays {value}" for symbol, value in refused.items())
            raise InputError(
                f"Kconfig does not take the change: {outcomes}", "another option selects it or rules it out"
            )
        return result

    def build(self, config: KernelConfig, title: str, source: Source | None = None) -> Kernel:
        """`config` must be a result of `configured` or `changed`."""
        require(option_needs(config))
        return build_kernel(self.kbuild(config, source), Path(config.name), title, PLAIN, incremental_objects)
