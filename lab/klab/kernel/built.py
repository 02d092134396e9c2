"""A built kernel: a folder that never changes."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xopen import xopen

from klab.core import process, progress
from klab.core.digests import file_digest
from klab.core.tools import version_numbers
from klab.errors import StepError
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import differences
from klab.kernel.kbuild import PLAIN, Kbuild, Variant
from klab.kernel.named_files import named_file_digests


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "bzImage"

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    @property
    def system_map(self) -> Path:
        return self.folder / "System.map"

    @property
    def release(self) -> str:
        return image_release(self.image) or "unknown"

    def copy_to(self, folder: Path) -> None:
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("recipe.json"), dirs_exist_ok=True)

    def config(self) -> KernelConfig:
        return read_config(self.folder / "config")

    def known_config(self) -> KernelConfig | None:
        """A bare image comes without one."""
        return self.config() if (self.folder / "config").exists() else None

    def modules(self) -> list[Path]:
        return sorted(self.folder.glob("lib/modules/*/kernel/**/*.ko*"))


def module_name(module: Path) -> str:
    """As the running kernel lists it."""
    return module.name.partition(".")[0].replace("-", "_")


def unpack_module(module: Path, plain: Path) -> None:
    with xopen(module, "rb", threads=0) as packed, plain.open("wb") as output:
        shutil.copyfileobj(packed, output)


def image_release(image: Path) -> str | None:
    """What uname -r prints, from the header of the x86 boot protocol. None for any other file."""
    with image.open("rb") as file:
        setup = file.read(0x10400)
    if setup[0x202:0x206] != b"HdrS":
        return None
    version = setup[0x200 + int.from_bytes(setup[0x20E:0x210], "little") :]
    release = re.match(rb"\d[\w.+~-]*", version)
    return release[0].decode() if release else None


def build_kernel(kbuild: Kbuild, config: Path, title: str, variant: Variant = PLAIN) -> Kernel:
    def build(folder: Path) -> None:
        kernel = Kernel(folder)
        with _objects(kbuild, folder) as objects, progress.step(f"Building {title}") as show:

            def make(*arguments: str) -> None:
                kbuild.make(objects, arguments, kernel.log, variant, lambda: show(build_progress(kernel.log)))

            shutil.copyfile(config, objects / ".config")
            modular = read_config(config).enabled("MODULES")
            make("bzImage", *["modules"] * (modular and variant.only_modules is None))
            if variant.only_modules:
                make(*variant.only_modules)
                _list_modules(variant.only_modules, objects, kbuild.source.version)
            if modular and variant.only_modules != []:
                make(
                    f"INSTALL_MOD_PATH={folder}",
                    *["INSTALL_MOD_STRIP=1"] * variant.strips_modules,
                    "modules_install",
                )
            _keep_products(objects, folder)
            for take_notes in variant.take_notes:
                take_notes(objects, folder)
        if drifted := differences(read_config(config).values, kernel.config().values):
            raise StepError(f"the build changed its own config: {', '.join(drifted)}")

    recipe = {
        **kbuild.recipe(),
        "config": file_digest(config),
        "named files": named_file_digests(read_config(config), kbuild.source.tree),
        "variables": variant.variables,
        "variant": variant.identity,
        "exported": kbuild.exported(),
        "modules": variant.only_modules,
    }
    return Kernel(kbuild.cache.entry("kernels", recipe, build))


def _list_modules(modules: Sequence[str], objects: Path, version: str) -> None:
    """modules_install needs the list that a build of single modules removes. Linux 6.2 changed its form."""
    suffix = ".o" if version_numbers(version) >= (6, 2) else ".ko"
    (objects / "modules.order").write_text("".join(f"{Path(m).with_suffix(suffix)}\n" for m in modules))


@contextmanager
def _objects(kbuild: Kbuild, folder: Path) -> Iterator[Path]:
    if kbuild.objects:
        yield kbuild.objects()
    elif kbuild.incremental:
        series = {**kbuild.recipe(), "source": str(kbuild.source.tree)}
        with kbuild.cache.workspace("objects", series) as objects:
            _drop_if_stale(objects, kbuild.source.tree)
            yield objects
    else:
        (folder / "objects").mkdir()
        yield folder / "objects"
        shutil.rmtree(folder / "objects")


def _drop_if_stale(objects: Path, tree: Path) -> None:
    """make would miss a source file that was replaced by one with an older date."""
    stamp = objects / ".last-build"
    backdated: list[str | Path] = [
        "-name",
        ".git",
        "-prune",
        "-o",
        "-type",
        "f",
        "-cnewer",
        stamp,
        "!",
        "-newer",
        stamp,
    ]
    if stamp.exists() and process.output_of(["find", tree, *backdated, "-print", "-quit"]):
        shutil.rmtree(objects)
        objects.mkdir()
    stamp.touch()


def build_progress(log: Path) -> str:
    steps = [line for line in process.log_text(log).splitlines() if line.startswith("  ")]
    return f"{len(steps)} steps, now {' '.join(steps[-1].split())}" if steps else "starting"


def _keep_products(objects: Path, folder: Path) -> None:
    products = {"arch/x86/boot/bzImage": "bzImage", "vmlinux": "vmlinux", "System.map": "System.map"}
    for built, name in {**products, ".config": "config"}.items():
        shutil.copyfile(objects / built, folder / name)
    for symbol_versions in objects.glob("Module.symvers"):
        shutil.copy(symbol_versions, folder)
    # These point at the objects, which are not kept.
    for link in [*folder.glob("lib/modules/*/build"), *folder.glob("lib/modules/*/source")]:
        link.unlink()
