"""The plan of `kpgo build` and `kpgo check`. Making it runs Kconfig, and compiles no kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from klab.core.cache import Cache
from klab.core.steps import Given, Step
from klab.errors import InputError
from klab.guest.initramfs import needed_modules
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import Change
from klab.kernel.opening import open_kernel
from klab.machines.base import Machine
from kpgo.layout.tracing import Tracing, tracing_like
from kpgo.methods import METHODS
from kpgo.methods.training import Trained
from kpgo.methods.trials import Trial
from kpgo.pipeline.advice import Advised, advise, require_allowable
from kpgo.pipeline.planner import Optimizing, Planner
from kpgo.pipeline.request import BuildRequest
from kpgo.pipeline.steps import BuildKernel, Validate
from kpgo.pipeline.target import Target
from kpgo.pipeline.workloads import Workloads
from kpgo.profile.compilers import llvm_release, require_same_compiler
from kpgo.profile.model import Profile


@dataclass(frozen=True)
class BuildPlan:
    request: BuildRequest
    target: Target
    machine: Machine
    config: Path  # the baseline's
    config_changes: list[Change]
    advised: Advised | None
    trained: Step[Trained]
    optimizing: Optimizing
    without_advice: Step[Kernel] | None
    reference: Step[Kernel] | None  # the stock kernel, or the config built with GCC
    validation: Validate  # the last step, which needs all others


def plan_build(
    request: BuildRequest,
    profile: Profile | None,
    machine: Machine,
    stored_config: KernelConfig | None = None,
) -> BuildPlan:
    target, workloads = _checked(request, profile, machine, stored_config)
    trials = workloads.validation
    needed = [symbol for trial in trials for symbol in trial.options]
    kbuild, configured = target.configure(needed)
    stock = _open_stock(request.stock, kbuild.cache, trials) if request.stock else None
    advised = advise(kbuild, configured.path, trials, request.allow) if request.advise else None
    config = advised.config if advised else configured.path
    probes = sorted({*target.probes, *(profile.kept_probes if profile else [])})
    planner = Planner(METHODS[target.method], kbuild, config, probes)

    if profile:
        trained: Step[Trained] = Given(Trained(msgspec.structs.replace(profile, kept_probes=probes), {}))
        given = [trial.job for trial in workloads.training]
        tracing = tracing_like(profile.trainings, given, machine, read_config(config))
    else:
        trained, tracing = planner.train(workloads.training), Tracing(workloads.training)
    optimizing = planner.optimize(
        trained,
        Tracing(skipped="--quick") if request.quick else tracing,
        request.lto,
        request.size_limit,
        stored_layout=bool(profile and profile.layout),
    )

    without_advice = None
    if config != configured.path:
        without_advice = BuildKernel(kbuild, configured.path, "the kernel without the fixes")
    reference: Step[Kernel] | None = Given(stock) if stock else None
    # If the config was made for GCC, build it with GCC too, to separate Clang's gain from the profile's.
    changes_compiler = kbuild.toolchain.is_clang and target.config.enabled("CC_IS_GCC")
    if request.compiler_gain and changes_compiler and not stock:
        with_gcc = target.configure_for_gcc(kbuild, needed)
        reference = BuildKernel(*with_gcc, "the kernel with GCC", baseline=planner.baseline, trials=trials)
    others = [step for step in (without_advice, reference) if step]
    validation = Validate(optimizing.candidate, others, trials, workloads.must_gain, request.seeds)
    return BuildPlan(
        request, target, machine, config, configured.changes, advised, trained, optimizing, without_advice,
        reference, validation
    )  # fmt: skip


def _checked(
    request: BuildRequest, profile: Profile | None, machine: Machine, stored_config: KernelConfig | None
) -> tuple[Target, Workloads]:
    """Runs every check of the request that needs no kernel source."""
    if profile:
        if request.method not in (None, profile.method):
            made_by = f", from {profile.origin.compiler}" if profile.origin.compiler else ""
            raise InputError(
                f"{request.profile} is for --method {profile.method}{made_by}", "leave --method out"
            )
        request = replace(request, method=profile.method, llvm=request.llvm or llvm_release(profile.origin))
    target = Target.of(request, stored_config)
    if target.method == "gcc" and request.lto not in (None, "none"):
        raise InputError("Linux has no LTO for GCC", "leave --lto out")
    virtio = target.virtio(request.virtio)
    workloads = Workloads.of(request, profile.trainings if profile else [], machine, virtio)
    target.require_tools([trial.job for trial in workloads.validation], disk=virtio is not False)
    if request.advise:
        require_allowable(request.allow)
    if profile:
        require_same_compiler(str(request.profile), profile.origin.compiler, target.toolchain.version)
    return target, workloads


def _open_stock(path: Path, cache: Cache, trials: Sequence[Trial]) -> Kernel:
    """Opens --stock. If it cannot run the trials, this raises now and not after hours of building."""
    if not (kernel := open_kernel(path, cache)):
        raise InputError(f"{path} is not a kernel", "--stock takes a package, an image or a folder")
    for trial in trials:
        if trial.machine.hardware.has_devices and not kernel.known_config():
            raise InputError(f"{path} comes without its config", "name its package, or give --no-virtio")
        needed_modules(kernel, trial.options, str(path))
    return kernel
