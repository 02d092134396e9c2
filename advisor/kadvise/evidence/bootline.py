"""The kernel's boot line: from /proc/cmdline, the kernel log, or /etc/default/grub."""

import re

from kadvise.evidence.grub import grub_boot_line, is_grub_defaults
from kadvise.evidence.kernel_log import is_kernel_log, parse_kernel_log
from kadvise.evidence.model import System
from klab.errors import InputError

_SURROUNDING = re.compile(r"[#$%]|```|~~~|\S{1,64}@.{1,200}[$#] |.*/proc/cmdline")
_FOREIGN = re.compile(r"^CONFIG_\w+=|^[\w./-]+ = |^-[aw] |\0", re.MULTILINE)
_HINT = "save it with `cat /proc/cmdline`"


def parse_cmdline(text: str) -> System:
    if is_kernel_log(text):
        if (logged := parse_kernel_log(text)) == System():
            raise InputError("this kernel log has no `Kernel command line:` in it", _HINT)
        return logged
    if is_grub_defaults(text):
        return System(cmdline=grub_boot_line(text))
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not _SURROUNDING.match(line)]
    # A pasted line may be wrapped, or have one parameter a line; prose around it has neither form.
    kept = [line for line in lines if "=" in line or " " not in line or len(lines) == 1]
    if not kept or _FOREIGN.search(text) or 2 * len(kept) < len(lines) - 2:
        raise InputError("this is not a boot line", _HINT)
    if len({line for line in kept if "BOOT_IMAGE=" in line}) > 1:
        raise InputError("it holds more than one boot line", hint="keep the one to be checked")
    return System(cmdline=" ".join(line.removesuffix("\\").strip() for line in kept))
