import math

import numpy as np
import pytest

from klab.analysis.search import find_rises


def search(ratios, broken=(), within=0.1):
    noise, probed = np.random.default_rng(0), []

    def cost(steps):
        return list(math.prod(ratios[:steps]) * noise.lognormal(sigma=0.001, size=5))

    def probe(steps):
        probed.append(steps)
        return None if steps in broken else cost(steps)

    rises, rest = find_rises(len(ratios), cost(0), cost(len(ratios)), probe, within, paired=True)
    return [(rise.start, rise.end) for rise in rises], rest, probed


@pytest.mark.parametrize("place", range(31))
def test_one_cause_among_31_takes_five_probes(place):
    rises, rest, probed = search([1.5 if step == place else 1 for step in range(31)])
    assert rises == [(place, place + 1)]
    assert abs(rest) < 0.01
    assert len(probed) <= 5


def test_causes_are_removed_until_the_rest_is_within_the_margin():
    ratios = [1.0] * 32
    ratios[3], ratios[20], ratios[21], ratios[30] = 1.3, 2.0, 1.2, 1.04
    rises, rest, probed = search(ratios)
    assert sorted(rises) == [(3, 4), (20, 21), (21, 22)]
    assert rest == pytest.approx(0.04, abs=0.005)
    assert len(set(probed)) == len(probed)


def test_kernels_that_fail_widen_the_answer():
    assert search([1, 1, 1, 1.5, 1, 1], broken={3, 4})[0] == [(2, 5)]


def test_a_rise_that_no_step_shows_is_not_pinned_on_one():
    rises, rest, _ = search([1.003] * 64)
    assert not rises
    assert rest == pytest.approx(0.21, abs=0.01)
