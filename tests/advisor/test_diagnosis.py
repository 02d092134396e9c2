"""Evidence as people post it leads to its cause, and the first screen says so."""

import json
import re

import pytest

from kadvise import Advisor
from kadvise.evidence.model import Cpu, Samples, Syscall, System
from kadvise.output.rule_page import explain_page

DISTRIBUTION = """CPU_SUP_INTEL CPU_SUP_AMD MITIGATION_PAGE_TABLE_ISOLATION MITIGATION_RETPOLINE
MITIGATION_SRSO MITIGATION_IBRS_ENTRY MITIGATION_MDS MITIGATION_UNRET_ENTRY MITIGATION_SPECTRE_BHI
MITIGATION_TSA MITIGATION_ITS MEMCG INIT_ON_ALLOC_DEFAULT_ON HARDENED_USERCOPY NUMA_BALANCING
NUMA_BALANCING_DEFAULT_ENABLED NF_CONNTRACK CFS_BANDWIDTH SLUB_DEBUG KVM"""
CLOCK = "/sys/devices/system/clocksource/clocksource0"
SYSCALL = "entry_SYSCALL_64_after_hwframe;do_syscall_64"
FAULT = "asm_exc_page_fault;exc_page_fault;do_user_addr_fault;handle_mm_fault"


def report(*rows):
    lines = (f"  {percent:.2f}%  [kernel]  [k] {function}\n" for function, percent in rows)
    return "Samples: 52K of event 'cycles'\nOverhead  Shared Object  Symbol\n" + "".join(lines)


def folded(stacks, program="server"):
    lines = [f"{program};main;{stack} {count}\n" for stack, count in stacks.items()]
    return "".join(lines) + f"{program};main;compute {1000 - sum(stacks.values())}\n"


STRACE_OF_CLOCKS = """% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 98.00    9.800000         140     70000           gettimeofday
  2.00    0.200000         400       500           read
------ ----------- ----------- --------- --------- ----------------
100.00   10.000000         141     70500           total
"""
SECCOMP_TREE = """ --52.00%--el0_svc_common.constprop.0
           |
           |--30.00%--syscall_trace_enter
           |          __secure_computing
           |          |
           |           --28.00%--__seccomp_filter
           |                     |
           |                      --25.00%--___bpf_prog_run
           |
            --20.00%--__arm64_sys_read
                      ksys_read
"""
ONE_SAMPLE = """java 4242 1001.000100:     250000 cycles:
\tffffffff81301000 change_pte_range+0x10 ([kernel.kallsyms])
\tffffffff81302000 change_prot_numa+0x20 ([kernel.kallsyms])
\tffffffff81303000 task_numa_work+0x30 ([kernel.kallsyms])
"""
SPINNING_TREE = "|- 48.1% - ReadBuffer_common\n   |- 47.9% - StrategyGetBuffer\n      |- 47.0% - s_lock\n"
CAUSES = {
    "clock in samples": (report(("acpi_pm_read", 3)), "slow-clocksource"),
    "clock in calls": (STRACE_OF_CLOCKS, "clock-syscalls"),
    "clock in sysfs": (
        f"root@db1:~# cat {CLOCK}/current_clocksource\nacpi_pm\nroot@db1:~#\n",
        "slow-clocksource",
    ),
    "clock in the log": ("[ 9021.3] clocksource: Switched to clocksource hpet\n", "slow-clocksource"),
    "split locks": (
        "Mar 03 10:00:01 h kernel: #AC: game/77 took a split_lock trap at address: 0x1\n",
        "split-lock-penalty",
    ),
    "conntrack": ("[Tue Mar  3 10:00:01 2026] nf_conntrack: table full, dropping packet\n", "conntrack-full"),
    "quota": ("$ cat /sys/fs/cgroup/cpu.stat\nusage_usec 9\nnr_periods 800\nnr_throttled 610\n", "cpu-quota"),
    "one sample": (ONE_SAMPLE, "numa-balancing"),
    "spinlock in a tree": (SPINNING_TREE, "preempted-lock-holders"),
    "spinlock in a report": ("  61.0%  postgres  postgres  [.] s_lock\n", "preempted-lock-holders"),
    "spinlock in stacks": ("postgres;s_lock 700\npostgres;do_syscall_64 300\n", "preempted-lock-holders"),
    "a boot argument that was not given": (report(("check_bytes_and_report", 22)), "slub-debug"),
    "srso": (report(("srso_safe_ret", 3), ("srso_return_thunk", 2)), "srso"),
}


@pytest.fixture
def answer(kadvise):
    return lambda *arguments: json.loads(kadvise("check", *arguments, "--format=json").stdout)


@pytest.fixture
def screen(kadvise):
    return lambda *arguments: " ".join(kadvise("check", *arguments).stdout.split())


def by_rule(document):
    return {finding["rule"]: finding for finding in document["findings"]}


@pytest.mark.parametrize("with_config", [True, False])
@pytest.mark.parametrize(("text", "rule"), CAUSES.values(), ids=CAUSES)
def test_the_cause_leads(answer, config, file, text, rule, with_config):
    document = answer(*[config(DISTRIBUTION)] * with_config, file(text))
    first = document["findings"][0]
    assert (first["rule"], first["state"], first["depends_on"]) == (rule, "costly", None)
    assert document["actions"][0]["rule"] == rule
    assert any("config is unknown" in note for note in document["notes"]) != with_config


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--sysctl", "clock in sysfs"),
        ("--cmdline", "split locks"),
        ("--system", "quota"),
        ("--profile", "srso"),
    ],
)
def test_options_take_the_same_files(answer, config, file, option, cause):
    text, rule = CAUSES[cause]
    assert answer(config(DISTRIBUTION), option, file(text))["actions"][0]["rule"] == rule


def test_most_calls_read_the_clock(screen, config, file):
    text = screen(config(DISTRIBUTION), file(STRACE_OF_CLOCKS))
    assert "gettimeofday 99%" in text
    assert "the vDSO is probably not serving" in text


def test_samples_settle_the_cpu_and_the_uncovered_cost_is_named(answer, screen, config, file):
    rows = ("seq_put_hex_ll", 14), ("show_map_vma", 9), ("srso_alias_safe_ret", 4), ("filldir64", 3)
    arguments = config(DISTRIBUTION), file(report(*rows))
    found = by_rule(answer(*arguments))
    assert (found["srso"]["state"], found["srso"]["depends_on"]) == ("costly", None)
    assert {found[rule]["state"] for rule in ("kpti", "mds", "retbleed-ibrs", "retbleed-unret")} == {"ok"}
    text = screen(*arguments)
    assert "AMD Zen 3 or AMD Zen 4" in text
    assert "23% goes to reading /proc/*/maps (seq_put_hex_ll, show_map_vma). No rule covers" in text


def test_a_call_tree_shows_the_seccomp_filter(answer, file):
    fragment = (
        "# Linux/arm64 5.10.0 Kernel Configuration\nCONFIG_SECCOMP_FILTER=y\n# CONFIG_BPF_JIT is not set\n"
    )
    document = answer(file(fragment), file(SECCOMP_TREE))
    [action] = document["actions"]
    assert (action["rule"], action["percent"]) == ("seccomp-filter", pytest.approx([25, 25]))
    assert "BPF JIT" in action["remedy"]["change"]
    assert document["time"]["by_entry"]["read"] == pytest.approx(20)
    assert document["time"]["by_subsystem"]["security"] == pytest.approx(30)


def test_one_sample_gives_no_share(answer, screen, config, file):
    arguments = config(DISTRIBUTION), file(ONE_SAMPLE)
    document = answer(*arguments)
    assert (
        document["time"] is document["actions"][0]["percent"] is document["findings"][0]["estimate"] is None
    )
    assert "100%" not in screen(*arguments)


@pytest.mark.parametrize("whole", [True, False])
def test_a_change_to_lazy_preemption_is_costlier(screen, config, file, whole):
    modes = "PREEMPT_NONE", "PREEMPT_LAZY"
    text = screen(*(config(mode, "7.0.1") if whole else file(f"CONFIG_{mode}=y\n") for mode in modes))
    assert re.search("Became costlier .*preempt-lazy .*Preempted lock holders .*Huge pages", text)


def test_a_kvm_host_without_huge_pages(answer, config):
    assert answer(config(DISTRIBUTION), "--trait=kvm-host")["actions"][0]["rule"] == "kvm-no-thp"


def test_lscpu_alone_gives_advice(answer, file):
    listing = "Architecture: x86_64\nVendor ID: GenuineIntel\nVulnerability Meltdown: Mitigation; PTI\n"
    [action] = answer(file(listing))["actions"]
    assert (action["rule"], action["remedy"]["change"]) == ("kpti", "pti=off")


FORKING_POSTGRES = {
    f"{FAULT};filemap_map_pages;next_uptodate_folio": 200,
    f"{FAULT};do_wp_page;__mem_cgroup_charge": 40,
    f"{FAULT};do_wp_page;__alloc_pages": 140,
    f"{SYSCALL};__x64_sys_clone;kernel_clone;copy_process": 150,
    f"{SYSCALL};__x64_sys_write;vfs_write;sock_write_iter;tcp_sendmsg;kmem_cache_alloc": 20,
    f"{SYSCALL};__x64_sys_write;vfs_write;asm_sysvec_apic_timer_interrupt;hrtimer_interrupt": 10,
}


def test_a_connection_for_each_query(answer, kadvise, config, file, monkeypatch):
    arguments = config(DISTRIBUTION), file(folded(FORKING_POSTGRES, "postgres"))
    document = answer(*arguments)
    assert [action["rule"] for action in document["actions"]] == [
        "process-per-request",
        "shmem-small-pages",
        "memcg",
    ]
    time = document["time"]
    assert time["by_entry"] == pytest.approx({"page faults": 38, "clone": 15, "write": 2, "interrupts": 1})
    assert time["by_subsystem"] == pytest.approx(
        {"page faults": 38, "fork and exit": 15, "network": 2, "time": 1}
    )
    assert (time["kernel"], time["settings"], time["workload"]) == pytest.approx((56, 4, 52))
    assert time["profile_guided"] == pytest.approx([0.13 * 52, 0.21 * 52])
    assert time["uncovered"] is None

    monkeypatch.setenv("COLUMNS", "80")
    lines = kadvise("check", *arguments).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    top = " ".join(" ".join(lines[:30]).split())
    assert all(words in top for words in ("page faults 38%", "clone (fork) 15%", "Pool conn", "huge pages"))


def test_the_html_has_a_flame_graph_in_which_names_stay_text(kadvise, recording):
    stacks = {"vfs_read;<b>odd</b>": 30, "vfs_read": 20}
    page = kadvise("check", recording(samples=Samples(100, stacks)), "--format=html").stdout
    assert "<title>vfs_read, file system, 50.0%</title>" in page
    assert "&lt;b&gt;odd" in page
    assert "<b>" not in page


def test_at_most_five_actions_and_the_rest_is_named(answer, screen, config):
    path = config("KASAN KMSAN KCSAN PROVE_LOCKING DEBUG_PREEMPT DEBUG_KMEMLEAK IRQSOFF_TRACER")
    document = answer(path)
    assert [action["rule"] for action in document["actions"]] == list(by_rule(document))[:5]
    assert "Also high kmemleak, irqsoff-tracer" in screen(path)


@pytest.fixture
def recorded(config, recording):
    """A recording of a busy server, on a kernel with retpolines and hardened usercopy."""

    def write(stacks):
        system = System(
            config=config("MITIGATION_RETPOLINE HARDENED_USERCOPY").read_text(),
            cmdline="ro",
            vulnerabilities={"spectre_v2": "Mitigation: Retpolines"},
        )
        calls = {"read": Syscall(400_000)}
        return recording(
            system, syscalls=calls, cpu_seconds=1, samples=Samples(1000, {"vfs_read": 600} | stacks)
        )

    return write


def test_own_samples_outrank_the_constants(recorded):
    found = Advisor().check(recorded({"__check_object_size": 3})).finding("hardened-usercopy")
    assert found.estimate.emulated_percent > 1
    assert (found.estimate.kind, found.estimate.percent, found.severity) == ("sampled", 0.3, "low")


def test_a_mitigation_is_not_dropped_for_under_a_percent(answer, screen, recorded):
    path = recorded({"__x86_indirect_thunk_rax": 8, "__check_object_size": 3})
    document = answer(path)
    assert (document["actions"], document["findings"][0]["rule"]) == ([], "hardened-usercopy")
    assert "Nothing is worth changing" in screen(path)
    assert answer(recorded({"__x86_indirect_thunk_rax": 30}))["actions"][0]["rule"] == "retpoline"


def test_samples_do_not_overrule_a_config_or_a_boot_line(findings, config, file):
    profile = file(report(("srso_safe_ret", 5), ("__asan_load8", 20)))
    found = findings(config(DISTRIBUTION), profile, "--cmdline", file("ro mitigations=off\n"))
    assert (found["srso"]["state"], found["kasan"]["state"]) == ("ok", "ok")
    assert findings(profile)["kasan"]["remedies"][0]["change"].startswith("CONFIG_KASAN=n")


MITIGATIONS = "kpti retpoline retbleed-ibrs retbleed-unret srso spectre-bhi mds tsa its"


@pytest.mark.parametrize(
    ("cpu", "paid"),
    [
        ("zen2", "retpoline retbleed-unret srso"),
        ("Zen 3", "retpoline srso tsa"),
        ("genoa", "srso tsa"),
        ("zen5", "tsa?"),
        ("skylake", "kpti retbleed-ibrs mds spectre-bhi?"),
        ("icelake", "spectre-bhi its"),
        ("sapphire-rapids", "spectre-bhi"),
    ],
)
def test_cpu_presets(findings, config, cpu, paid):
    found = findings(config(DISTRIBUTION), "--cpu", cpu)
    costly = (rule for rule in MITIGATIONS.split() if found[rule]["state"] == "costly")
    assert {rule + "?" * bool(found[rule]["depends_on"]) for rule in costly} == set(paid.split())


def test_a_preset_yields_to_the_boot_line_and_to_a_listing(findings, config, file):
    arguments = config(DISTRIBUTION), "--cpu=zen4"
    forced = findings(
        *arguments, "--cmdline", file("ro pti=on spectre_v2=retpoline spec_rstack_overflow=off\n")
    )
    assert [forced[rule]["state"] for rule in ("kpti", "retpoline", "srso")] == ["costly", "costly", "ok"]
    assert findings(*arguments, "--vulnerabilities", file("tsa: Not affected\n"))["tsa"]["state"] == "ok"


def test_arm_presets_and_mistaken_ones(findings, kadvise, config):
    path = config("UNMAP_KERNEL_AT_EL0 RANDOMIZE_BASE MITIGATE_SPECTRE_BRANCH_HISTORY", arch="arm64")
    old, new = (findings(path, "--cpu", cpu) for cpu in ("graviton2", "graviton4"))
    assert (old["kpti"]["state"], new["kpti"]["state"]) == ("costly", "ok")
    assert (new["arm64-spectre-bhb"]["state"], new["arm64-spectre-bhb"]["depends_on"]) == ("costly", None)
    assert "is for arm64" in kadvise("check", path, "--cpu=zen3", status=2).stderr
    assert "choose from zen1" in kadvise("check", path, "--cpu=pdp11", status=2).stderr


def test_a_model_number_stands_in_for_a_preset(advisor, config):
    found = advisor.check(config(DISTRIBUTION), System(cpu=Cpu("GenuineIntel", family=6, model=143)))
    assert (found.finding("kpti").state, found.finding("spectre-bhi").depends_on) == ("ok", None)


def test_explain_has_no_rule_syntax(kadvise, advisor):
    for rule in advisor.rules.rules.values():
        page = str(list(explain_page(rule, advisor.rules)))
        assert not re.search(r"\b(first|boot|knob|cpu|sampled|trait)\(|version [<>]", page), rule.id
    text = " ".join(kadvise("explain", "numa-balancing").stdout.split())
    assert "Options CONFIG_NUMA_BALANCING Boot line numa_balancing Settings kernel.numa_balancing" in text
