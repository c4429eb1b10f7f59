"""Scores the greedy agent on validation episodes, and keeps the best one."""

import math
from typing import Any

import numpy as np
from tensordict import TensorDictBase
from torch import Tensor

from sise_lightning.config.constants import CONSTANTS


def compute_episode_returns(rollout: TensorDictBase, discount: float, latest_start: int) -> np.ndarray:
    """The return of each episode of `rollout` [envs, time] that starts at or before step `latest_start`.

    Every env must start an episode at step 0. A limit on the start keeps short episodes from being favored.
    """
    ages, rewards, is_valid = (
        rollout[key][..., 0].cpu().numpy().ravel() for key in ("step_count", ("next", "reward"), "is_valid")
    )
    starts = np.flatnonzero(ages == 0)
    returns = np.add.reduceat(rewards.astype(float) * discount**ages, starts)
    return returns[is_valid[starts] & (starts % rollout.shape[1] <= latest_start)]


class AgentSelector:
    """Keeps the latest agent that no earlier one beats significantly.

    Later agents are usually better and a few episodes are noisy, so the highest mean is often chance.
    """

    def __init__(self) -> None:
        self.scores: list[list[float]] = []  # the mean and the standard error of each candidate
        self.best_weights: dict[str, Tensor] | None = None

    def add_candidate(self, returns: np.ndarray, weights: dict[str, Tensor]) -> None:
        mean = float(returns.mean())
        error = float(returns.std(ddof=1)) / len(returns) ** 0.5 if len(returns) > 1 else 0.0
        if all(
            earlier_mean - mean <= CONSTANTS.z_threshold * math.hypot(earlier_error, error)
            for earlier_mean, earlier_error in self.scores
        ):
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        self.scores.append([mean, error])

    def state_dict(self) -> dict[str, Any]:
        return {"scores": list(self.scores), "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scores, self.best_weights = list(state["scores"]), state["best_weights"]
