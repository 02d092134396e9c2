"""What is measured: a kernel, and how it is booted and set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from klab.kernel.built import Kernel


@dataclass(frozen=True)
class Subject:
    name: str
    kernel: Kernel | None  # None means the kernel that the machine is already running
    boot: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # keyed by /proc or /sys path or glob
    audit_rules: str = ""
    cgroup: bool = False  # the workload has a memory cgroup of its own

    @property
    def changes_system(self) -> bool:
        return bool(self.kernel or self.boot or self.settings or self.audit_rules or self.cgroup)


def sysctl_path(name: str) -> str:
    return "/proc/sys/" + (name if "/" in name else name.replace(".", "/"))
