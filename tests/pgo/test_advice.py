from dataclasses import replace

import msgspec
import pytest

from klab.guest.workload import load_job
from klab.kernel.config import read_config
from klab.kernel.configure import SERVER_CONFIG, configure
from klab.machines.emulator import Emulator
from kpgo.methods.trials import Trial
from kpgo.pipeline.advice import advise


@pytest.fixture(scope="module")
def server(kbuild):
    return configure(kbuild, read_config(SERVER_CONFIG), "tinyconfig").path


def test_no_defence_or_feature_goes_by_default(kbuild, server):
    assert advise(kbuild, server, [Trial(load_job("redis"), Emulator(kbuild.cache))], []).config == server


def test_what_is_allowed_goes_unless_a_workload_names_it(kbuild, server):
    redis = load_job("redis")
    job = replace(redis, workload=msgspec.structs.replace(redis.workload, options=["MEMCG"]))
    advised = advise(kbuild, server, [Trial(job, Emulator(kbuild.cache))], ["memcg", "hardened-usercopy"])
    before, after = (read_config(path).values for path in (server, advised.config))
    assert {symbol for symbol in before | after if before.get(symbol, "n") != after.get(symbol, "n")} == {
        "HARDENED_USERCOPY"
    }
    assert [step.finding.rule.id for step in advised.fix.steps_of("config")] == ["hardened-usercopy"]


@pytest.mark.parametrize(
    ("options", "message"), [(["--allow=hardening"], "needs --advise"), (["--advise", "--allow=all"], "all")]
)
def test_a_wrong_allow_is_refused_before_any_work(kpgo, tmp_path, options, message):
    result = kpgo("build", "--workload=redis", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "cache").exists()


def test_a_folder_of_advice_that_the_user_made_is_not_replaced(kpgo, tmp_path):
    (tmp_path / "kpgo-out/advice").mkdir(parents=True)
    (tmp_path / "kpgo-out/advice/kadvise.config").write_text("mine")
    result = kpgo("build", "--workload=redis", "--advise")
    assert result.exit_code == 2
    assert "was not written by `kpgo build`" in result.stderr
