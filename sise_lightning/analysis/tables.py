"""A run's curves and measurements as DataFrames. docs/theory.md explains the columns."""

from typing import Any

import pandas as pd

from sise_lightning.analysis.measurements import RunLike, measure
from sise_lightning.runs.run import as_run
from sise_lightning.utils.errors import InputError, create_name_error

SCORES = ("return", "discounted_return")
Measured = RunLike | dict[str, Any]  # a run, or what `measure` returned


def learning_curve(run: RunLike, score: str | None = None) -> pd.DataFrame:
    """The deployed policy's `score`, by default the task's own, against steps, episodes and seconds.

    The saved agent's point is the closing evaluation, which has more episodes than the others.
    """
    run = as_run(run)
    score = score or run.summary.get("score", "return")
    if score not in SCORES:
        raise create_name_error("score", score, SCORES)
    curve = run.metrics.reindex(columns=["steps", "episodes", "seconds", f"deployed_{score}"])
    curve = curve.rename(columns={f"deployed_{score}": "score"})
    if score in run.summary:  # it scores the saved agent, which may be older than the last row
        is_earlier = curve["steps"] <= run.summary.get("agent_steps", run.summary["steps"])
        curve.loc[curve.index[is_earlier][-1:], "score"] = run.summary[score]
    return curve.dropna(subset="score").reset_index(drop=True)


def losses(run: RunLike) -> pd.DataFrame:
    """Every loss that the run's method logs, by steps."""
    return as_run(run).metrics.set_index("steps").filter(regex="_loss$")


def _get_table(run: Measured, name: str) -> pd.DataFrame:
    measurements = run if isinstance(run, dict) else measure(run)
    if name not in measurements:
        raise InputError(" ".join(measurements["notes"]) or f"The table '{name}' needs a finite POMDP.")
    return pd.DataFrame(measurements[name])


def prediction(run: Measured) -> pd.DataFrame:
    """The share of held-out variance in the reward and the next observation that each predictor explains."""
    return _get_table(run, "prediction").set_index("predictor").astype(float)


def densities(run: Measured) -> pd.DataFrame:
    """Predicted and observed probabilities of each outcome, for each third of the held-out steps."""
    return _get_table(run, "densities")


def retention(run: Measured) -> pd.DataFrame:
    """By lag, the share of an earlier observation recovered from the state, and from the current one."""
    table = _get_table(run, "retention").reindex(columns=["lag", "state", "observation"])
    return table.set_index("lag").astype(float)


def belief(run: Measured) -> pd.DataFrame:
    """The exact belief in one hidden state, and its read-out from the learned state."""
    return _get_table(run, "belief")


def errors(run: Measured) -> pd.DataFrame:
    """ε and δ of AIS Def. 2: the largest over sampled histories, and the mean."""
    return _get_table(run, "errors").set_index("state")


def bounds(run: Measured) -> pd.DataFrame:
    """The bounds of AIS Theorems 3 and 5, beside the error that the approximate dynamic program made."""
    return _get_table(run, "bounds").set_index(["theorem", "state"]).sort_index(level=0, sort_remaining=False)
