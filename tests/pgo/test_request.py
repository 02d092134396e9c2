"""What a build decides before it compiles anything."""

import re
from pathlib import Path

import pytest

from klab.core.cache import Cache
from klab.kernel.config import format_config
from klab.kernel.opening import open_kernel
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from kpgo.methods.trials import VIRTIO
from kpgo.pipeline.request import BuildRequest
from kpgo.pipeline.target import Target
from kpgo.pipeline.workloads import Workloads
from kpgo.profile.model import Training

DISTRIBUTION = Path(__file__).with_name("distribution.config")


@pytest.fixture
def workloads_of(tmp_path):
    def choose(*workloads, config=DISTRIBUTION, virtio=None, trainings=()):
        request = BuildRequest(
            workloads=list(map(str, workloads)), config=config, untrained=["redis", "nginx"]
        )
        return Workloads.of(request, trainings, Emulator(Cache(tmp_path)), Target.of(request).virtio(virtio))

    return choose


def weights(trials):
    return {trial.name: trial.weight for trial in trials}


def test_a_config_with_the_drivers_trains_on_virtio_too(workloads_of):
    chosen = workloads_of("redis:4", "lebench")
    assert weights(chosen.training) == {"redis": 2, "redis+virtio": 2, "lebench": 1}
    assert chosen.training[1].machine.hardware == VIRTIO
    assert list(weights(chosen.validation)) == ["redis", "redis+virtio", "lebench", "nginx"]
    assert {"redis", "redis+virtio", "poll"} < chosen.must_gain
    for other in {"config": None}, {"virtio": False}:
        assert weights(workloads_of("redis", **other).training) == {"redis": 1}


def test_a_users_own_load_runs_on_the_host_only_when_asked(workloads_of, bbr_workload):
    assert list(weights(workloads_of(bbr_workload).training)) == ["bbr"]
    assert list(weights(workloads_of(bbr_workload, virtio=True).training)) == ["bbr", "bbr+virtio"]


def test_a_stored_profile_must_gain_only_where_it_was_trained(workloads_of):
    loopback, devices = (Training("redis", "", "", hardware=hardware) for hardware in (Hardware(), VIRTIO))
    assert workloads_of(trainings=[loopback]).must_gain == {"redis"}
    assert workloads_of(trainings=[loopback, devices]).must_gain == {"redis", "redis+virtio"}


@pytest.mark.slow
def test_debians_config_is_taken_as_it_is_and_its_cost_is_told(kpgo, debian_kernel, kbuild, monkeypatch):
    monkeypatch.setenv("KLAB_CACHE", str(kbuild.cache.root))
    config = open_kernel(debian_kernel, kbuild.cache).folder / "config"
    result = kpgo("build", "--workload=redis", "--config", config, "--stock", debian_kernel, "--dry-run")
    assert result.exit_code == 0, result.stderr
    assert "CC_IS_GCC=n" in result.stderr.partition("Options, changed by the compiler")[2]
    assert re.search(r"expect about [\d.]+ \w+ on \d+ cores?, and [\d.]+ GB of disk", result.stdout)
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
