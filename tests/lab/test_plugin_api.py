"""The tracer against the headers of real QEMU releases, which scripts/setup --tests downloads."""

import re
import subprocess
from pathlib import Path

import pytest

from klab.core.resources import NATIVE
from klab.core.versions import parse_version
from klab.kernel.quirks import PLUGIN_APIS
from klab.machines import tracer

suites = pytest.mark.parametrize("suite", ["bookworm", "trixie", "trixie-backports"])


def release_and_header(suite):
    folder = Path(__file__).parents[2] / ".venv/qemu-headers" / suite
    return parse_version((folder / "VERSION").read_text()), folder / "qemu-plugin.h"


@suites
def test_the_plugin_builds_with_qemus_header_and_without_it(suite, lab_cache):
    release, header = release_and_header(suite)
    for given in header, None:
        log = tracer.plugin_for(release, given, lab_cache).with_name("compile.log").read_text()
        assert ("-DPLUGIN_API" in log, "warning" in log) == (not given, False)


@suites
def test_our_declarations_agree_with_qemus(suite):
    release, header = release_and_header(suite)
    [api] = [api for api, releases in PLUGIN_APIS.items() if release in releases]
    ours = (NATIVE / "plugin-api.h").read_text().replace("#define QEMU_PLUGIN_VERSION PLUGIN_API", "")
    [constants] = re.findall(r"^enum \{ (.*) \};", ours, re.MULTILINE)
    equalities = [f"QEMU_PLUGIN_VERSION = {api}", *constants.split(",")]
    # C accepts a second declaration only if it has the same type as the first.
    source = ours.replace(f"enum {{ {constants} }};", "")
    source += "".join(f'_Static_assert({text.replace("=", "==")}, "");' for text in equalities)
    glib = subprocess.check_output(["pkg-config", "--cflags", "glib-2.0"], text=True).split()
    command = ["gcc", "-fsyntax-only", f"-DPLUGIN_API={api}", *glib, "-include", header, "-xc", "-"]
    compiled = subprocess.run(command, input=source, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr
