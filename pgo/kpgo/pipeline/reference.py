"""The kernel that the user has today, which sets the compiler's gain apart from the profile's."""

from collections.abc import Sequence
from pathlib import Path

from klab.core.cache import Cache
from klab.errors import InputError
from klab.guest.initramfs import needed_modules
from klab.kernel.built import Kernel, build_kernel
from klab.kernel.kbuild import PLAIN, Kbuild
from klab.kernel.opening import open_kernel
from kpgo.methods.partial import for_trials
from kpgo.methods.trials import Trial
from kpgo.report.model import Reference, ReferenceGain
from kpgo.validate.measure import Validation


def open_stock(path: Path, cache: Cache, trials: Sequence[Trial]) -> Kernel:
    """Raises now, and not hours later, for one that cannot run the trials."""
    if not (kernel := open_kernel(path, cache)):
        raise InputError(f"{path} is not a kernel", "--stock takes a package, an image or a folder")
    for trial in trials:
        if trial.emulator.hardware.has_devices and not kernel.known_config():
            raise InputError(f"{path} comes without its config", "name its package, or give --no-virtio")
        needed_modules(kernel, trial.options, str(path))
    return kernel


def build_with_gcc(kbuild: Kbuild, config: Path, baseline: Kernel, trials: Sequence[Trial]) -> Kernel:
    return build_kernel(kbuild, config, "the kernel with GCC", for_trials(PLAIN, baseline, trials))


def gains_over(
    kernel: Kernel, stock: bool, plain: Kernel, optimized: Kernel, measured: Validation
) -> Reference:
    config = kernel.known_config()
    compiler, total = measured.gain(kernel, plain), measured.gain(kernel, optimized)
    return Reference(
        stock=stock,
        release=kernel.release,
        compiler=config.string("CC_VERSION_TEXT") if config else "",
        gains=[ReferenceGain(name, compiler[name], total[name]) for name in total],
    )
