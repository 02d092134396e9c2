"""`kpgo export`: a build's profile, with the scripts that a distribution's own build needs to use it."""

import shutil
from pathlib import Path

from kadvise import Advisor
from klab.core.digests import folder_digests
from klab.core.outputs import claim_folder
from klab.errors import InputError
from klab.kernel.config import format_config
from klab.kernel.configure import Cause, differing_symbols
from kpgo.ship.output import Built
from kpgo.ship.plain_make import SCRIPTS, outside_modules_makefile

_RECIPES = ("fedora/kernel-kpgo.spec", "arch/PKGBUILD")


def export(built: Built, destination: Path) -> Path:
    """Returns where the export is."""
    if not (built.profile_folder / "make").exists():
        raise InputError(f"{built.profile_folder} has no script to build with", built.how_to_rebuild)

    def fill(folder: Path) -> None:
        shutil.copytree(built.profile_folder, folder, dirs_exist_ok=True)
        write_checksums(folder)  # before the packaging files are added, since users may edit those
        _add_recipes(built, folder)

    if destination.resolve().is_relative_to(built.profile_folder.resolve()):
        raise InputError(f"{destination} is inside the profile that it would copy", "choose another --output")
    return claim_folder(destination).write(fill)


def _add_recipes(built: Built, folder: Path) -> None:
    shutil.copy(SCRIPTS / "configure", folder)
    shutil.copyfile(built.optimized.folder / "config", folder / "validated.config")
    before, after = built.without_advice.config(), built.optimized.config()
    changed = differing_symbols(before.values, after.values)
    changed |= {change.symbol for change in built.report.config_changes if change.cause == Cause.GUEST}
    (folder / "kpgo.config").write_text(format_config({s: after.values.get(s, "n") for s in sorted(changed)}))
    accepted = sorted(finding.rule.id for finding in Advisor().check(after).costly)
    (folder / "waivers.toml").write_text(
        "".join(f'[[waiver]]\nrule = "{rule}"\nreason = "In the validated config"\n\n' for rule in accepted)
    )
    shutil.copytree(SCRIPTS / "debian", folder / "debian")
    is_gcc = built.report.profile.method == "gcc"
    if not is_gcc:
        (folder / "debian/outside-modules.mk").write_text(outside_modules_makefile(built.report.compiler))
    for name in _RECIPES:
        (folder / name).parent.mkdir()
        recipe = (SCRIPTS / name).read_text().replace("{{ compiler }}", "gcc" if is_gcc else "clang lld llvm")
        (folder / name).write_text(recipe.replace("{{ version }}", built.report.kernel_version))


def write_checksums(folder: Path) -> None:
    lines = (f"{digest}  {name}\n" for name, digest in sorted(folder_digests(folder).items()))
    (folder / "SHA256SUMS").write_text("".join(lines))
