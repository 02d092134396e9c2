"""The AutoFDO method: a sample profile of the unmodified kernel."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from pathlib import Path

import msgspec

from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.machines import tracer
from klab.machines.base import Run
from klab.machines.emulator import MODULES
from kpgo.methods.base import Method
from kpgo.methods.placement import placement_of
from kpgo.methods.trials import Trial
from kpgo.methods.wrappers import wrapped
from kpgo.profile.compilers import llvm_of
from kpgo.profile.formats import samples
from kpgo.profile.model import Function, Origin, Profile

TRAINING_SEED = 0  # validation uses the seeds from 1 up

_WEIGHT_STEPS = 50  # llvm-profdata takes only integer weights, so the lightest profile gets this one


class AutoFdo(Method):
    name = "autofdo"
    instrumented = False
    default_lto = "thin"
    input_name = samples.SAMPLES_NAME

    def training_variant(self, kbuild: Kbuild) -> Variant:
        return self._wrapped(kbuild, [])

    def _wrapped(self, kbuild: Kbuild, parts: Sequence[str], profile: Path | None = None) -> Variant:
        """Modules stay unstripped, because their line tables turn samples into source lines."""
        return replace(wrapped(kbuild.toolchain, self.name, parts, profile), strips_modules=False)

    def train(self, kernel: Kernel, trial: Trial, origin: Origin) -> tuple[Profile, Run]:
        run = trace(kernel, trial)

        def convert(folder: Path) -> None:
            loaded = re.findall(r"^(\S+) .* 0x(\w+)", (run.folder / MODULES).read_text(), re.MULTILINE)
            slide = run.sample().kaslr_slide
            bases = {name: (int(address, 16) - slide) % 2**64 for name, address in loaded}
            data = samples.from_trace(
                tracer.read(run.folder, tracer.Trace), kernel.vmlinux, kernel.modules(), bases, llvm
            )
            (folder / self.input_name).write_bytes(data)

        llvm = llvm_of(origin)
        recipe = {"run": run.folder, "kernel": kernel.digest, "llvm": llvm.version, "code": samples}
        converted = trial.machine.cache.entry("profiles", recipe, convert) / self.input_name
        origin = msgspec.structs.replace(origin, function_count=len(placement_of(kernel).functions))
        return samples.sample_profile(converted.read_bytes(), origin, trial.as_training(), llvm), run

    def add_up(self, scaled: Sequence[tuple[Profile, float]]) -> tuple[list[Function], bytes]:
        llvm, least = llvm_of(scaled[0][0].origin), min(factor for _, factor in scaled)
        weights = [round(factor / least * _WEIGHT_STEPS) for _, factor in scaled]
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, str(number)) for number in range(len(scaled))]
            for path, (profile, _) in zip(paths, scaled, strict=True):
                path.write_bytes(profile.samples)
            data = samples.merged(
                [(p, w // gcd(*weights)) for p, w in zip(paths, weights, strict=True)], llvm
            )
        return samples.functions_in(data, llvm), data

    def write_input(self, profile: Profile, kbuild: Kbuild, path: Path) -> None:
        path.write_bytes(profile.samples)

    def optimized_variant(self, kbuild: Kbuild, compiler_input: Path) -> Variant:
        return self._wrapped(kbuild, ["kpgo-fix-object"], compiler_input)

    def matching(self, profile: Profile, baseline: Kernel, optimized: Kernel) -> list[Function]:
        """Sample profiles have no control-flow checksum, so functions match by name alone."""
        built = placement_of(baseline).functions
        return [function for function in profile.functions if function.name in built]


def trace(kernel: Kernel, trial: Trial) -> Run:
    """Traces one run. The trace has the kernel's work for the server, and none for the load generator."""
    plan = trial.machine.tracing(load_generator=False).plan(Subject("the baseline", kernel), trial.job)
    return plan.run(trial.machine.cache, TRAINING_SEED)
