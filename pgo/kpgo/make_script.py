"""profile/make: builds the optimized kernel again from the files beside it, with no Python."""

import shlex
import shutil
from pathlib import Path

from klab.resources import KBUILD_WRAPPERS
from kpgo.pipeline import Build

_SCRIPT = """\
#!/bin/sh
# Runs make with this profile. It takes make's arguments, and needs the optimized kernel's config as .config.
here=$(dirname "$(readlink -f "$0")")
export PATH="$here/wrappers:$PATH" {settings}
exec make {variables} "$@"
"""


def write_make_script(build: Build, folder: Path) -> None:
    shutil.copytree(KBUILD_WRAPPERS, folder / "wrappers", ignore=shutil.ignore_patterns("training"))
    settings = {name: shlex.quote(build.variant.env[name]) for name in ("KPGO_METHOD", "KPGO_LTO")}
    settings["KPGO_PROFILE"] = f'"$here/{build.compiler_input.name}"'
    if build.layout:
        shutil.copytree(build.layout, folder / "layout")
        settings["KPGO_LAYOUT"] = '"$here/layout"'
    variables = shlex.join(f"{name}={value}" for name, value in build.make_variables.items())
    (folder / "make").write_text(
        _SCRIPT.format(settings=" ".join(map("=".join, settings.items())), variables=variables)
    )
    (folder / "make").chmod(0o755)
