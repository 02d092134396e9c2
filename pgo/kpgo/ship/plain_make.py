"""Writes the scripts, next to a profile, that rebuild the optimized kernel with make and no Python."""

import shlex
import shutil
from pathlib import Path

from klab.core import process
from klab.core.digests import content_digest
from klab.core.resources import KBUILD_WRAPPERS
from klab.kernel.toolchain import Toolchain
from kpgo.layout.relink import layout_folder
from kpgo.profile.compilers import clang_release
from kpgo.validate.candidate import Candidate

SCRIPTS = KBUILD_WRAPPERS / "export"


def write_plain_make(build: Candidate, folder: Path) -> None:
    only_for_kpgo = shutil.ignore_patterns("training", "export", "package", "probed-functions")
    shutil.copytree(KBUILD_WRAPPERS, folder / "wrappers", ignore=only_for_kpgo)
    shutil.copy(SCRIPTS / "make", folder)
    if build.profile.layout:
        shutil.copytree(layout_folder(build.profile.layout, build.kbuild.cache), folder / "layout")
    env = build.variant.environment()
    defaults = build.kbuild.exported() | {name: env[name] for name in env.keys() & {"LOCALVERSION"}}
    settings = {
        "method": build.profile.method,
        "profile": build.compiler_input.name,
        "lto": env["KPGO_LTO"],
        "release": _release_for_profile(build.kbuild.toolchain),
        "tag": content_digest(folder)[:16],
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [shlex.join(["default", name, value]) for name, value in sorted(defaults.items())]
    (folder / "settings").write_text("".join(f"{line}\n" for line in lines))


def _release_for_profile(toolchain: Toolchain) -> str:
    """Clang takes a profile of the same major release. GCC ignores one whose minor release differs."""
    if toolchain.is_clang:
        return str(toolchain.release)
    return process.output_of([toolchain.compiler, "-dumpfullversion"]).rpartition(".")[0]


def outside_modules_makefile(compiler: str) -> str:
    return f"kpgo_clang_release := {clang_release(compiler)}\n{(SCRIPTS / 'outside-modules.mk').read_text()}"
