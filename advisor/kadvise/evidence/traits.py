"""What a workload's syscalls and stacks show that it needs, and what its samples cannot show."""

from msgspec.structs import replace

from kadvise.evidence.model import Activity

# fact: (syscalls, kernel functions)
_SIGNS = {
    "userfaultfd": (["userfaultfd"], ["handle_userfault", "userfaultfd_ioctl", "userfaultfd_read*"]),
    "io_uring": (
        ["io_uring_setup", "io_uring_enter", "io_uring_register"],
        ["*sys_io_uring_*", "io_sq_thread"],
    ),
    "seccomp": (["seccomp"], ["__seccomp_filter"]),
    # The root cgroup is never charged against a limit.
    "memory-cgroup": ([], ["try_charge_memcg"]),
}
ALL_KERNEL = 0.999


def with_facts(workload: Activity) -> Activity:
    samples = workload.samples
    facts = {
        fact
        for fact, (syscalls, functions) in _SIGNS.items()
        if workload.calls(syscalls) or (samples and samples.share(functions))
    }
    notes = list(workload.notes)
    if samples and samples.unnamed_share > samples.kernel_share / 10:
        notes.append(
            f"{samples.unnamed_share / samples.kernel_share:.0%} of the kernel's samples have no symbol, so "
            "functions' shares are too low. Symbols need root, or kernel.kptr_restrict=0."
        )
    if samples and samples.too_few:
        notes.append(f"Too few samples for shares: {samples.count}. They show only what runs.")
    elif samples and samples.kernel_share > ALL_KERNEL:
        notes.append("Every sample is in the kernel. If user code was filtered out, shares are too high.")
    return replace(workload, facts=workload.facts | facts, notes=notes)
