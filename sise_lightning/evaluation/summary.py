"""The result of an evaluation: mean returns, their standard errors, and the problem's optimal value."""

from typing import Any

import numpy as np

from sise_lightning.envs.simulator import Task
from sise_lightning.evaluation.returns import Episodes, get_horizon
from sise_lightning.tabular import solve
from sise_lightning.utils.errors import InputError

PLANNING_SECONDS = 2.0
PLANNING_TOLERANCE = 2e-5  # so that both bounds usually print as the same four digits


def compute_optimum(task: Task, discount: float) -> dict[str, float] | None:
    """Bounds for the task's score, horizon and `observe_reward`; None without a model to plan on."""
    if task.model is None:
        return None
    try:
        bounds = solve(
            task.model.with_observed_reward() if task.observe_reward else task.model,
            horizon=get_horizon(task, discount),
            discount=discount if task.score == "discounted" else 1.0,
            seconds=PLANNING_SECONDS,
            tolerance=PLANNING_TOLERANCE,
        )
    except InputError:  # the model exceeds the planner's size limits
        return None
    return {"lower": bounds.lower, "upper": bounds.upper}


def _compute_standard_error(values: np.ndarray) -> float | None:
    # The shift makes the error of equal values exactly 0.
    return float((values - values[0]).std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None


def summarize_episodes(episodes: Episodes, task: Task, discount: float) -> dict[str, Any]:
    """What `evaluate` returns. `optimal` bounds the value named by `score`, over `horizon` steps."""
    return {
        "return": float(episodes.returns.mean()),
        "return_se": _compute_standard_error(episodes.returns),
        "discounted_return": float(episodes.discounted_returns.mean()),
        "discounted_return_se": _compute_standard_error(episodes.discounted_returns),
        "discount": discount,
        "episodes": len(episodes.returns),
        "mean_length": float(episodes.lengths.mean()),
        "cut_episodes": episodes.cut_count,
        "score": "discounted_return" if task.score == "discounted" else "return",
        "horizon": get_horizon(task, discount),
        "optimal": compute_optimum(task, discount),
    }
