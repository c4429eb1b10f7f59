import numpy as np
import pytest
from scipy import stats

from sise_lightning.analysis.statistics import compute_center_and_band, iqm, iqm_interval


@pytest.mark.parametrize("count", [1, 3, 4, 5, 10, 25])
def test_iqm_is_the_trimmed_mean(count):
    scores = np.random.default_rng(count).normal(size=count)
    assert iqm(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_interval_agrees_with_scipys_bootstrap():
    tasks = np.random.default_rng(0).normal([[0], [1]], size=(2, 20))

    def compute_pooled_iqm(first, second, axis):
        return stats.trim_mean(np.concatenate([first, second], axis), 0.25, axis)

    expected = stats.bootstrap(
        tuple(tasks), compute_pooled_iqm, method="percentile", random_state=0
    ).confidence_interval
    assert iqm_interval(tasks)[1:] == pytest.approx(tuple(expected), abs=0.04)


def test_bootstrap_is_stratified_and_needs_two_runs():
    assert iqm_interval([[0] * 4, [1] * 4]) == (0.5, 0.5, 0.5)
    assert np.isnan(iqm_interval([[3]])[1:]).all()


def test_median_and_mean_bands():
    scores = np.array([1.0, 2, 3, 4, 10])
    assert compute_center_and_band(scores, "median") == (3, 2, 4)
    assert compute_center_and_band(scores, "mean") == pytest.approx((4, 4 - 12.5**0.5, 4 + 12.5**0.5))
