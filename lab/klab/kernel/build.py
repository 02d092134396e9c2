"""Builds a kernel, or finds it in the cache."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from klab.core import process, progress
from klab.errors import StepError
from klab.kernel import quirks
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.configure import differences
from klab.kernel.kbuild import PLAIN, Kbuild, Variant
from klab.kernel.named_files import named_files
from klab.kernel.objects import ObjectFolder, throwaway_objects


def build_kernel(
    kbuild: Kbuild,
    config: Path,
    title: str,
    variant: Variant = PLAIN,
    object_folder: ObjectFolder = throwaway_objects,
) -> Kernel:
    def build(folder: Path) -> None:
        kernel = Kernel(folder, kbuild.arch)
        with object_folder(kbuild, config, kernel) as objects, progress.step(f"Building {title}") as show:

            def make(*arguments: str) -> None:
                kbuild.make(objects, arguments, kernel.log, variant, lambda: show(build_progress(kernel.log)))

            shutil.copyfile(config, objects / ".config")
            has_modules, only = read_config(config).enabled("MODULES"), variant.only_modules
            make(kbuild.arch.image, *(["modules"] if has_modules and only is None else []))
            if only:
                make(*only)
                _list_modules(only, objects, kbuild)
            if has_modules and only != []:
                strip = ["INSTALL_MOD_STRIP=1"] if variant.strips_modules else []
                make(f"INSTALL_MOD_PATH={folder}", *strip, "modules_install")
            _keep_products(objects, kernel)
            for extract in variant.extracts:
                for name, data in extract(objects, kbuild.source.tree):
                    (folder / name).parent.mkdir(exist_ok=True)
                    (folder / name).write_bytes(data)
        if drifted := differences(read_config(config).values, kernel.config().values):
            raise StepError(f"the build changed its own config: {', '.join(drifted)}")

    recipe = {
        **kbuild.recipe(),
        "config": config,
        "named files": named_files(read_config(config), kbuild.source.tree),
        "variant": variant.recipe(),
    }
    return Kernel(kbuild.cache.entry("kernels", recipe, build), kbuild.arch)


def _list_modules(modules: Sequence[str], objects: Path, kbuild: Kbuild) -> None:
    """Building single modules makes Kbuild delete modules.order, which modules_install reads."""
    suffix = ".ko" if kbuild.source.version in quirks.MODULES_ORDER_NAMES_KO else ".o"
    (objects / "modules.order").write_text("".join(f"{Path(m).with_suffix(suffix)}\n" for m in modules))


def build_progress(log: Path) -> str:
    steps = [line for line in process.log_text(log).splitlines() if line.startswith("  ")]
    return f"{len(steps)} steps, now {' '.join(steps[-1].split())}" if steps else "starting"


def _keep_products(objects: Path, kernel: Kernel) -> None:
    folder = kernel.folder
    for name in kernel.arch.built_image, "vmlinux", "System.map":
        shutil.copyfile(objects / name, folder / Path(name).name)
    shutil.copyfile(objects / ".config", folder / "config")
    for symbol_versions in objects.glob("Module.symvers"):
        shutil.copy(symbol_versions, folder)
    # These point at the objects, which are not kept.
    for link in [*folder.glob("lib/modules/*/build"), *folder.glob("lib/modules/*/source")]:
        link.unlink()
