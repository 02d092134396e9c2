"""The kernel that a request asks for: its config, its tools, and the probes that it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from klab.core import progress
from klab.core.cache import Cache
from klab.core.tools import Need, require
from klab.errors import InputError
from klab.guest.workload import Job
from klab.kernel.arch import arch_of
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import SERVER_CONFIG, Configured, configure, symbol_names
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import signing_with
from klab.kernel.quirks import PROFILING_COMPILERS
from klab.kernel.source import is_safe_in_makefile, open_source
from klab.kernel.toolchain import Toolchain, option_needs
from klab.machines.qemu import boot_needs
from kpgo.methods.trials import VIRTIO
from kpgo.pipeline.request import DEFAULT_METHOD, KernelRequest
from kpgo.probes.listing import read_probes


@dataclass(frozen=True)
class Target:
    method: str
    toolchain: Toolchain
    source: Path
    config: KernelConfig
    base: str | None
    may_lose: frozenset[str]
    probes: tuple[str, ...]

    @staticmethod
    def of(request: KernelRequest, stored_config: KernelConfig | None = None) -> Target:
        method = request.method or DEFAULT_METHOD
        config = stored_config or read_config(request.config or SERVER_CONFIG)
        arch_of(config)
        if method == "gcc" and request.llvm:
            raise InputError("--method gcc does not take --llvm")
        return Target(
            method,
            Toolchain("gcc") if method == "gcc" else Toolchain.llvm(request.llvm),
            request.source or newest_source(),
            _signed_with(request.signing_key.resolve(), config) if request.signing_key else config,
            request.base or (None if request.config or stored_config else "tinyconfig"),
            symbol_names(request.allow_lost),
            tuple(sorted({probe for path in request.keep_probes for probe in read_probes(path)})),
        )

    def virtio(self, asked: bool | None) -> bool | None:
        """Turns virtio off if the config lacks the drivers, unless --virtio asked for it."""
        return asked if asked or VIRTIO.suits(self.config) else False

    def needs(self, jobs: Sequence[Job], disk: bool) -> list[Need]:
        """Every tool that will be called, so that all are checked before anything is compiled."""
        needs = [
            *self.toolchain.needs(),
            *(Need(name, "binutils") for name in ("objdump", "readelf")),
            *option_needs(self.config),
            *(boot_needs(arch_of(self.config), disk) if jobs else []),
            *(need for job in jobs for need in job.root.needs()),
        ]
        return list(dict.fromkeys(needs))

    def require_tools(self, jobs: Sequence[Job] = (), disk: bool = False) -> None:
        require(self.needs(jobs, disk))
        family = self.toolchain.family
        if (self.toolchain.release,) not in (supported := PROFILING_COMPILERS[family]):
            raise InputError(
                f"--method {self.method} needs {family} {supported.oldest} or later, and this is "
                f"{self.toolchain.version}"
            )

    def configure(self, needed: Sequence[str]) -> tuple[Kbuild, Configured]:
        cache = Cache.default()
        kbuild = Kbuild(open_source(self.source, cache), self.toolchain, cache, arch_of(self.config))
        configured = configure(kbuild, self.config, self.base, self.may_lose, needed)
        for change in configured.changes:
            progress.note(str(change))
        # Defaults may have turned on options that need tools of their own.
        require(option_needs(read_config(configured.path)))
        return kbuild, configured

    def configure_for_gcc(self, kbuild: Kbuild, needed: Sequence[str]) -> tuple[Kbuild, Path]:
        with_gcc = replace(kbuild, toolchain=Toolchain("gcc"))
        # That kernel is only measured and never shipped, so it may lose any option.
        return with_gcc, configure(
            with_gcc, self.config, self.base, frozenset(self.config.values), needed
        ).path


def _signed_with(key: Path, config: KernelConfig) -> KernelConfig:
    if not config.enabled("MODULE_SIG"):
        raise InputError(f"{config.name} has no CONFIG_MODULE_SIG, and so no use for --signing-key")
    if not is_safe_in_makefile(key):
        raise InputError(f"Kbuild cannot take {key}: the path has a space or a special character")
    text = key.read_bytes()
    if lacking := [part for part in ("PRIVATE KEY", "CERTIFICATE") if f"{part}-----".encode() not in text]:
        raise InputError(f"{key} holds no {lacking[0].lower()} in PEM form", "put both into one file")
    return replace(config, values=config.values | signing_with(str(key), config))
