import re

import pytest

from kadvise import Advisor
from kadvise.evidence.model import Audit, AuditRule, Samples, Syscall, System


def cost(per, extra=""):
    origin = 'basis = "timed", derivation = "d", source = "own"'
    return f'cost = [{{ per = "{per}", ns = [100, 200], {origin}{extra} }}]'


OPERATIONS = """[operations]
calls = { title = "calls", counter = "syscalls" }
faults = { title = "faults", counter = "page_faults" }
forks = { title = "forks", syscalls = ["clone"] }
user = { title = "user code", outside_kernel = true }
"""
SERVER = {"syscalls": {"read": Syscall(1_000_000)}, "page_faults": 100, "cpu_seconds": 2}
COMPILER = {
    "syscalls": {"read": Syscall(900), "clone": Syscall(100)},
    "page_faults": 400_000,
    "cpu_seconds": 2,
}


@pytest.fixture
def check(config, rule_file, recording, findings):
    def run(rules, **workload):
        path = config(" ".join(rules).upper())
        found = findings(path, "--rules", rule_file(OPERATIONS, **rules), "--profile", recording(**workload))
        return {name: finding for name, finding in found.items() if name in rules}

    return run


def test_the_ranking_follows_the_workload(check):
    rules = {"entry": ['slows = ["calls"]', cost("calls")], "fault": ['slows = ["faults"]', cost("faults")]}
    server, compiler = check(rules, **SERVER), check(rules, **COMPILER)
    assert (list(server), list(compiler)) == (["entry", "fault"], ["fault", "entry"])
    assert server["entry"]["estimate"]["modelled_percent"] == pytest.approx([5, 10])
    assert "500,000 per CPU second x 100-200 ns" in server["entry"]["estimate"]["basis"][0]
    assert [finding["severity"] for finding in server.values()] == ["high", "negligible"]


def test_counts_without_cpu_time_give_no_share(check):
    estimate = check({"entry": [cost("calls")]}, syscalls=SERVER["syscalls"])["entry"]["estimate"]
    assert estimate["modelled_seconds"] == pytest.approx([0.1, 0.2])
    assert "modelled_percent" not in estimate


def test_a_cost_for_part_of_the_work_cannot_lower_the_severity(check):
    found = check({"entry": ['slows = ["calls", "faults"]', cost("calls")]}, **COMPILER)["entry"]
    assert found["estimate"]["lower_bound"]
    assert found["severity"] == "medium"


def test_work_that_is_never_done_costs_nothing(check):
    rules = {"fork": ['slows = ["forks"]']}
    assert check(rules, **SERVER)["fork"]["severity"] == "negligible"
    assert check(rules, **COMPILER)["fork"]["severity"] == "medium"


def test_sampled_share(check):
    samples = Samples(200, {"read;check;callee": 10, "read;check": 4, "read": 86})
    found = check({"hit": ['functions = ["chec*"]'], "miss": ['functions = ["other"]']}, samples=samples)
    assert found["hit"]["estimate"]["sampled_percent"] == pytest.approx(7)
    assert [finding["severity"] for finding in found.values()] == ["high", "low"]


def test_samples_without_symbols_show_nothing(check):
    found = check({"miss": ['functions = ["other"]']}, samples=Samples(100, {"(unnamed)": 90}))["miss"]
    assert (found["estimate"], found["severity"]) == (None, "medium")


def test_cost_per_audit_rule(config, rule_file, recording, findings):
    system = System(config=config("OWN").read_text(), audit=Audit([AuditRule()] * 3))
    rules = rule_file(OPERATIONS, own=[cost("calls", ", per_audit_rule = true")])
    found = findings(recording(system, **SERVER), "--rules", rules)["own"]
    assert found["estimate"]["modelled_percent"] == pytest.approx([15, 30])


def test_little_to_win(check, kadvise, config, recording):
    times = {"user_seconds": 97, "system_seconds": 3, "cpu_seconds": 100}
    rules = {"kernel": ['severity = "high"'], "everywhere": ['severity = "high"', 'slows = ["user"]']}
    found = check(rules, **times)
    assert (found["kernel"]["severity"], found["everywhere"]["severity"]) == ("low", "high")
    assert "little to win" in kadvise("check", config(), "--profile", recording(**times)).stdout
    assert "ranking is generic" in kadvise("check", config()).stdout


def test_no_estimate_exceeds_the_kernels_share(check):
    estimate = check({"entry": [cost("calls")]}, user_seconds=1.86, system_seconds=0.14, **SERVER)["entry"][
        "estimate"
    ]
    assert estimate["modelled_percent"] == pytest.approx([5, 7])
    assert "at most 7.0%" in estimate["basis"][-1]


def test_a_sure_cost_without_a_figure_outranks_trivia(check):
    rules = {
        "guess": [],
        "doubt": ['severity = "high"', 'depends_on = "the CPU"'],
        "small": ['slows = ["calls"]', cost("calls")],
        "large": ['severity = "high"'],
    }
    found = check(rules, syscalls={"read": Syscall(20_000)}, cpu_seconds=1)
    assert [(name, finding["severity"], finding["estimated"]) for name, finding in found.items()] == [
        ("large", "high", False),
        ("guess", "medium", False),
        ("small", "low", True),
        ("doubt", "high", False),
    ]


def test_without_cpu_time_the_longer_time_ranks_first(check):
    rules = {"rare": ['severity = "high"', cost("forks")], "often": ['severity = "low"', cost("calls")]}
    assert list(check(rules, syscalls=COMPILER["syscalls"])) == ["often", "rare"]


def test_uncounted_syscalls_are_not_taken_for_none(check):
    rules = {"entry": ['slows = ["calls", "faults"]', cost("faults")]}
    found = check(rules, page_faults=100, cpu_seconds=2)["entry"]
    assert (found["severity"], found["estimated"]) == ("medium", False)


def test_a_cost_that_depends_on_the_cpu_says_so(kadvise, config, file):
    arguments = "check", config("MITIGATION_PAGE_TABLE_ISOLATION KASAN"), "--workload=redis"
    page = kadvise(*arguments).stdout
    assert "The CPU is not known" in page
    assert re.search(r"1\. .*\(kasan\)\nWorth +high in general, with no figure", page)
    assert re.search(r"\(kpti\)\nWorth +[\d.-]+% of CPU time, \w+, if paid; low confidence", page)

    known = kadvise(*arguments, "--vulnerabilities", file("Vulnerability Meltdown: Mitigation; PTI\n")).stdout
    assert "The CPU is not known" not in known
    assert re.search(r"\(kpti\)\nWorth +[\d.-]+% of CPU time, \w+; ", known)


@pytest.mark.parametrize(
    "own",
    [
        {"user_seconds": 97, "system_seconds": 3, "cpu_seconds": 100},
        {"samples": Samples(100, {"vfs_read": 3})},
    ],
)
def test_a_named_workload_does_not_displace_the_users_own_figures(config, recording, own):
    advisor = Advisor(workload="redis", profiles=[recording(**own)])
    report = advisor.check(config("TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_ALWAYS"))
    assert report.workload.kernel_share == pytest.approx(0.03)
    assert "Redis" in report.finding("thp").note


def test_an_emulated_cost_stands_beside_the_hardware_one(kadvise, config, file):
    def estimate(emulated):
        rules = file(f"""
            schema = 1
            [[rule]]
            id = "own"
            title = "Own"
            category = "own"
            summary = "Own."
            severity = "low"
            tradeoff = "none"
            sources = ["lebench"]
            built = "SMP"
            cost = [{{ per="syscall", ns=[100, 100], basis="timed", derivation="given", source="lebench" }}]
            remedy = [{{ boot = "nosmp" }}]
            [emulated]
            gigahertz = 2
            source = "emulator"
            cycles.own = {{ syscall = {emulated} }}
        """)
        return Advisor(workload="redis", rule_files=[rules]).check(config("SMP")).finding("own").estimate

    smaller, larger = estimate(20), estimate(400)
    assert smaller.modelled_percent == larger.modelled_percent
    assert smaller.percent == smaller.modelled_percent[0]
    assert larger.percent == larger.emulated_percent == pytest.approx(2 * smaller.percent)
