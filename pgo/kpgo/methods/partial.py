"""A kernel that only the emulator boots needs few of a distribution's modules."""

from collections.abc import Sequence
from dataclasses import replace

from klab.guest.initramfs import needed_modules
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Variant
from kpgo.methods.trials import Trial

# With fewer, the whole kernel costs little more, and serves any workload.
WORTH_SKIPPING = 50


def for_trials(variant: Variant, baseline: Kernel, trials: Sequence[Trial]) -> Variant:
    """The baseline tells what each module depends on."""
    if len(baseline.modules()) < WORTH_SKIPPING:
        return variant
    options = {symbol: module for trial in trials for symbol, module in trial.options.items() if module}
    root = baseline.folder / "lib/modules" / baseline.release / "kernel"
    paths = (path.relative_to(root) for path in needed_modules(baseline, options, "the baseline"))
    return replace(variant, only_modules=sorted(f"{str(path).rpartition('.ko')[0]}.ko" for path in paths))
