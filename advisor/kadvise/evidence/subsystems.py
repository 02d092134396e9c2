"""Which part of the kernel a function belongs to, and how the kernel was entered."""

import re
from functools import lru_cache
from typing import NamedTuple

from kadvise.evidence.syscalls import name_of_tracepoint

OTHER_CODE = "other"
PAGE_FAULTS = "page faults"


class Work(NamedTuple):
    subsystem: str
    doing: str  # completes "Time goes to ..."
    serves_others: bool = False  # its time goes to the caller's subsystem, where a caller is known


# The first pattern that matches a whole name counts. The names are those of Linux 5.10 to 7.3.
_WORK = {
    Work("mitigations", "CPU mitigations"): (
        r"srso_\w+|retbleed_\w+|__x86_(indirect|return)_\w+|its_return_thunk|call_depth_return_thunk"
        r"|clear_bhb_loop|(entry|write)_ibpb|\w*verw\w*|mds_clear\w*|vmx_l1d_flush|spectre_bhb\w*"
    ),
    Work("locks", "waiting for kernel locks"): (
        r"\w*queued_(spin|read|write)_lock_slowpath|_raw_(spin|read|write)_lock\w*|osq_(un)?lock|rwsem_\w+"
        r"|_*mutex_(lock|spin|optimistic)\w*"
    ),
    Work("security", "security checks and auditing"): (
        r"(security|selinux|avc|apparmor|aa|tomoyo|bpf_lsm|ima)_\w+|_*(audit|seccomp)_\w+|__secure_computing"
    ),
    Work("tracing", "tracing"): (
        r"_*(perf|ftrace|trace_event|trace_graph|function_trace|ring_buffer|k(ret)?probe|uprobe|ptrace)_\w+"
        r"|__traceiter_\w+|bpf_trace_run\d+|trace_call_bpf"
    ),
    Work("file system", "reading /proc/*/maps"): (
        r"show_(s|numa_)?map\w*|show_vma_header_prefix|smaps?_\w+|mangle_path|seq_put_hex_ll|seq_file_path"
    ),
    Work("file system", "reading /proc"): r"proc_\w+|pid_revalidate|do_task_stat|next_tgid",
    Work("network", "the firewall"): r"_*(nf|nft|ipt|ip6t|xt)_\w+|hash_conntrack_raw",
    Work("network", "queueing disciplines"): r"_*(qdisc|netem|htb|tbf|fq|sch|tcf)_\w+",
    Work("network", "the network stack"): (
        r"_*(tcp|udp|udpv6|ip|ipv4|ip6|ipv6|inet|inet6|sock|sk|skb|unix|netif|napi|net_[rt]x|dev_queue|dev_hard"
        r"|neigh|fib|br|xfrm|packet|virtnet|mlx5e?|ixgbe|ena|tun|veth|loopback)_\w+|process_backlog|do_accept"
    ),
    Work(PAGE_FAULTS, "page faults"): (
        r"(asm_)?exc_page_fault|(do_|async_)?page_fault|do_(user_addr|translation|read|shared|cow)_fault"
        r"|_*handle_(mm|pte)_fault|do_(anonymous|wp|swap|numa)_page|do_(pte_missing|mem_abort)|el0_[di]a"
        r"|wp_page_copy|filemap_map_pages|next_uptodate_(page|folio)|shmem_fault|do_huge_pmd_\w+"
    ),
    Work("fork and exit", "starting and ending processes"): (
        r"kernel_clone|_do_fork|copy_(process|page_range|pte_range)|dup_(mm|mmap|task_struct)|do_exit|exit_mmap"
        r"|do_execveat_common|bprm_execve|load_elf_binary"
    ),
    Work("scheduler", "futexes"): r"_*futex_\w+|do_futex",
    Work("scheduler", "scheduling"): (
        r"_*schedule|try_to_wake_up|finish_task_switch|__switch_to\w*|switch_mm\w*|do_sched_yield|sched_\w+"
        r"|(pick_next|enqueue|dequeue|select)_(task|entity|idle)\w*|update_(curr|load_avg)|(newidle|load)_balance"
        r"|psi_\w+"
    ),
    Work("polling", "poll, select and epoll"): r"ep_\w+|do_(epoll_\w+|select|sys_poll)|core_sys_select",
    Work("time", "clocks and timers"): (
        r"read_hpet|acpi_pm_read|ktime_get\w*|_*hrtimer_\w+|posix_(get|cpu)_\w+|tick_\w+|pvclock_\w+"
    ),
    Work("block I/O", "disk I/O"): r"_*(blk|bio|nvme|scsi|virtblk|dm|md|kcryptd)_\w+|submit_bio\w*",
    Work("file system", "looking up paths"): (
        r"link_path_walk|path_(openat|lookupat)|_*d_lookup\w*|lookup_(fast|slow)|walk_component"
    ),
    Work("file system", "file system notifications"): r"_*(fs|fa|i)notify\w*",
    Work("file system", "file I/O"): (
        r"_*(vfs|ext4|jbd2|xfs|btrfs|nfs|fuse|ovl|iomap|filemap|shmem|seq|(anon_)?pipe|wb)_\w+|filldir\w*"
        r"|generic_(file|perform)_\w+|do_(sys_openat2|filp_open)|prepend_path|d_path"
    ),
    Work(
        "virtual machines", "running guests"
    ): r"_*(kvm|vmx|svm|vhost)_(?!(sched_)?clock)\w+|vcpu_enter_guest",
    Work("memory", "reclaim and compaction"): (
        r"shrink_\w+|evict_folios|try_to_free_\w+|k(swapd|compactd)|compact_zone|migrate_pages|zswap_\w+"
    ),
    Work("memory", "changing mappings"): (
        r"do_(mmap|vmi_munmap|munmap|brk_flags|mprotect_pkey|madvise)|mmap_region|task_numa_work|ksm_scan_thread"
        r"|khugepaged\w*"
    ),
    Work("memory", "allocating and freeing memory", serves_others=True): (
        r"_*(alloc_pages|free_pages|kmalloc|kfree|kmem_cache|slab|folio|clear_page|zap|unmap|mem_cgroup|memcg"
        r"|flush_tlb|get_page_from)\w*"
    ),
}
_WORK_PATTERN = re.compile("|".join(f"(?P<work{n}>{names})" for n, names in enumerate(_WORK.values())))
_WORK_OF_GROUP = {f"work{n}": work for n, work in enumerate(_WORK)}
_SYSCALL = re.compile(r"(?:__(?:x64|ia32|arm64|riscv|s390x|do|se)_sys|ksys|SyS|sys)_(\w+)")
_OTHER_ENTRIES = {
    PAGE_FAULTS: r"(asm_)?exc_page_fault|(do_|async_)?page_fault|do_user_addr_fault|el[01]_(da|ia|abort)",
    "interrupts": r"(asm_)?(sysvec_\w+|common_interrupt)|apic_timer_interrupt|el[01]_interrupt",
    "kernel threads": r"kthread|worker_thread|run_ksoftirqd",
}


@lru_cache(maxsize=1 << 16)
def work_of(function: str) -> Work | None:
    match = _WORK_PATTERN.fullmatch(function)
    return _WORK_OF_GROUP[match.lastgroup] if match and match.lastgroup else None


def work_of_stack(stack: str) -> Work | None:
    """The innermost function that is known decides, so a write to a socket is the network's."""
    known = filter(None, map(work_of, reversed(stack.split(";"))))
    return min(known, key=lambda work: work.serves_others, default=None)


@lru_cache(maxsize=1 << 16)
def entry_of(function: str) -> str | None:
    """The system call, or other way into the kernel, that this function starts."""
    if syscall := _SYSCALL.fullmatch(function):
        return name_of_tracepoint(syscall[1])
    return next((entry for entry, names in _OTHER_ENTRIES.items() if re.fullmatch(names, function)), None)


def entry_of_stack(stack: str) -> str | None:
    """An interrupt is not the work of what it interrupted, but a fault in a system call is that call's."""
    entries = list(filter(None, map(entry_of, stack.split(";"))))
    return "interrupts" if "interrupts" in entries else next(iter(entries), None)
