"""Sysctls: from `sysctl -a`, sysctl.conf, or grep over /proc/sys and /sys."""

import re

from kadvise.evidence.knobs import KNOBS, knob_at, selected
from kadvise.evidence.model import System
from klab.errors import InputError

_GROUPS = "abi|crypto|debug|dev|fs|kernel|net|sunrpc|user|vm"
_SETTING = re.compile(
    r"\s*+(?:(?:sudo )?sysctl (?:-w )?|/\S+\.conf:)?-?(?:/proc/sys/|/sys/)?"
    rf"((?:{_GROUPS}|devices|module)[./][\w./*@-]++)(?:\s*+[=:]|\t)(.*)",
    re.IGNORECASE,
)


def parse_sysctls(text: str) -> System:
    """As when sysctl loads a file, a name's last value counts."""
    system = System()
    for setting in filter(None, map(_SETTING.match, text.splitlines())):
        name = setting[1].lower()
        value = " ".join(re.split(r"\s[#;]", setting[2])[0].split()).strip("\"'")
        if knob := knob_at(name):
            listed = system.knobs.get(knob, "").split() if "*" in KNOBS[knob] else []
            system.knobs[knob] = " ".join(dict.fromkeys([*listed, selected(value)]))
        elif not setting.string.lstrip().startswith("/sys/"):
            system.sysctls[dotted(name)] = value
    # Distributions ship a sysctl.conf of comments alone.
    settings = [line for line in text.splitlines() if line.strip() and line.lstrip()[0] not in "#;"]
    if not (system.sysctls or system.knobs) and (settings or not text.strip()):
        raise InputError("it has no sysctl settings", hint="save `sysctl -a`, or give a sysctl.conf")
    system.kernel_release = system.sysctls.get("kernel.osrelease")
    return system


def dotted(name: str) -> str:
    """sysctl.d(5): where the first separator is a slash, dots and slashes trade places."""
    return name.translate(str.maketrans("./", "/.")) if re.match(r"\w+/", name) else name
