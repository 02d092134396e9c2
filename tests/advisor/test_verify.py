import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from kadvise import Advisor
from kadvise.advice.verify import Experiment, _plan
from kadvise.cli import main
from klab.machines.host import Host


@pytest.mark.kernel
def test_verify_measures_what_the_emulator_can_show_and_says_what_it_cannot(debian_kernel, lab_cache):
    rules = [f"--rule={rule}" for rule in ("kpti", "mds", "srso", "slab-freelist-random")]
    arguments = ["verify", str(debian_kernel), "--workload=lebench", "--test=getpid", "--seeds=2", *rules]

    def verify(*more):
        env = {"KLAB_CACHE": str(lab_cache.root)}
        return CliRunner().invoke(main, [*arguments, *more], env=env, catch_exceptions=False).stdout

    trials = {trial["rules"][0]: trial for trial in json.loads(verify("--format=json"))["trials"]}
    assert trials["kpti"]["change"] == "pti=off"
    assert trials["kpti"]["metrics"]["modelled_cycles"]["change"] < -0.5
    assert trials["mds"]["skipped"] == "not measurable here: the emulator lacks VERW clearing"
    assert trials["srso"]["skipped"].startswith("not measurable here")
    assert trials["slab-freelist-random"]["skipped"] == "needs a rebuild"
    assert "counted in the emulator" in verify()


@pytest.mark.parametrize(("named", "tried"), [(False, {"psi"}), (True, {"psi", "kpti"})])
def test_a_real_host_loses_a_defence_only_for_a_named_rule(advisor, config, lab_cache, named, tried):
    report = advisor.check(config("PSI MITIGATION_PAGE_TABLE_ISOLATION"))
    bench = SimpleNamespace(machine=Host(lab_cache, 1))
    trials = _plan([report.finding("kpti"), report.finding("psi")], bench, rebuild=False, named=named)
    assert {trial.findings[0].rule.id for trial in trials if not trial.skipped} == tried


def test_a_partial_remedy_is_predicted_at_its_own_figure(config):
    report = Advisor(workload="redis").check(config("MEMCG"))
    whole = report.finding("memcg")
    predicted = Experiment([whole], whole.remedies[0]).predicted_percent
    assert predicted == report.finding("memcg-kmem").estimate.percent < whole.estimate.percent
