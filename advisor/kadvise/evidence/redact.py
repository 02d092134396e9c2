"""Makes a system's description fit to share."""

from msgspec.structs import replace

from kadvise.evidence.model import System
from klab.core.redact import shareable_boot_line, shareable_config, shareable_sysctls


def redacted(system: System) -> System:
    return replace(
        system,
        config=system.config and shareable_config(system.config),
        cmdline=system.cmdline and shareable_boot_line(system.cmdline),
        sysctls=shareable_sysctls(system.sysctls),
    )
