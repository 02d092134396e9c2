import socket
from pathlib import Path

import pytest

from klab.guest.workload import load_job, workload_names

LOCAL = ("run", "--machine", "local", "--seeds", "1")

pytestmark = pytest.mark.usefixtures("short_runs")


@pytest.mark.parametrize("name", workload_names())
def test_every_workload_does_its_work_and_has_a_mix(klab_json, name):
    job = load_job(name)
    [result] = klab_json(*LOCAL, "--workload", name)["results"]
    measured = result["samples"][0]["measurements"]
    assert list(measured) == (job.workload.tests or [name])
    assert all(min(test["windows"]["nanoseconds"]) > 0 for test in measured.values())
    assert ("tail_latency" in measured.get(name, {}).get("windows", {})) == bool(job.workload.tail_latency)
    assert (job.folder / "mix.json").is_file()


def test_a_command_runs_the_users_own_programs_on_copies(klab, tmp_path):
    (tmp_path / "input").write_text("mine\n")
    (tmp_path / "check it").write_text('#!/bin/bash\n[[ $(cat "$1") = *"Free Software"* ]]\n')
    (tmp_path / "check it").chmod(0o755)
    command = "gzip --version >version && './check it' version && rm input"
    result = klab(*LOCAL, "--command", command, "--carry", "input")
    assert result.exit_code == 0, result.stderr
    assert "the running system" in result.stdout
    assert (tmp_path / "input").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [("type echo | grep builtin", 0), ("absent-program | cat", 3), ("timeout 5 perl -e 1", 0)],
)
def test_a_command_means_what_it_means_in_a_shell(klab, command, status):
    assert klab(*LOCAL, "--command", command).exit_code == status


def test_a_load_cannot_reach_the_systems_own_servers(klab):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        result = klab(*LOCAL, "--command", f"busybox nc 127.0.0.1 {ours.getsockname()[1]}")
    assert result.exit_code == 3
    assert "refused" in result.stderr


def test_saved_results_are_compared_and_never_overwritten(klab):
    for name in "before.json", "after.json":
        assert klab(*LOCAL, "--seeds=2", "--workload=lebench", "--test=*poll", "--save", name).exit_code == 0
    saved = Path("before.json").read_text()
    assert "unpaired runs" in klab("compare", "before.json", "after.json", "--save", "both.json").stdout
    assert "unpaired runs" in klab("compare", "both.json").stdout
    assert klab("compare", "both.json", "--save", "both.json", "--bisect").exit_code == 128
    assert klab(*LOCAL, "--command", ":", "--save", "before.json").exit_code == 2
    assert Path("before.json").read_text() == saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--command", ":", "--sysctl", "vm.swappiness=1"], "would have to reboot or change"),
        (["--command", ":", "--sysctl", "/etc/passwd=1"], "is not a setting"),
        (["--command", ":", "--disk"], "does not take"),
        (["--command", "echo 'open"], "cannot be read"),
        (["--command", ":", "--carry", "absent"], "does not exist"),
        (["--workload", "lebench", "--test", "nap"], "no test named"),
        ([], "nothing to run"),
    ],
)
def test_bad_input(klab, arguments, message):
    result = klab(*LOCAL, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ("expect = ['^42$']", 0, "per run"),
        ("expect = ['^43$']", 3, "nothing matches"),
        ("expect = ['(']", 2, "not a regular expression"),
        ("unts = 3", 2, "unknown field `unts`"),
        ("[files]\n'/../escape' = ''", 2, "is not a workload"),
    ],
)
def test_the_users_own_file_as_windows_saves_it(klab, tmp_path, more, status, message):
    text = f'schema = 1\nname = "mine"\n[loads.validation]\nrun = """\necho $((6 * 7))\n"""\n{more}\n'
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = klab(*LOCAL, "--workload", "mine.toml")
    assert result.exit_code == status
    assert message in result.output


def test_a_latency_that_was_asked_for_and_not_printed_fails_the_run(klab, tmp_path):
    text = "schema = 1\nname = 'mine'\ntail_latency = 'p99 (.+)'\n[loads.validation]\nrun = 'echo p95 4'\n"
    (tmp_path / "mine.toml").write_text(text)
    result = klab(*LOCAL, "--workload", "mine.toml")
    assert result.exit_code == 3
    assert "nothing matches its `tail_latency`" in result.stderr


def test_a_workload_may_not_share_its_name_with_a_test(klab, tmp_path):
    (tmp_path / "mine.toml").write_text("schema = 1\nname = 'poll'\n[loads.validation]\nrun = ':'\n")
    result = klab(*LOCAL, "--workload", "mine.toml", "--workload", "lebench")
    assert result.exit_code == 2
    assert "named poll" in result.stderr
