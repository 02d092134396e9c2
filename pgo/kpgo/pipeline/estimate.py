"""How long a build takes and how much disk it needs, modelled from the size of its config.

docs/packaging.md says how far the constants have been checked.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from klab.core.steps import Step, Work
from klab.kernel.config import KernelConfig
from kpgo.methods.trials import MANY_MODULES

_FILES_PER_BUILT_IN_OPTION, _FILES_PER_MODULE = 1.35, 2.5
_PROFILE_SLOWDOWN = 1.15
_FILES_THAT_RUN, _THEIR_WEIGHT = (
    220,
    1.7,
)  # a server runs about so many in any config, and they are large ones
_LINK_SHARE = 0.1  # link time as a fraction of the CPU time to compile vmlinux; links use one core
_SECONDS_PER_RUN = 15
_BYTES_PER_FILE = {True: 1_150_000, False: 380_000}  # with and without debug information
_PRODUCT_SHARE = 0.07  # the size of a finished kernel, as a fraction of its object folder
_GUEST_BYTES = 500_000_000


def describe_cost(config: KernelConfig, steps: Sequence[Step[object]], cache: Path) -> str:
    work = Work(*map(sum, zip(*(step.work() for step in steps), strict=True)))
    values, cores = list(config.values.values()), os.process_cpu_count() or 1
    built_in, modular = values.count("y") * _FILES_PER_BUILT_IN_OPTION, values.count("m") * _FILES_PER_MODULE
    whole = built_in + modular
    partial = built_in if values.count("m") >= MANY_MODULES else whole
    # Each option adds to the headers that every file reads.
    per_file = min(0.5 + values.count("y") / 1400, 2.2)
    builds = work.whole_builds + work.partial_builds + work.rebuilds + work.relinks
    rebuilt = min(_FILES_THAT_RUN * _THEIR_WEIGHT, whole)
    files = work.whole_builds * whole + work.partial_builds * partial + work.rebuilds * rebuilt
    compiling = files * per_file * _PROFILE_SLOWDOWN
    seconds = (compiling + work.boots * _SECONDS_PER_RUN) / cores + builds * built_in * per_file * _LINK_SHARE
    objects = whole * _BYTES_PER_FILE[config.enabled("DEBUG_INFO")]
    # Only one object folder exists at a time. The 2 are the output's copies of the kernels.
    needed = objects * (1 + (builds + 2) * _PRODUCT_SHARE) + _GUEST_BYTES
    processors = f"{cores} cores" if cores > 1 else "1 core"
    free = shutil.disk_usage(cache).free
    return (
        f"With nothing cached, expect about {_duration(seconds)} on {processors}, and "
        f"{decimal(round(needed))} of disk (modelled). "
        f"{cache} has {'only ' if free < needed else ''}{decimal(free)} free."
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(5, round(seconds / 300) * 5)} minutes"
