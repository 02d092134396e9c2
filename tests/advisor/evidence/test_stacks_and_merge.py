import pytest

from kadvise.evidence.merge import merge_systems, merge_workloads
from kadvise.evidence.model import Activity, Recording, Samples, Syscall, System
from kadvise.evidence.profiles import read_profile
from kadvise.evidence.stacks import KEPT_STACKS, StackCollector
from kadvise.evidence.stored import is_recording, named_workload, read_recording, write_recording
from klab.errors import InputError

TABLE = Activity("strace-c", syscalls={"read": Syscall(100)})
STAT = Activity("perf-stat", cpu_seconds=2.0, user_seconds=1.5, system_seconds=0.5, page_faults=10)
RECORDED = Activity("recording", syscalls={"read": Syscall(30)}, cpu_seconds=1.0)


def test_many_stacks_keep_their_shares_in_bounded_space():
    collector = StackCollector()
    for number in range(250_000):
        collector.add(f"entry;{'rare' if number % 10 == 0 else 'usual'};leaf_{number}", 1)
    collector.add("entry;hot", 250_000)
    samples, notes = collector.finish()
    assert len(samples.stacks) < 1.1 * KEPT_STACKS
    assert samples.total == pytest.approx(500_000)
    assert samples.share(["hot"]) == pytest.approx(0.5)
    assert samples.share(["rare"]) == pytest.approx(0.05, abs=0.005)
    assert "resampled" in notes[0]


def test_recursion_and_overlapping_patterns_count_once():
    assert Samples(10, {"a;b;a;b": 4, "c": 1}).share(["a", "b", "?"]) == 0.5


def test_table_and_times_give_a_rate():
    merged = merge_workloads([TABLE, STAT])
    assert merged.per_cpu_second(merged.total_calls) == 50
    assert merged.per_cpu_second(merged.page_faults) == 5
    assert "same amount of work" in merged.notes[0]


def test_a_true_rate_is_not_spoilt_by_other_profiles():
    merged = merge_workloads([RECORDED, TABLE, STAT, RECORDED])
    assert merged.per_cpu_second(merged.total_calls) == 30


def test_samples_in_different_units_count_equally():
    parts = [Samples(1e9, {"a": 5e8}), Samples(10, {"b": 1})]
    merged = merge_workloads([Activity("folded", samples=part) for part in parts]).samples
    assert (merged.share(["a"]), merged.share(["b"])) == (0.25, 0.05)


def test_kernel_only_samples_are_scaled_by_system_time():
    merged = merge_workloads([STAT, Activity("perf-report", samples=Samples(10, {"a": 4, "b": 6}))])
    assert merged.samples.share(["a"]) == pytest.approx(0.1)


def test_later_system_evidence_wins():
    first = System(cmdline="quiet", sysctls={"a": "1", "b": "1"})
    assert merge_systems([first, System(sysctls={"b": "2"})]) == System(
        cmdline="quiet", sysctls={"a": "1", "b": "2"}
    )
    assert first.sysctls["b"] == "1"


def test_recording_survives_a_file(tmp_path):
    path = tmp_path / "recording.json"
    recording = Recording(Activity("recording", samples=Samples(2, {"a;b": 1})), System(cmdline="nopti"))
    write_recording(recording, path)
    assert is_recording(path)
    assert read_recording(path) == recording
    assert read_profile(path) == recording.workload


def test_version_1_opens_and_unknown_fields_are_ignored(tmp_path):
    path = tmp_path / "recording.json"
    path.write_text(
        '{"kadvise_recording": 1, "workload": {"format": "recording", "page_faults": 3, "new": 1}}'
    )
    assert read_recording(path).workload.page_faults == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"kadvise_recording": 2}', "version 2"),
        ('{"kadvise_recording": 1, "workload": {"format": "rec', "damaged"),
        ('{"kadvise_recording": 1, "workload": {"format": "x", "cpu_seconds": -1}}', "cpu_seconds"),
        ('{"kadvise_recording": 1, "x": ' + "[" * 100_000, "damaged"),
    ],
    ids=["newer", "cut short", "negative", "nested"],
)
def test_bad_recordings_are_refused(tmp_path, text, cause):
    path = tmp_path / "recording.json"
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_recording(path)


def test_named_workloads_differ_as_their_programs_do():
    redis, nginx, compile_ = map(named_workload, ["Redis", "nginx", "compile"])
    assert redis.calls(["write"]) / redis.units == pytest.approx(1, abs=0.02)
    assert nginx.calls(["sendfile"]) / nginx.units == pytest.approx(1, abs=0.02)
    assert compile_.per_cpu_second(compile_.page_faults) > 10 * redis.per_cpu_second(redis.page_faults)
    with pytest.raises(InputError, match="no workload named"):
        named_workload("../redis")
