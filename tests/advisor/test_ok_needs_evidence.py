import pytest

from kadvise.advice.facts import Facts
from kadvise.advice.findings import judge
from kadvise.evidence.model import Activity, Audit, Samples, System
from klab.kernel.config import KernelConfig

SWITCHED_AT_RUN_TIME = """TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_ALWAYS KSM NUMA FTRACE STACK_TRACER
LATENCYTOP SCHEDSTATS BPF_SYSCALL BPF_JIT TASK_DELAY_ACCT CPU_FREQ PAGE_OWNER"""


@pytest.mark.parametrize("arch", [None, "x86_64", "arm64", "powerpc", "s390"])
def test_no_rule_is_ok_where_nothing_was_seen(advisor, arch):
    report = advisor.check(KernelConfig({}, arch=arch))
    assert [finding.rule.id for finding in report.findings if finding.state == "ok"] == []


def test_a_rule_that_is_built_in_is_ok_only_by_what_the_config_says(advisor):
    """With every `built` symbol on and nothing else known, only an absence of evidence is left."""
    excused = []
    for rule in advisor.rules.rules.values():
        config = KernelConfig(dict.fromkeys(rule.built.symbols, "y"), "6.12", "x86_64")
        if rule.active.evaluate(facts := Facts(advisor.rules, config, System())) is False:
            excused += [] if any(item.startswith("CONFIG_") for item in facts.seen) else [rule.id]
    assert excused == []


@pytest.mark.parametrize(
    ("rule", "asks_for", "evidence"),
    [
        ("slow-clocksource", "current_clocksource", System(knobs={"clocksource": "tsc"})),
        ("thp-defrag", "transparent_hugepage/defrag", System(knobs={"thp_defrag": "madvise"})),
        ("ksm", "ksm/run", System(knobs={"ksm_run": "0"})),
        ("smt-off", "smt/control", System(knobs={"smt_control": "on"})),
        ("tracer-running", "current_tracer", System(knobs={"current_tracer": "nop"})),
        ("zone-reclaim", "vm.zone_reclaim_mode", System(sysctls={"vm.zone_reclaim_mode": "0"})),
        ("schedstats", "sched_schedstats", System(sysctls={"kernel.sched_schedstats": "0"})),
        ("bpf-stats", "bpf_stats_enabled", System(sysctls={"kernel.bpf_stats_enabled": "0"})),
        ("swiotlb-force", "--cmdline", System(cmdline="ro")),
        ("page-owner", "--cmdline", System(cmdline="ro")),
        ("ibpb-always", "--cmdline", System(cmdline="ro")),
    ],
)
def test_unknown_says_what_would_settle_it(advisor, config, rule, asks_for, evidence):
    path = config(SWITCHED_AT_RUN_TIME)
    unseen, seen = (advisor.check(path, system).finding(rule) for system in (System(), evidence))
    assert (unseen.state, seen.state) == ("unknown", "ok")
    assert asks_for in " ".join(unseen.missing)


def test_a_boot_line_does_not_show_the_clock_source(advisor, config):
    assert advisor.check(config(), System(cmdline="ro")).finding("slow-clocksource").state == "unknown"


def test_no_audit_rules_does_not_mean_no_auditing(advisor, config):
    states = [
        advisor.check(config("AUDITSYSCALL"), System(audit=audit)).finding("audit-syscall-context").state
        for audit in (Audit(), Audit(active=False))
    ]
    assert states == ["unknown", "ok"]


@pytest.mark.parametrize(
    ("rule", "settings", "arch", "remedy"),
    [
        ("rodata-full", "", "arm64", "rodata=noalias"),
        ("random-kmalloc-caches", "KMALLOC_PARTITION_CACHES", "x86_64", "CONFIG_KMALLOC_PARTITION_CACHES=n"),
        ("bpf-lsm-hooks", 'BPF_LSM LSM="bpf"', "x86_64", "CONFIG_BPF_LSM=n"),
    ],
)
def test_the_forms_of_linux_7_3(advisor, config, rule, settings, arch, remedy):
    found = advisor.check(config(settings, "7.3.1", arch)).finding(rule)
    assert (found.state, [offer.change for offer in found.remedies]) == ("costly", [remedy])


def test_rodata_on_changed_its_meaning(advisor, config):
    old, new = config("RODATA_FULL_DEFAULT_ENABLED", arch="arm64"), config("", "7.3.1", "arm64")
    states = [
        advisor.check(path, System(cmdline="rodata=on")).finding("rodata-full").state for path in (old, new)
    ]
    assert states == ["ok", "costly"]


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        ("memcg", "count_memcg_events"),
        ("memcg-socket", "mem_cgroup_sk_charge"),
        ("ibpb-on-entry", "write_ibpb"),
        ("stackleak", "__sanitizer_cov_stack_depth"),
    ],
)
def test_samples_in_the_functions_of_linux_7_3_count(advisor, rule, function):
    values = dict.fromkeys(["MEMCG", "MITIGATION_IBPB_ENTRY", "KSTACK_ERASE"], "y")
    config = KernelConfig(values, "7.3", "x86_64", complete=True)
    workload = Activity("folded", samples=Samples(100, {f"entry;{function}": 20, "entry": 80}))
    facts = Facts(advisor.rules, config, System(cmdline="retbleed=ibpb"), workload)
    assert judge(advisor.rules.rule(rule), facts).estimate.sampled_percent == pytest.approx(20)
