"""The rules for servers in production: each fires on its evidence, and is quiet without it."""

import pytest

from kadvise.advice.facts import Facts
from kadvise.advice.fix import CLASSES, plan_fix
from kadvise.advice.report import assess
from kadvise.evidence.correction import remove_strace_cost
from kadvise.evidence.model import Activity, Samples, Syscall, System
from kadvise.evidence.sysctl import parse_sysctls
from klab.core.redact import shareable_boot_line
from klab.kernel.config import KernelConfig, read_config

SERVER = """NETFILTER NF_CONNTRACK RPS CFS_BANDWIDTH SECCOMP_FILTER BPF_JIT BPF_JIT_DEFAULT_ON KVM EXT4_FS
TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_MADVISE FAIR_GROUP_SCHED"""

# The percent of all samples in each stack.
SHOWN_BY_SAMPLES = {
    "conntrack": {"nf_hook_slow;nf_conntrack_in": 6},
    "conntrack-full": {"nf_conntrack_in;early_drop": 0.5},
    "netfilter-rules": {"nf_hook_slow;ipt_do_table": 12},
    "receive-overload": {"run_ksoftirqd;net_rx_action": 20},
    "packet-steering": {"netif_receive_skb;get_rps_cpu": 2},
    "cpu-quota": {"schedule;throttle_cfs_rq": 0.05},
    "seccomp-filter": {"syscall_trace_enter;__seccomp_filter": 4},
    "clock-syscalls": {"do_syscall_64;__x64_sys_clock_gettime": 9},
    "split-lock-penalty": {"exc_alignment_check;handle_user_split_lock": 0.1},
    "shmem-small-pages": {"handle_mm_fault;filemap_map_pages": 20, "handle_mm_fault;shmem_fault": 0.5},
    "memory-compaction": {"kcompactd;compact_zone": 7},
    "memory-reclaim": {"try_to_free_pages;shrink_node": 15},
    "process-per-request": {"kernel_clone;copy_process": 15, "do_accept": 0.2},
    "connection-per-request": {"tcp_conn_request": 3, "__fput;tcp_close": 4},
    "allocator-purge": {"do_madvise;zap_page_range_single": 4, "handle_mm_fault;do_anonymous_page": 20},
    "ptrace-attached": {"syscall_trace_enter;ptrace_notify;ptrace_stop": 15},
    "frequent-fsync": {"vfs_fsync_range;ext4_sync_file": 11},
    "writeback": {"wb_workfn;wb_writeback": 8},
    "dirty-throttling": {"generic_perform_write;balance_dirty_pages": 2},
    "ext4-small-folios": {"generic_perform_write;ext4_da_write_begin": 14},
    "kvm-halt-polling": {"kvm_arch_vcpu_ioctl_run;kvm_vcpu_halt": 30},
}
NEED_EVIDENCE = {
    *SHOWN_BY_SAMPLES,
    "mthp-off",
    "arm64-4k-pages",
    "kvm-no-thp",
    "attack-vectors",
    "deep-cgroups",
}


def kernel(settings=SERVER, version="6.12", arch="x86_64"):
    values = {symbol: value or "y" for symbol, _, value in (s.partition("=") for s in settings.split())}
    return KernelConfig(values, version, arch, complete=True)


def sampled(stacks, **fields):
    return Activity("folded", samples=Samples(100, stacks), **fields)


def counted(**calls):
    return Activity("recording", syscalls={name: Syscall(n) for name, n in calls.items()}, cpu_seconds=1)


def changes(finding):
    return [offer.change for offer in finding.remedies]


@pytest.fixture
def check(advisor):
    def run(workload=None, config=None, traits=(), **system):
        return assess(Facts(advisor.rules, config or kernel(), System(**system), workload, traits))

    return run


@pytest.fixture
def fix(advisor):
    def run(allow, workload=None, config=None, traits=(), **system):
        facts = Facts(advisor.rules, config or kernel(), System(**system), workload, traits)
        return plan_fix(assess(facts), facts, allow, None)

    return run


@pytest.mark.parametrize("rule", SHOWN_BY_SAMPLES)
def test_samples_show_the_cost_and_their_absence_shows_nothing(check, rule):
    found = check(sampled(SHOWN_BY_SAMPLES[rule])).finding(rule)
    assert found.state == "costly"
    assert found.remedies
    unseen = check().finding(rule)
    assert unseen.state == "unknown"
    assert "--profile" in " ".join(unseen.missing)
    for stacks in ({"vfs_read": 40}, {"(unnamed)": 40}):
        assert check(sampled(stacks)).finding(rule).state == "unknown"


@pytest.mark.parametrize("rule", sorted(SHOWN_BY_SAMPLES.keys() - {"ext4-small-folios"}))
def test_samples_need_no_config(check, rule):
    assert check(sampled(SHOWN_BY_SAMPLES[rule]), KernelConfig({})).finding(rule).state == "costly"


def test_the_ordinary_work_of_a_server_raises_no_alarm(check):
    stacks = {
        "net_rx_action;tcp_v4_rcv": 20,
        "nf_conntrack_in": 0.4,
        "nft_do_chain": 0.4,
        "__seccomp_filter": 0.3,
        "handle_mm_fault;do_anonymous_page": 2,
        "kernel_clone": 0.5,
        "do_accept;inet_csk_accept": 0.3,
        "vfs_fsync_range": 1,
        "shrink_node": 0.5,
    }
    report = check(sampled(stacks), knobs={"thp_64k_enabled": "never", "cgroup_cpu_max": "max 100000"})
    assert NEED_EVIDENCE.isdisjoint(finding.rule.id for finding in report.costly)


def test_no_distribution_config_alone_sets_them_off(advisor, corpus_configs):
    for config in map(read_config, corpus_configs.glob("*.config")):
        assert NEED_EVIDENCE.isdisjoint(found.rule.id for found in advisor.check(config).costly), config.name


@pytest.mark.parametrize("name", ["apache", "compile", "lebench", "nginx", "postgresql", "redis"])
def test_a_reference_workload_brings_nothing_above_low(findings, config, name):
    found = findings(config(SERVER), "--workload", name)
    severities = {found[rule]["severity"] for rule in NEED_EVIDENCE if found[rule]["state"] == "costly"}
    assert severities <= {"low", "negligible"}


@pytest.mark.parametrize(
    ("rule", "calls"),
    [
        ("process-per-request", {"clone": 400, "accept": 400}),
        ("connection-per-request", {"accept4": 9000}),
        ("frequent-fsync", {"fdatasync": 4000}),
        ("clock-syscalls", {"clock_gettime": 500_000, "write": 600_000}),
    ],
)
def test_rates_suggest_a_cost(check, rule, calls):
    found = check(counted(**calls)).finding(rule)
    assert (found.state, bool(found.depends_on)) == ("costly", True)
    assert check(counted(**dict.fromkeys(calls, 5), read=9000)).finding(rule).state != "costly"


def test_the_recordings_own_strace_is_not_blamed(check):
    workload = sampled({"syscall_trace_enter;ptrace_notify": 4, "vfs_read": 20}, cpu_seconds=1)
    remove_strace_cost(workload)
    assert workload.samples.stacks == {"vfs_read": 20}
    assert check(workload).finding("ptrace-attached").state != "costly"


def test_a_build_forks_without_being_a_server(check):
    build = sampled({"kernel_clone": 20}, syscalls={"clone": Syscall(900)}, cpu_seconds=1)
    assert check(build).finding("process-per-request").state == "ok"


def test_a_forking_database_is_told_to_pool_and_use_huge_pages(check):
    stacks = SHOWN_BY_SAMPLES["shmem-small-pages"] | {"kernel_clone": 15}
    first, second = check(sampled(stacks, programs=["postgres"])).costly[:2]
    assert (first.rule.id, second.rule.id) == ("process-per-request", "shmem-small-pages")
    assert "PgBouncer" in first.note
    assert "huge_pages = on" in second.note


@pytest.mark.parametrize(
    ("rule", "trait", "severity"),
    [
        ("cpu-quota", "cpu-throttled", "high"),
        ("split-lock-penalty", "split-locks", "high"),
        ("conntrack-full", "conntrack-full", "high"),
        ("deep-cgroups", "deep-cgroup", "medium"),
    ],
)
def test_what_a_log_or_counter_showed_can_be_declared(check, rule, trait, severity):
    found = check(traits=[trait]).finding(rule)
    assert (found.state, found.severity, found.depends_on) == ("costly", severity, None)


@pytest.mark.parametrize(
    ("rule", "tight", "usual"),
    [
        ("cpu-quota", "/sys/fs/cgroup/cpu.max:50000 100000", "/sys/fs/cgroup/cpu.max:max 100000"),
        ("dirty-throttling", "vm.dirty_bytes = 4194304", "vm.dirty_bytes = 0\nvm.dirty_ratio = 20"),
    ],
)
def test_a_tight_limit_may_be_a_cost(advisor, rule, tight, usual):
    found, other = (advisor.check(kernel(), parse_sysctls(text)).finding(rule) for text in (tight, usual))
    assert (found.state, found.severity, bool(found.depends_on)) == ("costly", "low", True)
    assert other.state == "unknown"


def test_the_split_lock_penalty_goes_only_as_hardening(check, fix):
    traits = ["split-locks"]
    assert not fix([], traits=traits).settings("sysctl") | fix([], traits=traits).settings("boot")
    allowed = fix(["split-lock-penalty"], traits=traits)
    assert allowed.settings("sysctl") == {"kernel.split_lock_mitigate": "0"}
    assert list(allowed.settings("boot")) == ["split_lock_detect=off"]
    for system in ({"sysctls": {"kernel.split_lock_mitigate": "0"}}, {"cmdline": "split_lock_detect=off"}):
        assert check(traits=traits, **system).finding("split-lock-penalty").state == "ok"


def test_an_interpreted_seccomp_filter_leads(check):
    workload = sampled({"__seccomp_filter;___bpf_prog_run": 20, "__seccomp_filter": 2})
    first, second = check(workload, kernel("SECCOMP_FILTER BPF_JIT=n", "5.10", "arm64")).costly[:2]
    assert (first.rule.id, second.rule.id) == ("seccomp-filter", "bpf-interpreter")
    assert "JIT" in changes(first)[0]
    assert first.remedies[0].estimate.sampled_percent == pytest.approx(20)


def test_samples_show_a_slow_clock_unless_its_name_is_known(check):
    workload = sampled({"read_hpet": 30})
    assert check(workload).costly[0].rule.id == "slow-clocksource"
    assert check(workload, knobs={"clocksource": "tsc"}).finding("slow-clocksource").state == "ok"


def test_clocks_of_cpu_time_are_not_blamed_on_the_clock_source(check):
    found = check(sampled({"__arm64_sys_clock_gettime;posix_cpu_clock_get": 9})).finding("clock-syscalls")
    assert "CPU time" in found.note
    assert "clock source" not in " ".join(changes(found))


def test_multi_size_huge_pages(check, fix):
    workload = sampled({"handle_mm_fault;do_anonymous_page": 25})
    settings = [{}, {"thp_64k_enabled": "never"}, {"thp_64k_enabled": "always"}]
    states = [check(workload, knobs=knobs).finding("mthp-off").state for knobs in settings]
    assert states == ["unknown", "costly", "ok"]
    assert fix(["mthp-off"], workload, knobs=settings[1]).settings("write") == {
        "/sys/kernel/mm/transparent_hugepage/hugepages-64kB/enabled": "always"
    }


@pytest.mark.parametrize(
    ("rule", "stack", "remedy"),
    [
        ("memory-reclaim", "try_to_free_mem_cgroup_pages;shrink_node", "memory.high"),
        ("memory-reclaim", "balance_pgdat;shrink_node", "Add memory"),
        ("memory-compaction", "do_huge_pmd_anonymous_page;try_to_compact_pages;compact_zone", "defrag"),
        ("memory-compaction", "kcompactd;compact_zone", "compaction_proactiveness"),
    ],
)
def test_the_remedy_follows_who_does_the_work(check, rule, stack, remedy):
    assert remedy in changes(check(sampled({stack: 10})).finding(rule))[0]


def test_small_pages_on_arm64_count_only_with_many_faults(check):
    faults = sampled({"handle_mm_fault": 25})
    small, large = (kernel(f"ARM64_{size}_PAGES", arch="arm64") for size in ("4K", "64K"))
    reports = check(None, small), check(faults, small), check(faults, large)
    assert [report.finding("arm64-4k-pages").state for report in reports] == ["unknown", "costly", "ok"]


def test_halt_polling_that_is_off_is_not_blamed(check):
    workload = sampled(SHOWN_BY_SAMPLES["kvm-halt-polling"])
    assert check(workload, knobs={"kvm_halt_poll_ns": "0"}).finding("kvm-halt-polling").state == "ok"


@pytest.mark.parametrize(
    ("settings", "line", "kind"), [("KVM", "ro", "config"), (SERVER, "transparent_hugepage=never", "boot")]
)
def test_guests_without_huge_pages(check, fix, settings, line, kind):
    config = kernel(f"TRANSPARENT_HUGEPAGE=n {settings}")
    assert check(None, config, cmdline=line).finding("kvm-no-thp").state == "unknown"
    assert check(None, config, ["kvm-host"], cmdline=line).finding("kvm-no-thp").state == "costly"
    assert (
        "madvise" in str(fix(["kvm-no-thp"], None, config, ["kvm-host"], cmdline=line).settings(kind)).lower()
    )
    assert check(traits=["kvm-host"]).finding("kvm-no-thp").state == "ok"


@pytest.mark.parametrize(
    ("rule", "settings", "milder"),
    [
        ("spectre-bhi", "CPU_SUP_INTEL MITIGATION_SPECTRE_BHI", "spectre_bhi=vmexit"),
        ("its", "CPU_SUP_INTEL MITIGATION_ITS", "indirect_target_selection=vmexit"),
        ("srso", "CPU_SUP_AMD MITIGATION_SRSO MITIGATION_IBPB_ENTRY", "spec_rstack_overflow=ibpb-vmexit"),
        ("tsa", "CPU_SUP_AMD MITIGATION_TSA", "tsa=vm"),
    ],
)
def test_a_host_keeps_its_defence_against_guests(check, fix, rule, settings, milder):
    config = kernel(f"KVM {settings}")
    assert list(fix([rule], None, config, ["kvm-host"]).settings("boot")) == [milder]
    assert milder not in changes(check(None, config).finding(rule))


def test_attack_vectors_go_only_by_name(check, fix):
    config, traits = kernel("KVM MITIGATION_PAGE_TABLE_ISOLATION", "7.3"), ["kvm-host"]
    line = "mitigations=auto,no_user_kernel,no_user_user"
    assert check(None, config).finding("attack-vectors").state == "unknown"
    assert check(None, kernel("KVM"), traits).finding("attack-vectors").state == "ok"
    assert check(None, config, traits, cmdline=line).finding("attack-vectors").state == "ok"
    assert line not in fix(CLASSES, None, config, traits).settings("boot")
    assert line in fix(["attack-vectors", "mitigations"], None, config, traits).settings("boot")
    without_smt = check(None, config, traits, cmdline="mitigations=auto,nosmt").finding("attack-vectors")
    assert [offer.kind for offer in without_smt.remedies] == ["advice"]


def test_lazy_preemption(check, fix):
    lazy = kernel("PREEMPT_LAZY PREEMPT_DYNAMIC", "7.3")
    assert check(None, lazy).finding("preempt-lazy").severity == "negligible"
    found = check(Activity("recording", programs=["postgres"]), lazy).finding("preempt-lazy")
    assert (found.state, found.severity) == ("costly", "low")
    assert [offer.kind for offer in found.remedies] == ["advice"]
    assert "huge pages" in changes(found)[0]
    earlier = kernel("PREEMPT_LAZY PREEMPT_DYNAMIC PREEMPT_VOLUNTARY=n", "6.18")
    assert list(fix(["preempt-lazy"], None, earlier).settings("boot")) == ["preempt=voluntary"]


def test_full_preemption_still_gives_way_to_lazy(fix):
    made = fix(["preempt-full"], None, kernel("PREEMPT PREEMPT_DYNAMIC PREEMPT_LAZY=n", "7.3"))
    assert list(made.settings("boot")) == ["preempt=lazy"]
    assert made.settings("config") == {"PREEMPT": "n", "PREEMPT_LAZY": "y"}


@pytest.mark.parametrize(
    ("rule", "setting", "arch", "is_defence"),
    [
        ("fortify-source", "FORTIFY_SOURCE", "x86_64", True),
        ("kernel-ibt", "X86_KERNEL_IBT", "x86_64", True),
        ("arm64-pointer-auth", "ARM64_PTR_AUTH_KERNEL", "arm64", True),
        ("shadow-call-stack", "SHADOW_CALL_STACK", "arm64", True),
        ("arm64-no-contpte", "ARM64_CONTPTE=n", "arm64", False),
        ("debug-vfs", "DEBUG_VFS", "x86_64", False),
        ("debug-atomic", "DEBUG_ATOMIC", "x86_64", False),
        ("rseq-debug", "RSEQ_DEBUG_DEFAULT_ENABLE", "x86_64", False),
        ("rseq-stats", "RSEQ_STATS", "x86_64", False),
    ],
)
def test_options(check, fix, rule, setting, arch, is_defence):
    config, symbol = kernel(f"RSEQ {setting}", "7.3", arch), setting.partition("=")[0]
    found = check(None, config).finding(rule)
    assert (found.state, found.severity in ("low", "negligible")) == ("costly", True)
    assert check(None, kernel("RSEQ", "7.3", arch)).finding(rule).state == "ok"
    assert check(None, KernelConfig({})).finding(rule).state == "unknown"
    assert (symbol in fix([], None, config).settings("config")) != is_defence
    assert symbol in fix([rule], None, config).settings("config")


@pytest.mark.parametrize(
    ("rule", "settings", "arch"),
    [
        ("kernel-ibt", "X86_KERNEL_IBT CFI FINEIBT", "x86_64"),
        ("arm64-pointer-auth", "ARM64_PTR_AUTH_KERNEL SHADOW_CALL_STACK DYNAMIC_SCS", "arm64"),
    ],
)
def test_a_defence_stays_where_another_would_take_its_place(check, rule, settings, arch):
    assert check(None, kernel(settings, arch=arch)).finding(rule).remedies == []


def test_a_recording_keeps_the_rseq_switch(advisor):
    system = System(cmdline=shareable_boot_line("root=/dev/sda rseq_debug=1"))
    assert advisor.check(kernel("RSEQ", "7.3"), system).finding("rseq-debug").state == "costly"
