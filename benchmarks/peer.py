"""The peer: AutoFDO with ThinLTO, built with the flags of Linux 6.13's scripts/Makefile.autofdo."""

from collections.abc import Sequence
from pathlib import Path

from klab.core.steps import execute
from klab.guest.workload import Job
from klab.kernel.build import build_kernel
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.machines.emulator import Emulator
from kpgo.methods import METHODS
from kpgo.methods.lto import with_lto
from kpgo.methods.trials import Trial
from kpgo.pipeline.planner import Planner

DISCRIMINATORS = "-mllvm -enable-fs-discriminator=true -mllvm -improved-fs-discriminator=true"


class WholeGuest(Emulator):
    """Its traces always have the kernel's work for the load generator too."""

    def tracing(self, load_generator: bool) -> Emulator:
        return super().tracing(load_generator=True)


def build_peer(kbuild: Kbuild, config: Path, jobs: Sequence[Job]) -> Kernel:
    """Its profile is exact, and covers all that is measured: the load generator too."""
    emulator = WholeGuest(kbuild.cache)
    training = Planner(METHODS["autofdo"], kbuild, config).train([Trial(job, emulator) for job in jobs])
    profile = execute(training)[training].profile

    def store(folder: Path) -> None:
        (folder / "peer.afdo").write_bytes(profile.samples)

    samples = kbuild.cache.entry("profiles", {"peer": profile.digest}, store) / "peer.afdo"
    compiling = f"-gmlt -fdebug-info-for-profiling {DISCRIMINATORS} -fprofile-sample-use={samples}"
    linking = f"--lto-sample-profile={samples} {DISCRIMINATORS} -mllvm -split-machine-functions"
    variant = Variant(
        {
            "KCFLAGS": f"{compiling} -ffunction-sections -fsplit-machine-functions",
            "LD": f"{kbuild.toolchain.linker} {linking}",
        }
    )
    return build_kernel(kbuild, with_lto(kbuild, config, "thin")[0], "the peer", variant)
