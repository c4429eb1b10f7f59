"""Summaries of scores over seeds."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sise_lightning.utils.errors import create_name_error

Summary = Literal["iqm", "mean", "median"]
BANDS = {
    "iqm": "interquartile mean and 95% interval",
    "mean": "mean and standard deviation",
    "median": "median and quartiles",
}
BOOTSTRAP_SAMPLE_COUNT = 2000


def iqm(scores: ArrayLike) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(scores, axis=-1)
    trim_count = ordered.shape[-1] // 4
    return ordered[..., trim_count : ordered.shape[-1] - trim_count].mean(-1)


def iqm_interval(tasks: Sequence[ArrayLike], seed: int = 0) -> tuple[float, float, float]:
    """The IQM of all tasks' scores, then its 95% bootstrap interval. Runs are resampled within each task.

    With one run of each task there is nothing to resample, and the interval is NaN.
    """
    rng, strata = np.random.default_rng(seed), [np.asarray(scores, dtype=float) for scores in tasks]
    resampled = iqm(
        np.hstack([rng.choice(scores, (BOOTSTRAP_SAMPLE_COUNT, len(scores))) for scores in strata])
    )
    low, high = np.quantile(resampled, [0.025, 0.975]) if max(map(len, strata)) > 1 else (np.nan, np.nan)
    return float(iqm(np.hstack(strata))), float(low), float(high)


def compute_center_and_band(scores: np.ndarray, summary: Summary) -> tuple[float, float, float]:
    """One of `BANDS` for the scores of one task: the center, then the lower and the upper limit."""
    if summary == "iqm":
        return iqm_interval([scores])
    if summary == "mean":
        mean, deviation = scores.mean(), scores.std(ddof=1) if len(scores) > 1 else np.nan
        return mean, mean - deviation, mean + deviation
    if summary == "median":
        return tuple(np.quantile(scores, [0.5, 0.25, 0.75]))
    raise create_name_error("summary", summary, BANDS)
