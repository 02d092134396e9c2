"""A running system's boot and settings. Timed runs belong together only while these stay the same."""

import hashlib
from collections.abc import Mapping

from klab.core import process
from klab.core.grouping import grouped
from klab.core.resources import GUEST_SCRIPTS

HostState = Mapping[str, str]  # path -> digest of the value, since some values are secret keys

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


def read_host_state(shell: process.Command = ("sh",)) -> HostState:
    """`shell` is the command that starts a shell on the system. The script goes to its standard input."""
    listing = process.output_of(shell, stdin=(GUEST_SCRIPTS / "host-state").read_text())
    values = grouped(line.partition(":")[::2] for line in listing.splitlines())
    # A file of several lines holds statistics, and is writable only to clear them.
    settings = {path: lines[0] for path, lines in values.items() if len(lines) == 1}
    return {path: hashlib.sha256(value.encode()).hexdigest() for path, value in settings.items()}


def change_between(before: HostState, after: HostState) -> str | None:
    """A clause that says what changed. A workload may load a module, so new files do not count."""
    changed = sorted(path for path in before if before[path] != after.get(path))
    if _BOOT_ID in changed:
        return "the system was booted again"
    if len(changed) > 1:
        return f"{changed[0]} and {len(changed) - 1} more settings changed"
    return f"{changed[0]} changed" if changed else None
