"""Builds each kernel of a config in the baseline's object folder, so that only what differs is compiled.

Kbuild sees the same commands in every build, because the wrappers take their settings from the environment.
So kpgo takes away the objects that make must compile again, and puts the baseline's back afterwards.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from klab.core.digests import value_digest
from klab.kernel.build import build_kernel
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import Kbuild, Variant
from klab.kernel.objects import KeptObjects, kept_objects
from kpgo.methods.wrappers import trained_files

_CHANGED = ".kpgo-changed"  # the wrappers list here each object that they do not build as the baseline does
_RUNTIME = "kernel/exec_domain.o"  # training/special-files.sh compiles the counters' runtime into it
_LEFT_BY_WRAPPERS = (".o.functions", ".o.fixed", ".o.lto", ".gcda", ".gcno")


def build_reusing(kbuild: Kbuild, config: Path, title: str, variant: Variant) -> Kernel:
    @contextmanager
    def object_folder(kbuild: Kbuild, config: Path, kernel: Kernel) -> Iterator[Path]:
        with kept_objects(kbuild, config) as kept:
            prepare(kept, config, variant)
            # A compiler's warnings are only in the log of the attempt that ran it.
            (log := kept.workspace / f"{_tag(variant)}.log").touch()
            shutil.copyfile(log, kernel.log)
            try:
                yield kept.folder
            finally:
                shutil.copyfile(kernel.log, log)
            kept.label.write_text(kernel.digest)

    return build_kernel(kbuild, config, title, variant, object_folder)


def _tag(variant: Variant) -> str:
    """Builds with the same tag compile the same objects. They may differ in layout, and in which modules."""
    compiling = replace(variant.setting(KPGO_LAYOUT=""), only_modules=None, extracts=())
    return value_digest(compiling.recipe())[:16]


def prepare(kept: KeptObjects, config: Path, variant: Variant) -> None:
    """Readies the folder for make. What an interrupted build of this variant compiled stays."""
    objects, tag_file, tag = kept.folder, kept.workspace / "variant", _tag(variant)
    objects.mkdir(exist_ok=True)
    kept.label.unlink(missing_ok=True)
    if not tag_file.exists() or tag_file.read_text() != tag:
        tag_file.unlink(missing_ok=True)
        _restore_baseline(kept)
        if (affected := _affected_by(variant, objects)) is None or read_config(config).enabled("LTO"):
            kept.empty()
        else:
            _set_aside(affected, variant, kept)
        tag_file.write_text(tag)
    # make does not know of the layout. The last build's private key is gone, so this one needs a new key.
    for stale in objects / "vmlinux.o", kept.generated_key:
        stale.unlink(missing_ok=True)


def _affected_by(variant: Variant, objects: Path) -> set[str] | None:
    """The objects whose code differs from the baseline's, or None if any may."""
    method, profile, counted = (variant.env.get(f"KPGO_{name}") for name in ("METHOD", "PROFILE", "COUNTED"))
    if not method:
        return set()
    if counted:
        module_data = (str(path.relative_to(objects)) for path in objects.rglob("*.mod.o"))
        return {*Path(counted).read_text().split(), _RUNTIME, *module_data}
    if profile and method == "gcc":
        return {str(path.relative_to(profile).with_suffix(".o")) for path in Path(profile).rglob("*.gcda")}
    if profile and (listed := trained_files(Path(profile))).exists():
        return {f"{file.removesuffix('.c')}.o" for file in listed.read_text().split()}
    return None


def _set_aside(affected: set[str], variant: Variant, kept: KeptObjects) -> None:
    objects = kept.folder
    modules = {path: path.read_text().split() for path in objects.rglob("*.mod")}
    if variant.env.get("KPGO_LTO") == "trained":
        # LTO happens at the link, so only a module of one file is compiled again by Kbuild.
        compiled = {name for name in affected if (objects / name).with_suffix(".mod") in modules}
    else:
        compiled = affected
    linked = {
        str(listing.relative_to(objects).with_suffix(".o"))
        for listing, parts in modules.items()
        if affected.intersection(parts)
    }
    with (objects / _CHANGED).open("a") as changed:
        changed.writelines(f"{name}\n" for name in compiled | linked)
    for name in compiled | linked:
        _move(name, objects, kept.workspace / "baseline")
    _unlink_modules(objects)


def _restore_baseline(kept: KeptObjects) -> None:
    objects, aside = kept.folder, kept.workspace / "baseline"
    if not (listing := objects / _CHANGED).exists():
        return
    for name in set(listing.read_text().split()):
        stem = objects / name.removesuffix(".trained").removesuffix(".o")
        for path in [*_with_command(objects / name), *(Path(f"{stem}{end}") for end in _LEFT_BY_WRAPPERS)]:
            path.unlink(missing_ok=True)
        # It keeps its date, so make compiles it again if a generated header has changed since.
        _move(name, aside, objects)
    listing.unlink()


def _unlink_modules(objects: Path) -> None:
    """A restored object is older than the module that was linked from its replacement."""
    for module in objects.rglob("*.ko"):
        module.unlink()


def _with_command(built: Path) -> Iterable[Path]:
    return built, built.with_name(f".{built.name}.cmd")


def _move(name: str, source: Path, target: Path) -> None:
    for old, new in zip(_with_command(source / name), _with_command(target / name), strict=True):
        if old.exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            old.replace(new)
