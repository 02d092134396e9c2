import gzip
import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kadvise import Advisor, diff
from kadvise.advice.findings import STATES
from kadvise.evidence.model import System

CONTRACT_RULES = """kpti retpoline slab-freelist-random hardened-usercopy fault-around memcg thp userfaultfd
forced-context-tracking tlb-layout cpu-idle-states audit-syscall-rules init-on-alloc iommu-strict
irqsoff-tracer debug-preempt kasan lockdep"""
KPTI = "MITIGATION_PAGE_TABLE_ISOLATION"


def test_json_contract(kadvise, config):
    document = json.loads(kadvise("check", config(f"{KPTI} PROVE_LOCKING"), "--format", "json").stdout)
    assert (document["schema"], document["kernel"]) == (1, {"version": "6.12.3", "arch": "x86_64"})
    found = document["findings"]
    assert {finding["rule"] for finding in found} >= set(CONTRACT_RULES.split())
    assert {finding["tradeoff"] for finding in found} == {"none", "feature", "hardening", "mitigation"}
    states = [finding["state"] for finding in found]
    assert states == sorted(states, key=STATES.index)
    assert set(states) == {"costly", "ok", "unknown", "not-applicable"}
    assert found[0]["severity"] == "high"


def test_a_mitigation_is_costly_until_evidence_says_otherwise(findings, config, file):
    path = config(KPTI)
    assumed = findings(path)["kpti"]
    assert (assumed["state"], assumed["tradeoff"]) == ("costly", "mitigation")
    assert assumed["depends_on"]
    seen = findings(path, "--vulnerabilities", file("Vulnerability Meltdown: Mitigation; PTI\n"))["kpti"]
    assert (seen["state"], seen["depends_on"]) == ("costly", None)
    for option, text in [
        ("--vulnerabilities", "Vulnerability Meltdown: Not affected\n"),
        ("--cmdline", "root=/dev/sda nopti\n"),
        ("--cmdline", "root=/dev/sda mitigations=off\n"),
    ]:
        assert findings(path, option, file(text))["kpti"]["state"] == "ok"


def test_a_forced_command_line_leaves_no_boot_remedy(findings, config, file):
    path = config(f"{KPTI} CMDLINE_BOOL CMDLINE_OVERRIDE", CMDLINE='"quiet"')
    found = findings(path, "--cmdline", file("root=/dev/sda nopti\n"))["kpti"]
    assert [remedy["stage"] for remedy in found["remedies"]] == ["rebuild"]


@pytest.mark.parametrize(
    ("rule", "symbol"),
    [
        ("kpti", "PAGE_TABLE_ISOLATION"),
        ("retpoline", "RETPOLINE"),
        ("hardened-usercopy", "HARDENED_USERCOPY"),
        ("memcg", "MEMCG"),
        ("init-on-alloc", "INIT_ON_ALLOC_DEFAULT_ON"),
        ("iommu-strict", "IOMMU_DEFAULT_DMA_STRICT"),
        ("irqsoff-tracer", "IRQSOFF_TRACER"),
        ("debug-preempt", "DEBUG_PREEMPT"),
        ("kasan", "KASAN"),
        ("lockdep", "PROVE_LOCKING"),
    ],
)
def test_a_fragment_answers_for_what_it_sets(advisor, file, rule, symbol):
    texts = (f"CONFIG_{symbol}=y", "CONFIG_OTHER=y")
    assert [advisor.check(file(text)).finding(rule).state for text in texts] == ["costly", "unknown"]


def test_version_and_architecture_can_be_given(findings, file):
    fragment = file("CONFIG_MEMCG=y")
    assert findings(fragment)["tlb-layout"]["state"] == "unknown"
    old = findings(fragment, "--kernel-version", "3.8.0-19-generic", "--arch", "amd64")
    assert (old["tlb-layout"]["state"], old["cpu-idle-states"]["state"]) == ("costly", "costly")


def test_a_recording_brings_its_config_and_system(findings, config, recording):
    system = System(config=config(f"{KPTI} MEMCG").read_text(), cmdline="nopti")
    found = findings(recording(system))
    assert (found["kpti"]["state"], found["memcg"]["state"]) == ("ok", "costly")


def test_live(kadvise):
    document = json.loads(kadvise("check", "--live", "--format", "json").stdout)
    assert document["kernel"]["version"].split(".")[:2] == os.uname().release.split(".")[:2]


def test_bad_input_has_status_2(kadvise, file, config):
    assert "is not a kernel config" in kadvise("check", file("hello\n"), status=2).stderr
    assert "no config was given" in kadvise("check", status=2).stderr
    assert "not a kernel version" in kadvise("check", config(), "--kernel-version", "new", status=2).stderr
    assert "unknown trait" in kadvise("check", config(), "--trait", "odd", status=2).stderr


def test_standard_input_and_what_a_check_loads(config):
    script = "import sys; from kadvise.cli import main; main(standalone_mode=False); print(*sys.modules)"
    packed = gzip.compress(config("PROVE_LOCKING").read_bytes())
    result = subprocess.run([sys.executable, "-c", script, "check", "-"], input=packed, capture_output=True)
    *table, modules = result.stdout.decode().splitlines()
    assert any(re.match(r"1\. .*\(lockdep\)", line) for line in table)
    own = {name for name in modules.split() if name.startswith(("klab.", "kpgo"))}
    assert "klab.kernel.config" in own
    assert not {"klab.core.process", "klab.core.cache", "kpgo"} & own  # all that builds or boots needs these
    assert not {"matplotlib", "numpy", "jinja2", "kconfiglib"} & set(modules.split())


@pytest.fixture
def only_own(rule_file, file, advisor):
    """Options under which the rule `own` is the one finding without a waiver."""

    def options(waiver=""):
        others = "".join(f'[[waiver]]\nrule = "{rule}"\nreason = "r"\n' for rule in advisor.rules.rules)
        return "--rules", rule_file(own=[]), "--waivers", file(others + waiver)

    return options


@pytest.mark.parametrize(("level", "status"), [("high", 0), ("medium", 1), ("low", 1), ("costly", 1)])
def test_fail_on(kadvise, config, only_own, level, status):
    result = kadvise(
        "check", config("OWN"), *only_own(), "--fail-on", level, "--format", "json", status=status
    )
    assert json.loads(result.stdout)["findings"]
    assert ("met by own" in result.stderr) == bool(status)


@pytest.mark.parametrize(
    ("terms", "status", "shown"),
    [
        ('reason = "The vendor wants it"', 0, "The vendor wants it"),
        ('reason = "r"\nconfig = "debug-*"\nexpires = 9999-01-01', 0, "own: r"),
        ('reason = "r"\nconfig = "other-*"', 1, "met by own"),
        ('reason = "r"\nexpires = 2001-01-01', 1, "expired on 2001-01-01"),
        ("", 2, "`reason`"),
        ('reason = " "', 2, "reason"),
        ('reason = "r"\n[[waiver]]\nrule = "kpit"\nreason = "r"', 2, "did you mean kpti"),
    ],
)
def test_waivers(kadvise, config, only_own, terms, status, shown):
    options = only_own(f'[[waiver]]\nrule = "own"\n{terms}')
    result = kadvise("check", config("OWN", name="debug-1"), *options, "--fail-on", "costly", status=status)
    assert shown in " ".join(result.output.split())


def test_diff(kadvise, config, file, advisor):
    before, after = config("USERFAULTFD"), config("PROVE_LOCKING")
    changes = json.loads(kadvise("check", before, after, "--format", "json").stdout)["diff"]
    assert "lockdep" in [change["rule"] for change in changes["costlier"]]
    assert [change["rule"] for change in changes["cheaper"]] == ["userfaultfd"]
    assert re.search(r"costlier\n.*lockdep +ok +high", kadvise("check", before, after).stdout, re.DOTALL)
    assert "Nothing became costlier" in kadvise("check", before, before).stdout

    unclear = diff(advisor.check(file("CONFIG_OTHER=y")), advisor.check(after))
    assert not unclear.costlier
    assert "lockdep" in [change.after.rule.id for change in unclear.undecided]


def test_matrix(kadvise, config, file):
    paths = config("PROVE_LOCKING"), config(), file("CONFIG_OTHER=y")
    assert re.search(r"^lockdep +H +\. +\?$", kadvise("check", *paths).stdout, re.MULTILINE)
    document = json.loads(kadvise("check", *paths, "--format", "json").stdout)
    assert [entry["config"] for entry in document["configs"]] == list(map(str, paths))


def test_sarif_points_at_the_line(kadvise, config, file):
    path = config("MEMCG PROVE_LOCKING", name="my config")
    waivers = file('[[waiver]]\nrule = "memcg"\nreason = "containers"')
    (run,) = json.loads(kadvise("check", path, "--waivers", waivers, "--format", "sarif").stdout)["runs"]
    results = {result["ruleId"]: result for result in run["results"]}
    assert results.keys() == {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    location = results["lockdep"]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"].endswith("/my%20config")
    assert path.read_text().splitlines()[location["region"]["startLine"] - 1] == "CONFIG_PROVE_LOCKING=y"
    assert results["lockdep"]["level"] == "error"
    assert results["memcg"]["suppressions"] == [{"kind": "external", "justification": "containers"}]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("output_format", ["html", "markdown"])
def test_users_text_stays_text(kadvise, config, file, output_format):
    odd = "<marquee>a|b *c* [d](e) `f` $g$ _h_"
    waivers = file(f'[[waiver]]\nrule = "memcg"\nreason = "{odd}"')
    output = kadvise(
        "check", config("MEMCG", name=odd), "--waivers", waivers, "--format", output_format
    ).stdout
    page = Page(output if output_format == "html" else MarkdownIt().enable("table").render(output))
    assert page.text.count(odd) >= 3
    assert "marquee" not in dict(page.tags)


def test_html_is_self_contained_and_has_plots(kadvise, config):
    page = Page(kadvise("check", config(f"{KPTI} MEMCG"), "--workload", "redis", "--format", "html").stdout)
    loaded = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(loaded) >= 3
    assert all(source.startswith("data:image/svg+xml") for source in loaded)
    assert not {"link", "script"} & dict(page.tags).keys()


def test_profile(kadvise, file):
    table = file("% time     seconds  usecs/call     calls    errors syscall\n 100.00 0.000120 10 12 read\n")
    document = json.loads(kadvise("profile", table, "--format", "json").stdout)
    assert (document["format"], document["syscalls"]["read"]["calls"]) == ("strace-c", 12)
    assert re.search(r"read +12 +100.0%", kadvise("profile", table).stdout)


def test_record_keeps_an_earlier_recording(kadvise, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kadvise-recording.json").write_text("earlier")
    assert kadvise("record", "sh", "-c", "exit 7").stderr.count("failed with status 7") == 1
    assert (tmp_path / "kadvise-recording.json").read_text() == "earlier"
    assert Advisor().check("kadvise-recording-2.json").workload.elapsed_seconds > 0
    assert "either --pid or a command" in kadvise("record", status=2).stderr


def test_the_documented_api_example_runs(config, tmp_path, monkeypatch, capsys):
    config(name="old.config")
    config("PROVE_LOCKING USERFAULTFD", name="new.config")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/kadvise.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    *_, costlier, fragment = capsys.readouterr().out.splitlines()
    assert "'lockdep'" in costlier
    assert "'USERFAULTFD': 'n'" in fragment


def test_the_page_fits_a_narrow_terminal(kadvise, config, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    path = config(f"{KPTI} SLAB_FREELIST_RANDOM TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_ALWAYS")
    _, *lines = kadvise("check", path, "--workload", "redis", "--all").stdout.splitlines()
    assert any(re.match(r"\S+ +thp ", line) for line in lines)
    assert max(map(len, lines[: lines.index("Costly")])) <= 80
