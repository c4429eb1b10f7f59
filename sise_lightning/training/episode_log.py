"""Returns of the training episodes, summed across rollouts."""

from typing import Any

import numpy as np
from tensordict import TensorDictBase

EPISODE_KEYS = ("step_count", "is_valid", ("next", "reward"), ("next", "terminated"), ("next", "truncated"))


class EpisodeLog:
    def __init__(self, num_envs: int) -> None:
        self.running_returns = np.zeros(num_envs)
        self.episode_count = 0
        self.round_returns: list[float] = []
        self.last_mean_return: float | None = None

    def add_rollout(self, rollout: TensorDictBase, is_exploring: bool = True) -> None:
        """Counts the episodes that the environment ended during `rollout` [envs, time]."""
        step_counts, is_valid, rewards, terminated, truncated = (
            rollout[key][..., 0].cpu().numpy() for key in EPISODE_KEYS
        )
        # Column t + 1 holds the rewards up to step t, and column 0 those before the rollout.
        sums = np.concatenate([self.running_returns[:, None], rewards], 1).cumsum(1)
        start_times = np.arange(rewards.shape[1]) - step_counts
        earlier_sums = np.take_along_axis(sums, start_times.clip(0), 1) * (start_times >= 0)
        returns = sums[:, 1:] - earlier_sums
        self.running_returns = returns[:, -1]
        finished_returns = returns[(terminated | truncated) & is_valid].tolist()
        self.episode_count += len(finished_returns)
        if is_exploring:
            self.round_returns += finished_returns

    def finish_round(self) -> dict[str, float]:
        """The round's metrics. "train_return" is absent if no exploring episode ended in it."""
        metrics: dict[str, float] = {"episodes": self.episode_count}
        if self.round_returns:
            metrics["train_return"] = self.last_mean_return = float(np.mean(self.round_returns))
        self.round_returns = []
        return metrics

    def get_latest_return(self) -> float:
        """The latest "train_return" or, until an episode has ended, the mean of the running returns."""
        return float(self.running_returns.mean()) if self.last_mean_return is None else self.last_mean_return

    def state_dict(self) -> dict[str, Any]:
        return {
            "running": self.running_returns.tolist(),
            "finished": self.episode_count,
            "last_mean_return": self.last_mean_return,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.running_returns[:], self.episode_count = state["running"], state["finished"]
        self.last_mean_return = state.get("last_mean_return")
