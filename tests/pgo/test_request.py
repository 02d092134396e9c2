"""What a build decides before it compiles anything."""

import re
from pathlib import Path

import pytest

from klab.kernel.config import format_config
from klab.kernel.opening import open_kernel
from kpgo.cli.main import build
from kpgo.methods.trials import VIRTIO
from kpgo.pipeline.request import Request
from kpgo.profile.model import Origin, Profile, Training

DISTRIBUTION = Path(__file__).with_name("distribution.config")


@pytest.fixture
def request_of(kpgo):
    def parse(*arguments, trainings=()):
        profile = Profile(method="clang", origin=Origin(), trainings=list(trainings), functions=[])
        options = build.make_context("build", list(map(str, arguments))).params
        return Request.of(options, profile if trainings else None)

    return parse


def weights(trials):
    return {trial.name: trial.weight for trial in trials}


def test_a_config_with_the_drivers_trains_on_virtio_too(request_of):
    request = request_of("--workload=redis:4", "--workload=lebench", "--config", DISTRIBUTION)
    assert weights(request.training) == {"redis": 2, "redis+virtio": 2, "lebench": 1}
    assert request.training[1].emulator.hardware == VIRTIO
    assert list(weights(request.validation)) == ["redis", "redis+virtio", "lebench", "nginx"]
    assert {"redis", "redis+virtio", "poll"} < request.must_gain
    for other in [], ["--no-virtio", "--config", DISTRIBUTION]:
        assert weights(request_of("--workload=redis", *other).training) == {"redis": 1}


def test_a_users_own_load_runs_on_the_host_only_when_asked(request_of, bbr_workload):
    options = ["--workload", bbr_workload, "--config", DISTRIBUTION]
    assert list(weights(request_of(*options).training)) == ["bbr"]
    assert list(weights(request_of(*options, "--virtio").training)) == ["bbr", "bbr+virtio"]


def test_a_stored_profile_must_gain_only_where_it_was_trained(request_of):
    loopback, devices = (Training("redis", "", machine) for machine in ("QEMU", VIRTIO.describe()))
    assert request_of("--config", DISTRIBUTION, trainings=[loopback]).must_gain == {"redis"}
    both = request_of("--config", DISTRIBUTION, trainings=[loopback, devices])
    assert both.must_gain == {"redis", "redis+virtio"}


@pytest.mark.slow
def test_debians_config_is_taken_as_it_is_and_its_cost_is_told(kpgo, debian_kernel, kbuild, monkeypatch):
    monkeypatch.setenv("KLAB_CACHE", str(kbuild.cache.root))
    config = open_kernel(debian_kernel, kbuild.cache).folder / "config"
    result = kpgo("build", "--workload=redis", "--config", config, "--stock", debian_kernel, "--dry-run")
    assert result.exit_code == 0, result.stderr
    assert "CONFIG_CC_IS_GCC: y -> n (changed by the compiler)" in result.stderr
    assert re.search(r"expect about [\d.]+ \w+ on \d+ cores?, and [\d.]+ GB of disk", result.stderr)
    assert "Building" not in result.stderr
    assert not Path("kpgo-out").exists()


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ({"MODULE_SIG": "n"}, "", "has no CONFIG_MODULE_SIG"),
        ({"MODULE_SIG": "y"}, "-----BEGIN PRIVATE KEY-----", "holds no certificate"),
    ],
)
def test_a_signing_key_that_cannot_serve_is_refused(kpgo, options, text, message):
    Path("config").write_text(format_config(options))
    Path("key.pem").write_text(text)
    result = kpgo("build", "--workload=redis", "--config=config", "--signing-key=key.pem")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("command", [["package", "--format=deb"], ["export"]])
def test_only_a_builds_output_is_shipped(kpgo, command):
    result = kpgo(*command, ".")
    assert result.exit_code == 2
    assert "is not the output of `kpgo build`" in result.stderr
