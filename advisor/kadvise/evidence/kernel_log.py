"""What a kernel log shows: the boot line, the CPU, modes that the kernel chose, and its complaints."""

import re

from kadvise.evidence.model import Cpu, System

_LOG_LINE = re.compile(
    r"^[ \t]*+(?:<\d>)?\[(?: *\d+[.,]\d+|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})\]| kernel: ", re.MULTILINE
)
_BOOT_LINE = re.compile(r"(?:Kernel command line|Command line):(.*)")
_RELEASE = re.compile(r"Linux version (\d+\.\d+\S*)")
_CPU = re.compile(r"smpboot: CPU0: (.{1,100}?) \(family: (0x\w{1,2}), model: (0x\w{1,2})")
_VENDORS = {"Intel": "GenuineIntel", "AMD": "AuthenticAMD"}
_KNOBS = {"clocksource": r"Switched to clocksource ([\w-]+)", "preempt": r"Dynamic Preempt: (\w+)\s*$"}
_TRAITS = {
    "split-locks": r"split_lock trap at address|took a bus_lock trap",
    "conntrack-full": r"conntrack: table full",
}


def is_kernel_log(text: str) -> bool:
    return bool(_LOG_LINE.search(text) or _BOOT_LINE.search(text))


def parse_kernel_log(text: str) -> System:
    """Of a log of several boots, only the last counts."""
    text = text[max(0, text.rfind("Linux version ")) :]
    system = System(cmdline=_boot_line(text))
    system.facts = frozenset(trait for trait, sign in _TRAITS.items() if re.search(sign, text, re.IGNORECASE))
    for knob, sign in _KNOBS.items():
        if values := re.findall(sign, text, re.MULTILINE):
            system.knobs[knob] = values[-1]
    if release := _RELEASE.search(text):
        system.kernel_release = release[1]
    if cpu := _CPU.search(text):
        vendor = next((vendor for brand, vendor in _VENDORS.items() if brand in cpu[1]), None)
        system.cpu = Cpu(vendor, cpu[1], int(cpu[2], 16), int(cpu[3], 16))
    return system


def _boot_line(text: str) -> str | None:
    """The kernel breaks a long line with a backslash."""
    line = None
    for part in _BOOT_LINE.findall(text):
        line = (line[:-1] if line and line.endswith("\\") else "") + part.strip()
    return line
