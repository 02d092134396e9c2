"""The kernel that a request asks for: its config, its tools, and the probes that it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from klab.core.cache import Cache
from klab.core.tools import Need, require
from klab.errors import InputError
from klab.guest.workload import Job
from klab.kernel.arch import arch_of
from klab.kernel.changes import show_changes
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import SERVER_CONFIG, Configured, configure, symbol_names
from klab.kernel.default_source import INSTALLED_SOURCE, newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import signing_with
from klab.kernel.quirks import PROFILED_LINUX, PROFILING_COMPILERS
from klab.kernel.source import is_safe_in_makefile, open_source
from klab.kernel.toolchain import Toolchain, option_needs
from klab.machines.qemu import boot_needs
from klab.machines.tracer import require_traceable_qemu
from kpgo.methods.trials import VIRTIO
from kpgo.pipeline.request import DEFAULT_METHOD, KernelRequest
from kpgo.probes.listing import read_probes

# Options that kpgo cannot build with: why, and the arguments of scripts/config that mend the config.
_REFUSED_OPTIONS = {
    "LTO_CLANG_THIN_DIST": (
        "it generates code in a step that would not get the profile",
        "--disable LTO_CLANG_THIN_DIST --enable LTO_CLANG_THIN",
    ),
    "AUTOFDO_CLANG": (
        "kpgo passes its own profiling flags, which these would disturb",
        "--disable AUTOFDO_CLANG",
    ),
    "PROPELLER_CLANG": ("kpgo lays out the code itself", "--disable PROPELLER_CLANG"),
}


@dataclass(frozen=True)
class Target:
    method: str
    toolchain: Toolchain
    given_source: Path | None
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
            request.source,
            _signed_with(request.signing_key.resolve(), config) if request.signing_key else config,
            request.base or (None if request.config or stored_config else "tinyconfig"),
            symbol_names(request.allow_lost),
            tuple(sorted({probe for path in request.keep_probes for probe in read_probes(path)})),
        )

    @property
    def source(self) -> Path:
        return self.given_source or newest_source()

    def virtio(self, asked: bool | None) -> bool | None:
        """Turns virtio off if the config lacks the drivers, unless --virtio asked for it."""
        return asked if asked or VIRTIO.suits(self.config) else False

    def needs(self, jobs: Sequence[Job], disk: bool) -> list[Need]:
        """Every tool that will be called, so that all are checked before anything is compiled."""
        needs = [
            *([] if self.given_source else [INSTALLED_SOURCE]),
            *self.toolchain.needs(),
            *(Need(name, "binutils") for name in ("objdump", "readelf")),
            *option_needs(self.config, self.may_lose),
            *(boot_needs(arch_of(self.config), disk) if jobs else []),
            *(need for job in jobs for need in job.root.needs()),
        ]
        return list(dict.fromkeys(needs))

    def require_tools(self, jobs: Sequence[Job] = (), disk: bool = False) -> None:
        require(self.needs(jobs, disk))
        family = self.toolchain.family
        if (self.toolchain.release,) not in (supported := PROFILING_COMPILERS[family]):
            raise InputError(
                f"--method {self.method} needs {family} {supported}, and this is {self.toolchain.version}",
                "choose another with --llvm" if self.toolchain.is_clang else "put another gcc first on PATH",
            )
        if jobs:
            require_traceable_qemu(arch_of(self.config))

    def configure(self, needed: Sequence[str]) -> tuple[Kbuild, Configured]:
        cache = Cache.default()
        source = open_source(self.source, cache)
        if source.version not in PROFILED_LINUX:
            raise InputError(
                f"kpgo builds Linux {PROFILED_LINUX}, and {self.source} is {source.release}",
                "name another with --source",
            )
        kbuild = Kbuild(source, self.toolchain, cache, arch_of(self.config))
        configured = configure(kbuild, self.config, self.base, self.may_lose, needed)
        show_changes(configured.changes)
        # Kconfig may have turned on options that were not asked for, so these checks read its result.
        resolved = read_config(configured.path)
        _refuse_options(resolved, self.config.name)
        require(option_needs(resolved))
        return kbuild, configured

    def configure_for_gcc(self, kbuild: Kbuild, needed: Sequence[str]) -> tuple[Kbuild, Path]:
        with_gcc = replace(kbuild, toolchain=Toolchain("gcc"))
        # That kernel is only measured and never shipped, so it may lose any option.
        return with_gcc, configure(
            with_gcc, self.config, self.base, frozenset(self.config.values), needed
        ).path


def _refuse_options(config: KernelConfig, name: str) -> None:
    if refused := {symbol: entry for symbol, entry in _REFUSED_OPTIONS.items() if config.enabled(symbol)}:
        reasons = "".join(f"\n  CONFIG_{symbol}: {why}" for symbol, (why, _) in refused.items())
        mending = " ".join(arguments for _, arguments in refused.values())
        raise InputError(
            f"kpgo cannot build with these options of {name}:{reasons}",
            f"change a copy of it with the source's `scripts/config --file COPY {mending}`",
        )


def _signed_with(key: Path, config: KernelConfig) -> KernelConfig:
    if not config.enabled("MODULE_SIG"):
        raise InputError(f"{config.name} has no CONFIG_MODULE_SIG, and so no use for --signing-key")
    if not is_safe_in_makefile(key):
        raise InputError(f"Kbuild cannot take {key}: the path has a space or a special character")
    text = key.read_bytes()
    if lacking := [part for part in ("PRIVATE KEY", "CERTIFICATE") if f"{part}-----".encode() not in text]:
        raise InputError(f"{key} holds no {lacking[0].lower()} in PEM form", "put both into one file")
    return replace(config, values=config.values | signing_with(str(key), config))
