"""A timed result is of one boot of its host, with one set of settings."""

import json
import os
from pathlib import Path

import pytest

from klab.machines.base import RunPlan
from klab.machines.hardware import Hardware
from klab.machines.host import Host
from klab.machines.host_state import read_host_state
from klab.machines.kexec import KexecHost
from klab.machines.kvm import Kvm
from klab.machines.occasion import occasion_for

BOOT_ID, SWAPPINESS = "/proc/sys/kernel/random/boot_id", "/proc/sys/vm/swappiness"

pytestmark = pytest.mark.usefixtures("short_runs")


@pytest.fixture
def changes(monkeypatch):
    """What the running system is to report in place of its real values."""
    changed = {}
    monkeypatch.setattr(Host, "host_state", lambda host: {**read_host_state(), **changed})
    return changed


@pytest.fixture
def arguments(tmp_path):
    return "run", "--machine=local", "--seeds=2", "--format=json", "--command", f"echo {tmp_path.name}"


def first_run_of(result):
    return json.loads(result.stdout)["results"][0]["samples"][0]["measurements"]["command"]["windows"]


@pytest.fixture
def interrupted(klab, monkeypatch, arguments, changes):
    """The figures of the one run that finished."""
    real_run, finished = RunPlan.run, []

    def stop_at_second(*run):
        if finished:
            raise KeyboardInterrupt
        finished.append(real_run(*run))
        return finished[0]

    with monkeypatch.context() as patch:
        patch.setattr(RunPlan, "run", stop_at_second)
        assert klab(*arguments).exit_code == 130
    return finished[0].sample().measurements["command"].windows


def test_an_interrupted_measurement_resumes_and_a_finished_one_is_taken_anew(klab, arguments, interrupted):
    assert first_run_of(klab(*arguments)) == interrupted
    assert first_run_of(klab(*arguments)) != interrupted


@pytest.mark.parametrize(
    ("path", "reason"),
    [(BOOT_ID, "booted again"), (SWAPPINESS, "swappiness changed"), ("/sys/module/new", "new changed")],
)
def test_nothing_is_resumed_across_a_change(klab, arguments, changes, interrupted, path, reason):
    changes[path] = "another"
    result = klab(*arguments)
    assert first_run_of(result) != interrupted
    assert reason in result.stderr


def test_a_change_between_two_runs_discards_them_even_if_it_is_undone(klab, arguments, changes, monkeypatch):
    real_run, tainted = RunPlan.run, []

    def run_and_change(*run):
        changes[SWAPPINESS] = "another"
        tainted.append(real_run(*run))
        return tainted[0]

    with monkeypatch.context() as patch:
        patch.setattr(RunPlan, "run", run_and_change)
        result = klab(*arguments)
    assert (result.exit_code, result.stdout) == (3, "")
    changes.clear()
    assert first_run_of(klab(*arguments)) != tainted[0].sample().measurements["command"].windows


def test_the_state_has_the_boot_and_the_settings_but_not_their_values(lab_cache):
    state = Kvm(lab_cache, Hardware(), 1).host_state()
    assert {BOOT_ID, SWAPPINESS, "/proc/version", "/proc/sys/net/core/somaxconn"} <= state.keys()
    assert Path(BOOT_ID).read_text().strip() not in str(state)


def test_a_real_change_is_seen():
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    pinned = read_host_state(["taskset", "--cpu-list", str(min(allowed)), "sh"])
    assert [path for path, value in read_host_state().items() if pinned[path] != value] == [
        "/proc/self/status"
    ]


def test_a_host_that_klab_reboots_is_never_resumed(lab_cache):
    host, names = KexecHost(lab_cache, 1, "unused"), set()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), occasion_for(host, {"test": "kexec"}) as occasion:
            names.add(occasion.name)
            raise KeyboardInterrupt
    assert len(names) == 2


def test_a_saved_result_of_two_kernels_opens_but_is_not_judged(klab, saved):
    path = Path(saved("mixed", {"poll": [100, 100]}, version="Linux version 6.1.1"))
    path.write_text(path.read_text().replace("6.1.1", "6.12.2", 1))
    assert "Linux 6.12.2, Linux 6.1.1" in klab("run", path).stdout
    for command in "compare", "history":
        result = klab(command, path, saved("other", {"poll": [100, 100]}))
        assert result.exit_code == 2
        assert "mixed holds runs of different kernels" in result.stderr
