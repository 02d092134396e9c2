"""profile/make: builds the optimized kernel again from the files beside it, with no Python."""

import shlex
import shutil
from pathlib import Path

from klab.cache import content_digest
from klab.kbuild import build_environment
from klab.resources import KBUILD_WRAPPERS
from kpgo.pipeline import Build

_SCRIPT = """\
#!/bin/sh
# usage: [LAUNCHER=ccache|distcc] make [ARGUMENT...]
# Runs make with this profile. It needs the optimized kernel's config as .config.
for argument; do
	case $argument in CC=* | LD=*) echo "$0 sets CC and LD; name ccache in LAUNCHER" >&2 && exit 2 ;; esac
done
here=$(dirname "$(readlink -f "$0")")
{defaults}export PATH="$here/wrappers:$PATH" {settings}
# Kbuild compiles again only where a command changes, so the command names this profile.
exec make {variables} CC="kpgo-cc $LAUNCHER {compiler} -DKPGO_PROFILE_{digest}" "$@"
"""


def write_make_script(build: Build, folder: Path) -> None:
    shutil.copytree(KBUILD_WRAPPERS, folder / "wrappers", ignore=shutil.ignore_patterns("training"))
    if build.layout:
        shutil.copytree(build.layout, folder / "layout")
    settings = {name: shlex.quote(build.variant.env[name]) for name in ("KPGO_METHOD", "KPGO_LTO")}
    settings["KPGO_PROFILE"] = f'"$here/{build.compiler_input.name}"'
    settings["KPGO_LAYOUT"] = '"$here/layout"' if build.layout else ""
    variables = build.kbuild.variables(build.variant)
    script = _SCRIPT.format(
        defaults="".join(
            f'[ "${{{name}+set}}" ] || export {name}={shlex.quote(value)}\n'
            for name, value in build_environment().items()
        ),
        settings=" ".join(map("=".join, settings.items())),
        compiler=variables.pop("CC").split()[-1],
        variables=shlex.join(map("=".join, variables.items())),
        digest=content_digest(folder)[:16],
    )
    (folder / "make").write_text(script)
    (folder / "make").chmod(0o755)
