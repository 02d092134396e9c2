"""`kpgo export`: a build's profile, with glue for a distribution's own build."""

import shutil
import tempfile
from pathlib import Path

from kadvise import Advisor
from klab.cache import folder_digests
from klab.config import format_config
from klab.configure import Cause, differing_symbols
from klab.errors import InputError
from kpgo.output import Built
from kpgo.plain_make import SCRIPTS, outside_modules_makefile

_RECIPES = ("fedora/kernel-kpgo.spec", "arch/PKGBUILD")


def export(built: Built, destination: Path) -> None:
    if built.report.profile.method == "gcc":
        raise InputError(
            "GCC's profile fits only the folder for which it was written, and cannot be exported",
            "`kpgo package` works with it",
        )
    if any(destination.glob("*")):
        raise InputError(f"{destination} is not empty", "choose another --output")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as aside:
        folder = shutil.copytree(built.profile_folder, Path(aside, "export"))
        write_checksums(folder)  # the glue is there to be edited
        _add_glue(built, folder)
        folder.rename(destination)


def _add_glue(built: Built, folder: Path) -> None:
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
    (folder / "debian/outside-modules.mk").write_text(outside_modules_makefile(built.report.compiler))
    for name in _RECIPES:
        (folder / name).parent.mkdir()
        recipe = (SCRIPTS / name).read_text()
        (folder / name).write_text(recipe.replace("{{ version }}", built.report.kernel_version))


def write_checksums(folder: Path) -> None:
    lines = (f"{digest}  {name}\n" for name, digest in sorted(folder_digests(folder).items()))
    (folder / "SHA256SUMS").write_text("".join(lines))
