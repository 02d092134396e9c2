"""The kernel's release and architecture, from `uname -a`."""

import re

from kadvise.evidence.model import System

_UNAME = re.compile(r"^[ \t]*+Linux \S+ (\d+\.\d+\S*) #.* (\w+) GNU/Linux", re.MULTILINE)


def parse_uname(text: str) -> System:
    uname = _UNAME.search(text)
    return System(kernel_release=uname[1], machine=uname[2]) if uname else System()
