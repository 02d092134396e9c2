"""`kpgo package`: the validated kernel, through the kernel's own packaging targets."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core import progress
from klab.core.cache import Cache
from klab.core.digests import file_digest
from klab.core.tools import require
from klab.core.versions import parse_version
from klab.errors import InputError, VerdictError
from klab.guest.subject import Subject
from klab.guest.workload import command_job
from klab.kernel.arch import arch_of
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig
from klab.kernel.kbuild import Kbuild
from klab.kernel.objects import KeptObjects, kept_objects
from klab.kernel.opening import open_packages
from klab.kernel.source import open_source
from klab.kernel.symbols import function_sizes
from klab.kernel.toolchain import Toolchain, option_needs
from klab.machines.base import RECORDING, Machine
from klab.machines.hardware import Hardware
from klab.machines.qemu import boot_needs
from kpgo.layout.relink import with_layout
from kpgo.methods.lto import OF_TRAINED_FILES
from kpgo.methods.optimized import compiler_input, optimized_variant
from kpgo.methods.reuse import prepare
from kpgo.probes.kept import KEPT_LIST
from kpgo.profile.compilers import clang_release
from kpgo.profile.stored import FILE_NAME, RECORD_NAME, read_profile
from kpgo.report.shipping import generates_key, inputs_digest
from kpgo.ship import output
from kpgo.ship.export import write_checksums
from kpgo.ship.package_formats import FORMATS, Packaging
from kpgo.validate.probes import INLINED_LIST


@dataclass(frozen=True)
class Packaged:
    files: list[Path]
    identical: bool  # whether the packaged vmlinux equals the validated one, bit for bit


def make_packages(
    built: output.Built, names: Sequence[str], source: Path | None, machine: Machine
) -> Packaged:
    claims = {name: built.claim_packages(name) for name in names}
    kbuild, config = _kbuild_of(built, names, source), built.optimized.folder / "config"
    profile = read_profile(built.profile_folder)
    kept_list = (built.profile_folder / KEPT_LIST).resolve()
    profile_file = compiler_input(kbuild, profile, built.report.size_limit)
    variant = optimized_variant(
        kbuild, profile.method, profile_file, kept_list, built.report.lto == OF_TRAINED_FILES
    )
    variant = with_layout(variant, profile.layout, kbuild.cache)
    with kept_objects(kbuild, config) as kept:
        modules = None
        if not kept.are_of(built.optimized):
            progress.note("The cache lacks this kernel's objects, so it is compiled again")
            prepare(kept, config, variant)
            shutil.copyfile(config, kept.folder / ".config")
        # The validated modules are shipped as they are only if they were stripped before they were signed.
        elif variant.strips_modules and _is_validated(Kernel(kept.folder), built):
            modules = built.optimized.folder.resolve() / "lib/modules" / built.report.release / "kernel"
        elif generates_key(built.optimized.config()):
            progress.note("The signing key was thrown away, so the kernel is linked again with a new one")
            kept.generated_key.unlink(missing_ok=True)
        packaging = Packaging(kbuild, variant, kept, built.optimized, _profile_to_ship(built, kept), modules)
        packaging.log.unlink(missing_ok=True)
        packaging.make("Building the kernel", "all")
        rebuilt = Kernel(kept.folder)
        _require_same_code(rebuilt, built.optimized)
        kept.label.write_text(built.optimized.digest)
        files = []
        for name in names:
            packages = FORMATS[name].make(packaging)
            _require_boot([path for path in packages if not FORMATS[name].is_debug(path)], kbuild, machine)
            files += output.receive(claims[name], packages)
        return Packaged(files, _is_validated(rebuilt, built))


def _is_validated(kernel: Kernel, built: output.Built) -> bool:
    return kernel.vmlinux.exists() and file_digest(kernel.vmlinux) == built.report.vmlinux_sha256


def _kbuild_of(built: output.Built, names: Sequence[str], source: Path | None) -> Kbuild:
    report, config = built.report, built.optimized.config()
    is_gcc, arch = report.profile.method == "gcc", arch_of(config)
    toolchain = Toolchain("gcc") if is_gcc else Toolchain.llvm(clang_release(report.compiler))
    for name in names:
        FORMATS[name].require_possible(parse_version(report.kernel_version))
    needs = [*toolchain.needs(), *boot_needs(arch), *option_needs(config)]
    require(dict.fromkeys([*needs, *(need for name in names for need in FORMATS[name].needs)]))
    again = built.how_to_rebuild
    if toolchain.version != report.compiler:
        raise InputError(
            f"the kernel was validated with {report.compiler}, and this is {toolchain.version}",
            again,
        )
    if not (source := source or Path(report.source)).exists():
        raise InputError(f"the source was {source}, which is gone", "say with --source where it is now")
    cache = Cache.default()
    kbuild = Kbuild(open_source(source, cache), toolchain, cache, arch, report.environment)
    if inputs_digest(kbuild, config) != report.inputs_sha256:
        raise InputError(f"{source}, or a file that the config names, is not as it was when validated", again)
    return kbuild


def _profile_to_ship(built: output.Built, kept: KeptObjects) -> Path:
    folder = kept.workspace / "profile"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in FILE_NAME, RECORD_NAME, KEPT_LIST, INLINED_LIST:
        shutil.copyfile(built.profile_folder / name, folder / name)
    write_checksums(folder)
    return folder


def _require_same_code(rebuilt: Kernel, validated: Kernel) -> None:
    """Compares function sizes, not bytes: a new key's certificate changes bits and may move addresses."""
    before, after = function_sizes(validated), function_sizes(rebuilt)
    if differing := sorted({name for name, _ in (before - after) + (after - before)}):
        raise VerdictError(
            f"this is not the validated kernel: {len(differing)} functions differ, such as {differing[0]}",
            "the tools have changed; `kpgo build --profile` validates it again",
        )


def _require_boot(packages: Sequence[Path], kbuild: Kbuild, machine: Machine) -> None:
    """Boots the packaged kernel, with a virtio disk if the config allows, so that it loads a module."""
    kernel, disk = open_packages(packages, kbuild.cache, kbuild.arch), Hardware(disk=True)
    config = kernel.known_config() or KernelConfig({})
    machine = machine.with_hardware(disk) if disk.suits(config) else machine
    listing = "/proc/modules" if config.enabled("MODULES") else "/dev/null"
    with progress.step("Booting the kernel from those packages"):
        run = machine.record(Subject(packages[0].name, kernel), command_job(":", []), ":", ":", listing)
    if config.enabled("MODULE_SIG_ALL") and re.search(r"\(\w*E\w*\)", (run / RECORDING).read_text()):
        raise VerdictError(
            f"the kernel in {packages[0].name} does not accept the signatures of its own modules"
        )
