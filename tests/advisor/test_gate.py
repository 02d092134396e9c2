"""What `kadvise check` may conclude from a config, and what its commands may write over."""

import gzip
import json
import re
from pathlib import Path

import pytest

from klab.core.resources import RULES
from klab.kernel.choices import choices
from klab.kernel.config import parse_config


def run_of(result):
    [run] = json.loads(result.stdout)["runs"]
    return run


def errors_in(run):
    [invocation] = run["invocations"]
    notifications = invocation["toolExecutionNotifications"]
    errors = [note["message"]["text"] for note in notifications if note["level"] == "error"]
    assert invocation["executionSuccessful"] == (not errors)
    return errors


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: text.index(b"CONFIG_TRACING")], "does not say enough to judge"),
        (lambda text: gzip.compress(text[: text.index(b"CONFIG_TRACING")]), "does not say enough to judge"),
        (lambda text: gzip.compress(text)[:-12], "cannot read"),
        (lambda text: b"CONFIG_SMP=y\n", "does not say enough to judge"),
        (lambda text: b"@@ -1 +1,2 @@\n CONFIG_SMP=y\n+CONFIG_KASAN=y\n", "it is a diff"),
    ],
    ids=["cut", "cut and packed", "packed and cut", "fragment", "diff"],
)
def test_a_gate_never_passes_on_what_it_could_not_read(kadvise, config, spoil, message):
    path = config("KASAN KASAN_GENERIC")
    kadvise("check", path, "--fail-on=high", status=1)
    path.write_bytes(spoil(path.read_bytes()))
    result = kadvise("check", config(), path, "--fail-on=high", "--format=sarif", status=2)
    [error] = errors_in(run_of(result))
    assert message in error
    assert message in result.stderr


def test_a_whole_config_passes_without_evidence_of_a_running_system(kadvise, config):
    assert errors_in(run_of(kadvise("check", config(), "--fail-on=high", "--format=sarif"))) == []


def test_a_finding_in_a_fragment_is_still_a_verdict(kadvise, file):
    kadvise("check", file("CONFIG_KASAN=y\nCONFIG_KASAN_GENERIC=y\n"), "--fail-on=high", status=1)


def test_an_appended_member_of_a_choice_wins(findings, config):
    path = config("INIT_STACK_NONE=n INIT_STACK_ALL_ZERO")
    assert findings(path)["init-stack"]["state"] == "costly"
    path.write_text(path.read_text() + "CONFIG_INIT_STACK_NONE=y\n")
    assert findings(path)["init-stack"]["state"] == "ok"


@pytest.mark.parametrize(
    ("version", "settings", "expected"),
    [
        ("6.12", "HZ_1000=y HZ=1000 HZ_100=y", {"HZ_1000": "n", "HZ": "100", "HZ_100": "y"}),
        ("6.12", "PREEMPT=y PREEMPT_RT=y", {"PREEMPT": "n", "PREEMPT_RT": "y"}),
        ("6.13", "PREEMPT=y PREEMPT_RT=y", {"PREEMPT": "y", "PREEMPT_RT": "y"}),
        ("7.0", "PREEMPT_LAZY=y PREEMPT=y PREEMPT_LAZY=y", {"PREEMPT": "n", "PREEMPT_LAZY": "y"}),
    ],
)
def test_choices_follow_the_release(version, settings, expected):
    lines = "".join(f"CONFIG_{setting}\n" for setting in settings.split())
    assert parse_config(f"# Linux/x86 {version} Kernel Configuration\n{lines}", "c").values == expected


def test_every_choice_that_a_rule_asks_about_is_known(kernel_tree):
    asked = set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", RULES.read_text()))
    texts = (path.read_text(errors="replace") for path in kernel_tree.rglob("Kconfig*") if path.is_file())
    blocks = (block for text in texts for block in re.findall(r"(?ms)^choice\b.*?^endchoice", text))
    real = [set(re.findall(r"(?m)^\s*config\s+([A-Z0-9_]+)$", block)) for block in blocks]
    assert len(needed := [members for members in real if members & asked]) > 10
    assert [members for members in needed if not any(members <= known for known in choices("6.12"))] == []


def test_a_recording_replaces_no_file_and_the_command_is_not_run(kadvise, config, tmp_path):
    mine = config()
    before = mine.read_text()
    assert "exists already" in kadvise("record", "-o", mine, "--", "mkdir", tmp_path / "ran", status=2).stderr
    assert (mine.read_text(), (tmp_path / "ran").exists()) == (before, False)


def test_a_recording_whose_name_was_taken_meanwhile_gets_another(kadvise, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = kadvise("record", "--", "sh", "-c", "echo theirs >kadvise-recording.json")
    assert result.stderr.endswith("kadvise check kadvise-recording-2.json\n")
    assert Path("kadvise-recording.json").read_text() == "theirs\n"
    kadvise("profile", "kadvise-recording-2.json")


def test_a_fix_replaces_its_own_files_but_no_input_or_edit(kadvise, config, tmp_path):
    path = config("NUMA_BALANCING NUMA_BALANCING_DEFAULT_ENABLED")
    fix = ["fix", path, "--allow", "features", "--output", tmp_path / "fx"]
    sysctls = tmp_path / "fx/kadvise-sysctl.conf"
    assert kadvise(*fix).stdout == kadvise(*fix).stdout
    sysctls.write_text("vm.swappiness = 1\n")
    assert "which is an input" in kadvise(*fix, "--sysctl", sysctls, status=2).stderr
    assert "has changed since" in kadvise(*fix, status=2).stderr
    assert sysctls.read_text() == "vm.swappiness = 1\n"
