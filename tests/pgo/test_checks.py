import pytest

from klab.analysis.compare import compare
from klab.guest.sample import Measurement, Sample
from klab.kernel.config import parse_config
from kpgo.validate import checks

KASLR = parse_config("CONFIG_RANDOMIZE_BASE=y", "config")
FRAME_WARN = parse_config("CONFIG_FRAME_WARN=1024", "config")


def sample(slide=0, log=(), vulnerabilities=("meltdown:Mitigation: PTI",)):
    return Sample(1, {}, vulnerabilities=list(vulnerabilities), kernel_log=list(log), kaslr_slide=slide)


def pairs_with(ratio):
    return tuple(
        [Measurement("request", 10, {"kernel_instructions": [1e5 * scale]}) for scale in scales]
        for scales in ([1, 1, 1], [0.999 * ratio, ratio, 1.001 * ratio])
    )


@pytest.mark.parametrize(
    ("trained", "untrained", "problem"),
    [
        (0.9, 1.0, None),
        (1.0, 0.9, "redis: "),
        (1.1, 0.9, "redis: +10.0%"),
        (0.9, 1.05, "nginx: +5.0%"),
    ],
)
def test_the_trained_workload_must_gain_and_none_may_lose(trained, untrained, problem):
    check = checks.is_faster(
        compare({"redis": pairs_with(trained), "nginx": pairs_with(untrained)}), {"redis"}
    )
    assert check.outcome == ("failed" if problem else "passed")
    assert problem is None or check.problems[0].startswith(problem)


def test_a_warning_is_new_only_if_its_words_are():
    baseline = sample(log=["<4>[    0.100000] TSC skew of 12 at ffffffff81000010"])
    same = sample(log=["<4>[    2.700000] TSC skew of 907 at ffffffff9a20be40", "<6>[    3.0] only news"])
    worse = sample(log=["<4>[    0.100000] WARNING: CPU: 0 PID: 1 at net/core/sock.c:12"])
    assert checks.no_new_log_warning([(baseline, same)]).outcome == "passed"
    assert checks.no_new_log_warning([(baseline, worse)]).problems == [
        "WARNING: CPU: 0 PID: 1 at net/core/sock.c:12"
    ]


def test_a_build_warning_is_new_only_if_its_place_or_number_is():
    old = "vmlinux.o: warning: objtool: start+0x10: unreachable instruction\n"
    moved = "vmlinux.o: warning: objtool: start.llvm.42+0x2f: unreachable instruction\n"
    mismatch = "WARNING: modpost: vmlinux: section mismatch in reference: f+0x4 (section: .text) -> g\n"
    assert checks.no_new_build_warning(old, moved).outcome == "passed"
    assert checks.no_new_build_warning(old, old + moved).outcome == "failed"
    assert checks.no_new_build_warning(old, mismatch).problems == [
        "vmlinux: section mismatch in reference: f -> g"
    ]


def test_a_grown_frame_is_noted_and_a_large_one_fails():
    warning = "ld.lld: warning: a.c:4:0: stack frame size (1048) exceeds limit (1024) in function 'grown'"
    assert checks.large_frames(FRAME_WARN, "", warning).problems == ["grown: 1048 bytes, limit 1024"]
    assert checks.large_frames(FRAME_WARN, warning, warning).outcome == "passed"
    assert checks.large_frames(FRAME_WARN, "", warning).outcome == "noted"
    assert checks.large_frames(FRAME_WARN, "", warning.replace("1048", "2056")).outcome == "failed"
    assert checks.large_frames(KASLR, "", "").outcome == "not-applicable"
    from_gcc = "a.c: In function \u2018grown.isra\u2019:\n"
    from_gcc += "a.c:9:1: warning: the frame size of 1048 bytes is larger than 1024 bytes"
    assert checks.large_frames(FRAME_WARN, "", from_gcc).problems == ["grown: 1048 bytes, limit 1024"]


def test_a_lost_mitigation_fails():
    exposed = sample(vulnerabilities=["meltdown:Vulnerable"])
    assert checks.same_mitigations([(sample(), sample())]).outcome == "passed"
    assert "meltdown:Vulnerable" in checks.same_mitigations([(sample(), exposed)]).problems


def test_a_kernel_that_never_moves_fails_kaslr():
    assert checks.kaslr_is_on(KASLR, [(sample(slide=2 << 20), sample(slide=4 << 20))]).outcome == "passed"
    assert checks.kaslr_is_on(KASLR, [(sample(slide=2 << 20), sample())]).outcome == "failed"


def test_a_warning_of_either_build_counts_and_none_counts_twice():
    old, new = "vmlinux.o: warning: objtool: f: odd\n", "bbr.o: warning: objtool: g: odd\n"
    assert checks.no_new_build_warning(old, f"{old}$ make bzImage\n{old}").outcome == "passed"
    assert checks.no_new_build_warning(old, f"{old}$ make bzImage\n{old}{new}").problems == ["g: odd"]
