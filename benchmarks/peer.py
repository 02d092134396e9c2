"""The peer: AutoFDO with ThinLTO, built with the flags of Linux 6.13's scripts/Makefile.autofdo."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from klab.guest.workload import Job
from klab.kernel.built import Kernel, build_kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.machines.emulator import Emulator
from kpgo.methods import METHODS
from kpgo.methods.lto import with_lto
from kpgo.methods.training import train
from kpgo.methods.trials import Trial

DISCRIMINATORS = "-mllvm -enable-fs-discriminator=true -mllvm -improved-fs-discriminator=true"


def build_peer(kbuild: Kbuild, config: Path, jobs: Sequence[Job]) -> Kernel:
    """Its profile is exact, and covers all that is measured: the load generator too."""
    assert kbuild.llvm
    emulator = replace(Emulator(kbuild.cache), detail_with_load_generator=True)
    profile, _ = train(METHODS["autofdo"], kbuild, config, [Trial(job, emulator) for job in jobs])

    def store(folder: Path) -> None:
        (folder / "peer.afdo").write_bytes(profile.samples)

    samples = kbuild.cache.entry("profiles", {"peer": profile.digest}, store) / "peer.afdo"
    compiling = f"-gmlt -fdebug-info-for-profiling {DISCRIMINATORS} -fprofile-sample-use={samples}"
    linking = f"--lto-sample-profile={samples} {DISCRIMINATORS} -mllvm -split-machine-functions"
    variant = Variant(
        {
            "KCFLAGS": f"{compiling} -ffunction-sections -fsplit-machine-functions",
            "LD": f"{kbuild.llvm.tool('ld.lld')} {linking}",
        }
    )
    return build_kernel(kbuild, with_lto(kbuild, config, "thin")[0], "the peer", variant)
