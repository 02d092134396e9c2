"""Opens a kernel that was built elsewhere: a folder, an image, or a distribution's packages."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.tools import MODPROBE, Need, require
from klab.errors import InputError, StepError, as_input_error
from klab.kernel.arch import DEFAULT_ARCH, Arch
from klab.kernel.built import Kernel

_DPKG, _BSDTAR, _DEPMOD = (
    Need("dpkg-deb", "dpkg"),
    Need("bsdtar", "libarchive-tools"),
    Need("depmod", MODPROBE.package),
)
_PACKAGES = ("*.deb", "*.rpm", "*.pkg.tar*")
_IMAGES = ("boot/vmlinuz-*", "lib/modules/*/vmlinuz", "usr/lib/modules/*/vmlinuz*")
_SMALLEST_SYSTEM_MAP = 10_000  # Debian ships a one-line note under that name


def is_package(path: Path) -> bool:
    return any(map(path.match, _PACKAGES))


def open_kernel(path: Path, cache: Cache, arch: Arch = DEFAULT_ARCH) -> Kernel | None:
    """Returns None if the path is not a kernel folder, image or package."""
    path = path.resolve()
    if path.is_dir():
        if (path / arch.image).is_file() and (path / "config").is_file():
            return Kernel(path, arch) if arch.image_release(path / arch.image) else None
        for image in path / arch.image, path / arch.built_image:
            if image.is_file() and not (path / "Kconfig").exists():
                return _from_image(image, path, cache, arch)
        packages = sorted(package for pattern in _PACKAGES for package in path.glob(pattern))
        return open_packages(packages, cache, arch) if packages else None
    if is_package(path):
        return open_packages([path], cache, arch)
    if not arch.image_release(path):
        return None
    return _from_image(path, path.parents[3] if path.match(arch.built_image) else path.parent, cache, arch)


def _parts(image: Path, beside: Path, root: Path, arch: Arch) -> dict[str, Path]:
    """Finds the config, System.map and modules that belong to an image.

    Next to an image such as vmlinuz-RELEASE, a plain `config` or `System.map` belongs to another kernel.
    """
    release = arch.image_release(image)
    parts = {arch.image: image}
    for name, plain in ("config", ["config", ".config"]), ("System.map", ["System.map"]):
        candidates = [beside / f"{name}-{release}", root / f"boot/{name}-{release}"]
        candidates += [beside / other for other in plain if image.name in (arch.image, "vmlinuz")]
        candidates += [
            beside / "build" / other for other in plain if image.name == "vmlinuz"
        ]  # Arch's headers
        if found := next(filter(Path.is_file, candidates), None):
            parts[name] = found
    if "System.map" in parts and parts["System.map"].stat().st_size < _SMALLEST_SYSTEM_MAP:
        del parts["System.map"]
    for modules in beside / "lib/modules", root / "lib/modules", root / "usr/lib/modules":
        if (modules / str(release)).is_dir():
            return {**parts, f"lib/modules/{release}": modules / str(release)}
    return parts


def _gather(parts: dict[str, Path], folder: Path) -> None:
    for name, path in parts.items():
        if path.is_dir():
            shutil.copytree(
                path, folder / name, symlinks=True, ignore=shutil.ignore_patterns("build", "source")
            )
            process.output_of([*require([_DEPMOD]), "--basedir", folder, path.name])
        else:
            shutil.copyfile(path, folder / name)


def _from_image(image: Path, beside: Path, cache: Cache, arch: Arch) -> Kernel:
    parts = _parts(image, beside, beside.parent, arch)
    return Kernel(cache.entry("kernels", parts, lambda folder: _gather(parts, folder)), arch)


def open_packages(packages: Sequence[Path], cache: Cache, arch: Arch) -> Kernel:
    def unpack(folder: Path) -> None:
        root = folder / "root"
        root.mkdir()
        for package in packages:
            with progress.step(f"Unpacking {package.name}"):
                _extract(package, root)
        images = {
            arch.image_release(image): image
            for pattern in _IMAGES
            for image in root.glob(pattern)
            if image.is_file()
        }
        images.pop(None, None)
        if len(images) != 1:
            names = ", ".join(package.name for package in packages)
            raise InputError(
                f"there are {len(images) or 'no'} {arch.title} kernels in {names}",
                "name the package that has the image, or a folder with the packages of one kernel",
            )
        [image] = images.values()
        _gather(_parts(image, image.parent, root, arch), folder)
        shutil.rmtree(root)

    return Kernel(cache.entry("kernels", {"packages": packages}, unpack), arch)


def _extract(package: Path, root: Path) -> None:
    with as_input_error(f"{package} cannot be unpacked. ", StepError):
        if package.suffix == ".deb":
            process.output_of([*require([_DPKG]), "--extract", package, root])
        else:
            process.output_of([*require([_BSDTAR]), "--no-same-owner", "-xf", package, "-C", root])
