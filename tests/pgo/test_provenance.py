"""A profile is of the kernel that it names, and tells nothing private of the machine that it came from."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from kpgo.methods import importing
from kpgo.methods.binary import ProfiledKernel
from kpgo.profile.formats.perf_script import PerfSamples
from kpgo.profile.model import Origin, Training
from kpgo.profile.stored import read_profile

FROZEN = Path(__file__).with_name("profile-version-1.json")


@pytest.fixture
def vmlinux(kpgo, monkeypatch):
    kernel = SimpleNamespace(vmlinux="vmlinux", method=lambda: "autofdo", origin=Origin, modules=list)
    kernel.with_own_probes = lambda profile: profile
    monkeypatch.setattr(ProfiledKernel, "open", lambda path: kernel)
    Path("vmlinux").touch()
    return "vmlinux"


def test_samples_that_any_kernel_would_fit_need_the_users_word(kpgo, vmlinux, monkeypatch):
    monkeypatch.setattr(importing.perf_script, "read_script", lambda lines, path: PerfSamples(slide=0))
    monkeypatch.setattr(importing.samples, "from_trace", lambda *arguments: b"")
    monkeypatch.setattr(importing, "sample_profile", lambda *arguments: read_profile(FROZEN))
    Path("script").write_text(" ffffffff81000010\n")
    refused = kpgo("import", "script", "--kernel", vmlinux, "-o", "p")
    assert (refused.exit_code, Path("p").exists()) == (2, False)
    assert "neither a build id nor branch stacks" in refused.stderr
    assert kpgo("import", "script", "--kernel", vmlinux, "--same-kernel", "-o", "p").exit_code == 0


def test_a_profile_from_a_real_machine_holds_no_command_or_host(kpgo, vmlinux, monkeypatch):
    def train_on(host, kernel, command, name, folder):
        return replace(read_profile(FROZEN), trainings=[Training(name, command, host.describe())])

    monkeypatch.setattr("kpgo.cli.training.train_on", train_on)
    private = ["--host", "root@payroll.invalid", "--command", "bench --password=hunter2"]
    assert kpgo("train", "--kernel", vmlinux, *private, "-o", "p").exit_code == 0
    text = gzip.decompress(Path("p").read_bytes())
    assert [word for word in (b"payroll", b"hunter2", b"production") if word in text] == [b"production"]
