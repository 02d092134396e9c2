import numpy as np
import pytest
from scipy import stats

from klab.analysis.compare import Verdict, compare, difference, overall
from klab.guest.sample import Measurement, k_best
from klab.machines.measure import balanced_orders

BOOTS = np.array([1000.0, 1100, 950, 1020, 990])
JITTER = np.array([1.001, 0.999, 1.0, 1.002, 0.998])


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (BOOTS * JITTER * 0.9, Verdict.FASTER),
        (BOOTS * JITTER * 1.05, Verdict.SLOWER),
        (BOOTS * JITTER, Verdict.EQUIVALENT),
        (BOOTS[::-1], Verdict.INCONCLUSIVE),
    ],
)
def test_verdicts(after, verdict):
    assert difference(BOOTS, after).verdict == verdict


def test_the_interval_is_a_paired_t_interval_widened_for_several_metrics():
    after = BOOTS * JITTER * 0.9
    expected = stats.ttest_rel(np.log(after), np.log(BOOTS)).confidence_interval(1 - 0.05 / 8)
    found = difference(BOOTS, after, intervals=8)
    assert (found.low, found.high) == pytest.approx(np.expm1(expected))


@pytest.mark.parametrize("paired", [True, False])
def test_noise_alone_raises_an_alarm_in_at_most_one_comparison_of_twenty(paired):
    noise = np.random.default_rng(1).lognormal(sigma=0.03, size=(2000, 4, 2, 5))
    alarms = sum(
        any(difference(*sides, 4, paired).verdict in (Verdict.FASTER, Verdict.SLOWER) for sides in metrics)
        for metrics in noise
    )
    assert alarms > 0
    assert stats.binomtest(alarms, len(noise), 0.05, alternative="greater").pvalue > 0.05


def boots(scale, **more):
    return [
        Measurement("request", 10, {"kernel_instructions": [1e5 * scale * jitter], **more})
        for jitter in JITTER
    ]


def test_one_slower_workload_outweighs_any_gain():
    comparisons = compare({"gains": (boots(1), boots(0.5)), "loses": (boots(1), boots(1.02))})
    assert overall(comparisons) == Verdict.SLOWER


def test_cycles_decide_where_instructions_disagree():
    [comparison] = compare({"": (boots(1), boots(0.9, page_table_switches=[100]))}).values()
    assert comparison.metrics["kernel_instructions"].verdict == Verdict.FASTER
    assert comparison.headline.after == pytest.approx((9e4 * 0.25 + 100 * 191) / 10, rel=1e-3)
    assert comparison.headline.verdict == Verdict.SLOWER


@pytest.mark.parametrize(
    ("values", "best"),
    [([50, 104, 100, 108, 112, 116, 900], 100), ([1, 2, 4, 8, 16, 32], None), ([7, 7, 7, 7], None)],
)
def test_k_best_passes_over_outliers(values, best):
    assert k_best(values) == best


def test_each_kernel_goes_first_equally_often():
    orders = balanced_orders(2, 10)
    assert sorted(orders) == [[0, 1]] * 5 + [[1, 0]] * 5
    assert orders not in ([[0, 1], [1, 0]] * 5, [[1, 0], [0, 1]] * 5)
