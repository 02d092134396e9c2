"""Settings in sysfs and debugfs that rules ask about."""

import re
from fnmatch import fnmatchcase

_THP = "kernel/mm/transparent_hugepage"
_CPU = "devices/system/cpu"

# Paths under /sys. Where one has a wildcard, the distinct values are joined by spaces.
KNOBS = {
    "thp_enabled": f"{_THP}/enabled",
    "thp_defrag": f"{_THP}/defrag",
    "thp_shmem_enabled": f"{_THP}/shmem_enabled",
    "thp_64k_enabled": f"{_THP}/hugepages-64kB/enabled",
    "fault_around_bytes": "kernel/debug/fault_around_bytes",
    "ksm_run": "kernel/mm/ksm/run",
    "lru_gen_enabled": "kernel/mm/lru_gen/enabled",
    "zswap_enabled": "module/zswap/parameters/enabled",
    "cpuidle_driver": f"{_CPU}/cpuidle/current_driver",
    "cpuidle_governor": f"{_CPU}/cpuidle/current_governor_ro",
    "cpuidle_states": f"{_CPU}/cpu0/cpuidle/state*/name",
    "cpufreq_driver": f"{_CPU}/cpu0/cpufreq/scaling_driver",
    "cpufreq_governor": f"{_CPU}/cpu0/cpufreq/scaling_governor",
    "energy_performance_preference": f"{_CPU}/cpu0/cpufreq/energy_performance_preference",
    "clocksource": "devices/system/clocksource/clocksource0/current_clocksource",
    "smt_control": f"{_CPU}/smt/control",
    "nohz_full": f"{_CPU}/nohz_full",
    "numa_nodes": "devices/system/node/online",
    "preempt": "kernel/debug/sched/preempt",
    "lsm": "kernel/security/lsm",
    "selinux_enforce": "fs/selinux/enforce",
    "iommu_domain": "kernel/iommu_groups/*/type",
    "current_tracer": "kernel/tracing/current_tracer",
    "kvm_halt_poll_ns": "module/kvm/parameters/halt_poll_ns",
    # Only a container sees this file: its own cgroup is the root of what it has mounted.
    "cgroup_cpu_max": "fs/cgroup/cpu.max",
}


def knob_at(path: str) -> str | None:
    """The name of the knob at this path under /sys, in any case."""
    if not path.startswith(("kernel/", "devices/", "module/", "fs/")):
        return None
    return next((name for name, place in KNOBS.items() if fnmatchcase(path.lower(), place.lower())), None)


def selected(content: str) -> str:
    """The choice in force, of a list such as "always [madvise] never" or "none (voluntary) full"."""
    choice = re.search(r"[\[(]([\w+-]+)[\])]", content)
    return (choice[1] if choice else content.strip()).replace("null", "")
