"""A remedy does what it says, and a fix does no more."""

import re
from dataclasses import replace

import pytest

from kadvise import Advisor
from kadvise.advice.dependencies import known_outcome
from kadvise.advice.facts import Facts
from kadvise.advice.fix import CLASSES
from kadvise.advice.kconfig_tree import KconfigTree
from kadvise.evidence.model import System
from klab.kernel.config import format_config, read_config

RETBLEED = """CPU_SUP_INTEL CPU_SUP_AMD MITIGATION_RETPOLINE MITIGATION_RETHUNK MITIGATION_IBRS_ENTRY
MITIGATION_IBPB_ENTRY MITIGATION_UNRET_ENTRY MITIGATION_CALL_DEPTH_TRACKING"""


def test_the_return_thunk_does_not_give_way_to_a_flush_on_every_entry(advisor, config):
    half = config(RETBLEED, MITIGATION_UNRET_ENTRY="n")
    assert advisor.check(half).finding("ibpb-on-entry").state == "costly"
    fix = advisor.fix(config(RETBLEED), ["retbleed-unret"])
    assert fix.settings("config") == {"MITIGATION_UNRET_ENTRY": "n", "MITIGATION_IBPB_ENTRY": "n"}
    assert "ibpb-on-entry" in [rule for rule, _, _ in fix.exposure]


def test_what_depends_on_an_option_is_known_without_a_source_tree(advisor, config):
    fix = advisor.fix(config(RETBLEED), ["retpoline"])
    assert not fix.settings("config")
    assert ("retpoline", "the config change would also remove retbleed-unret, retbleed-stuff") in fix.left


def test_stuffing_never_comes_with_spectre_v2_off(advisor, config, file):
    path = config(RETBLEED)
    assert {"retbleed=off", "spectre_v2=off"} <= advisor.fix(path, ["mitigations"]).settings("boot").keys()
    assert list(advisor.fix(path, ["retbleed-ibrs"]).settings("boot")) == ["retbleed=stuff"]

    skylake = Advisor(
        vulnerabilities=file("spectre_v2:Mitigation: IBRS, RSB filling\nretbleed:Mitigation: IBRS")
    )
    fix = skylake.fix(path, ["retbleed-ibrs", "rsb-filling"])
    assert list(fix.settings("boot")) == ["retbleed=stuff"]
    assert ("rsb-filling", "the boot change would undo that for retbleed-ibrs") in fix.left


def test_the_shared_flush_really_goes(advisor, config, file):
    path = config("CPU_SUP_INTEL")
    assert (
        " ".join(advisor.fix(path, ["mds"]).settings("boot"))
        == "mds=off tsx_async_abort=off mmio_stale_data=off"
    )
    assert not advisor.fix(path, ["taa"]).settings("boot")
    listing = "mds:Mitigation: Clear CPU buffers\ntsx_async_abort:Not affected\nmmio_stale_data:Not affected"
    assert list(Advisor(vulnerabilities=file(listing)).fix(path, ["mds"]).settings("boot")) == ["mds=off"]


def test_a_defconfig_keeps_the_hardened_lists(file):
    fix = Advisor(kernel_version="6.12").fix(file("CONFIG_DEBUG_LIST=y\n"), ["debug-list"])
    assert fix.settings("config") == {"DEBUG_LIST": "n", "LIST_HARDENED": "y"}


@pytest.mark.parametrize(("settings", "boot"), [("CFI_CLANG", []), ("CFI_CLANG FINEIBT", ["cfi=off"])])
def test_cfi_off_needs_fineibt(advisor, config, settings, boot):
    fix = advisor.fix(config(settings), ["cfi"])
    assert (list(fix.settings("boot")), fix.settings("config")) == (boot, {"CFI_CLANG": "n"})
    state = advisor.check(config(settings), System(cmdline="cfi=off")).finding("cfi").state
    assert state == ("ok" if boot else "costly")


def test_tickless_accounting_goes_with_no_hz_full(advisor, config):
    assert advisor.check(config("VIRT_CPU_ACCOUNTING_GEN")).finding("no-hz-full").state == "costly"
    fix = advisor.fix(config("NO_HZ_FULL VIRT_CPU_ACCOUNTING_GEN RCU_NOCB_CPU"), ["no-hz-full"])
    assert fix.settings("config").items() >= {("VIRT_CPU_ACCOUNTING_GEN", "n"), ("TICK_CPU_ACCOUNTING", "y")}
    assert "rcu-offload" in [rule for rule, _, _ in fix.exposure]


def test_a_feature_in_use_is_not_taken_along(config, file):
    advisor = Advisor(cmdline=file("ro rcu_nocbs=1-3"))
    fix = advisor.fix(config("NO_HZ_FULL VIRT_CPU_ACCOUNTING_GEN RCU_NOCB_CPU"), ["no-hz-full"])
    assert ("no-hz-full", "the config change would also remove rcu-offload") in fix.left


@pytest.mark.parametrize(
    ("rule", "settings", "loss"),
    [
        ("memcg", "MEMCG", "cgroup writeback"),
        ("numa-balancing", "NUMA_BALANCING NUMA_BALANCING_DEFAULT_ENABLED", "Memory tiering"),
        ("forced-context-tracking", "CONTEXT_TRACKING_USER_FORCE", "Exact CPU time accounting"),
        ("retpoline", "MITIGATION_RETPOLINE", "FineIBT"),
        ("iommu-strict", "IOMMU_SUPPORT IOMMU_DEFAULT_DMA_STRICT", "virtual IOMMU forces strict mode"),
    ],
)
def test_the_fragment_says_all_that_is_lost(kadvise, config, rule, settings, loss):
    fragment = kadvise("fix", config(settings), "--allow", rule).stdout
    assert loss in " ".join(fragment.replace("#", "").split())


def test_a_figure_belongs_to_the_remedy_beside_it(kadvise, findings, config):
    arguments = config("MEMCG"), "--workload=redis"
    found = findings(*arguments)
    estimates = {remedy["change"]: remedy["estimate"] for remedy in found["memcg"]["remedies"]}
    assert estimates["cgroup.memory=nokmem"] == found["memcg-kmem"]["estimate"]
    assert estimates["cgroup_disable=memory"] == found["memcg"]["estimate"] != found["memcg-kmem"]["estimate"]

    whole, part = (
        f"{found[r]['estimate']['emulated_percent']:.2g}% of CPU time" for r in ("memcg", "memcg-kmem")
    )
    page = kadvise("check", *arguments).stdout
    assert re.search(rf"\(memcg\)\nWorth +{whole}(.*\n){{2,3}}Change +boot: cgroup_disable=memory", page)
    contained = kadvise("check", *arguments, "--trait=memory-cgroup", "--format=markdown").stdout
    assert re.search(rf"\| memcg .*nokmem \(saves {part}", contained)


@pytest.mark.parametrize(
    ("rule", "settings", "kind", "change"),
    [
        ("memcg", "MEMCG", "config", "MEMCG"),
        ("selinux", 'SECURITY_SELINUX SECURITY_SELINUX_BOOTPARAM LSM="selinux"', "boot", "selinux=0"),
        ("apparmor", 'SECURITY_APPARMOR LSM="apparmor"', "boot", "apparmor=0"),
        ("psi", "PSI PSI_DEFAULT_DISABLED=n", "config", "PSI_DEFAULT_DISABLED"),
        ("bpf-lsm-hooks", 'BPF_LSM LSM="bpf"', "config", "BPF_LSM"),
    ],
)
def test_a_subsystem_goes_only_by_name(advisor, config, rule, settings, kind, change):
    by_class = advisor.fix(config(settings), CLASSES)
    assert change not in by_class.settings(kind)
    assert by_class.only_by_name == [rule]
    assert change in advisor.fix(config(settings), [rule]).settings(kind)


@pytest.mark.parametrize(
    ("settings", "line", "rule", "reason"),
    [
        ("IOMMU_SUPPORT", "intel_iommu=strict", "iommu-strict", "iommu.strict=0 would not remove the cost"),
        ("PREEMPT PREEMPT_DYNAMIC", "preempt=full", "preempt-full", "VOLUNTARY=y would not remove the cost"),
        (
            'SECURITY_APPARMOR SECURITY_SELINUX LSM="apparmor,selinux"',
            "ro",
            "apparmor",
            "the cost of selinux",
        ),
    ],
)
def test_a_change_that_fails_its_check_is_withheld(config, file, settings, line, rule, reason):
    assert reason in dict(Advisor(cmdline=file(line)).fix(config(settings), [rule]).left)[rule]


def test_strict_mode_that_nothing_asks_for_has_no_remedy(config, recording):
    settings = config("IOMMU_SUPPORT IOMMU_DEFAULT_DMA_LAZY").read_text()
    guest = recording(System(config=settings, cmdline="ro", knobs={"iommu_domain": "DMA"}))
    assert (
        "neither the config nor the boot line"
        in dict(Advisor().fix(guest, ["hardening"]).left)["iommu-strict"]
    )


def test_the_next_remedy_is_tried_and_an_unchecked_one_is_named(config, rule_file):
    rules = rule_file(
        own=["""active = 'not boot("a=2")'""", 'remedy = [{ boot = "a=1" }, { boot = "a=2" }]'],
        blind=['remedy = [{ boot = "b" }]'],
    )
    fix = Advisor(rule_files=[rules]).fix(config("OWN BLIND"))
    assert fix.settings("boot").keys() == {"a=2", "b"}
    assert fix.notes == ["Not checked, as the rule does not read what its remedy sets: blind."]


def test_settings_at_run_time_are_checked_too(advisor, config, recording):
    system = System(
        config=config("KSM NUMA CPU_FREQ KFENCE KFENCE_SAMPLE_INTERVAL=100").read_text(),
        sysctls={"vm.zone_reclaim_mode": "1"},
        knobs={"ksm_run": "1", "cpufreq_governor": "ondemand"},
    )
    fix = advisor.fix(recording(system), CLASSES)
    fixed = {step.finding.rule.id for step in fix.steps if step.offer.stage == "runtime"}
    assert (fixed, fix.notes) == ({"ksm", "zone-reclaim", "cpufreq-ramp", "kfence"}, [])


def fixes_of(advisor, config):
    """For every class and every rule alone, and for all at once. Only a costly rule has a fix."""
    rules = [finding.rule.id for finding in advisor.check(config).costly]
    for allow in [[], *([name] for name in [*CLASSES, *rules]), list(CLASSES), rules]:
        yield allow, advisor.fix(config, allow)


def states_after(advisor, config, changes, system=None):
    report = advisor.check(replace(config, values=config.values | changes), system)
    return {finding.rule.id: finding.state for finding in report.findings}


def test_every_fix_of_every_config_does_what_it_says(advisor, corpus_configs):
    steps = 0
    for config in map(read_config, corpus_configs.glob("*.config")):
        before, facts = states_after(advisor, config, {}), Facts(advisor.rules, config, System())
        for allow, fix in fixes_of(advisor, config):
            assert not fix.notes, (config.name, allow)
            changes = known_outcome(facts, fix.settings("config")).changes
            system = System(cmdline=" ".join(fix.settings("boot")) or None, sysctls=fix.settings("sysctl"))
            after = states_after(advisor, config, changes, system)
            made = [step for step in fix.steps if step.offer.kind in ("config", "boot", "sysctl")]
            gone = {rule for rule in before if before[rule] == "costly" != after[rule]}
            come = {rule for rule in before if after[rule] == "costly" != before[rule]}
            defences = {rule for rule in gone if advisor.rules.rule(rule).tradeoff != "none"}
            assert {step.finding.rule.id for step in made if not step.offer.partial} <= gone, (
                config.name,
                allow,
            )
            assert come <= {rule for step in made for rule in step.offer.brings}, (config.name, allow)
            assert defences <= {rule for rule, _, _ in fix.exposure}, (config.name, allow)
            steps += len(made)
    assert steps > 2000


@pytest.mark.parametrize("name", ["debian-6.12-x86_64.config", "fedora-distgit-debug-x86_64.config"])
def test_the_kconfig_table_agrees_with_a_real_tree(advisor, corpus_configs, kernel_tree, name):
    given = read_config(corpus_configs / name)
    tree = KconfigTree(kernel_tree, format_config(given.values), "x86_64")
    config = replace(given, values=tree.values({}), version="6.12", complete=True)
    facts = Facts(advisor.rules, config, System())
    offers = [o for found in advisor.check(config).costly for o in found.remedies if o.kind == "config"]
    assert len(offers) > 20
    for offer in offers:
        known, real = known_outcome(facts, offer.settings), tree.outcome(offer.settings)
        assert bool(known.refused) == bool(real.refused), offer.change
        if not real.refused:
            expected = states_after(advisor, config, real.changes)
            assert states_after(advisor, config, known.changes) == expected, offer.change
