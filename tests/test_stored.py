"""Files that release 0.5.1 wrote open whole. Long lists in them were cut, and the kpgo ones are of a toy."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import kadvise.cli
import klab.cli.main
from kadvise.evidence.stored import read_recording
from klab.analysis.results import read_results
from klab.core.cache import Cache
from klab.kernel.built import Kernel
from klab.kernel.config import format_config, parse_config
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from kpgo.layout.tracing import tracing_like
from kpgo.methods.function_lists import notes_of
from kpgo.profile.model import ProfileRecord
from kpgo.profile.stored import read_profile
from kpgo.report.model import BuildReport

STORED = Path(__file__).with_name("stored") / "0.5.1"


def lost(stored, opened, path=""):
    """The paths of the stored values that did not come back."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [
            found for key, value in stored.items() for found in lost(value, opened.get(key), f"{path}/{key}")
        ]
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return [found for pair in zip(stored, opened, strict=True) for found in lost(*pair, path)]
    return [] if stored == opened else [path]


def decoded(kind):
    return lambda path: msgspec.json.decode(path.read_bytes(), type=kind)


@pytest.mark.parametrize(
    ("name", "read", "differing"),
    [
        ("kernel.kpgo", read_profile, ["/kpgo_profile"]),
        ("merged.kpgo", read_profile, ["/kpgo_profile"]),
        ("profile.json", decoded(ProfileRecord), []),
        ("report.json", decoded(BuildReport), []),
        ("functions.json", lambda path: {"notes": notes_of(Kernel(path.parent))}, ["/kpgo_functions"]),
        ("recording.json", read_recording, ["/kadvise_recording"]),
        ("results.json", read_results, ["/klab_results", "/method"]),
    ],
)
def test_only_the_mark_of_the_format_differs(name, read, differing):
    data = (STORED / name).read_bytes()
    stored = json.loads(gzip.decompress(data) if name.endswith(".kpgo") else data)
    assert lost(stored, json.loads(msgspec.json.encode(read(STORED / name)))) == differing


def test_the_machines_of_a_version_1_profile_become_fields_and_can_be_traced_again(tmp_path):
    trainings = read_profile(STORED / "merged.kpgo").trainings
    machines = [Hardware(vcpus=2), Hardware(disk=True, net=True)]
    assert [training.hardware for training in trainings] == machines
    config = parse_config(format_config({s: "y" for m in machines for s in m.options()}), "config")
    trials = tracing_like(trainings, [], Emulator(Cache(tmp_path)), config).trials
    assert [(trial.name, trial.weight) for trial in trials] == [("redis", 0.75), ("nginx+virtio", 0.25)]


@pytest.mark.parametrize(
    ("command", "arguments", "expected"),
    [
        (kadvise.cli.main, ["check", "recording.json", "--format=json"], '"memcg"'),
        (klab.cli.main.main, ["run", "results.json"], "getpid"),
    ],
)
def test_the_commands_read_them(command, arguments, expected, monkeypatch):
    monkeypatch.chdir(STORED)
    result = CliRunner().invoke(command, arguments)
    assert (result.exit_code, expected in result.stdout) == (0, True)
