"""The interface of a schedule, which decides what each cycle of a `SISEModule` collects and updates."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sise_lightning.config.schema import Config
from sise_lightning.data.collector import RolloutCollector
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.losses.base import Metrics
from sise_lightning.training.episode_log import EpisodeLog
from sise_lightning.training.ranks import Ranks
from sise_lightning.utils.errors import InputError

if TYPE_CHECKING:
    from sise_lightning.training.sise_module import SISEModule

TIMER_NAMES = ("collect_seconds", "fit_seconds", "control_seconds")


def check_finite_weights(weights: Iterable[Tensor], step_count: int) -> None:
    if not torch.cat([weight.detach().flatten() for weight in weights]).isfinite().all():
        raise InputError(
            f"The agent's weights were no longer finite after {step_count:,} steps. "
            "Lower the learning rates, or use --trainer.precision 32-true."
        )


class Schedule(ABC):
    """Groups cycles into rounds. Time is counted in batched steps: one step of every env of every rank."""

    collector: RolloutCollector
    max_round_length: int  # in cycles

    def __init__(self, config: Config, module: SISEModule, env: BatchedEnv, ranks: Ranks) -> None:
        self.config, self.module, self.env, self.ranks = config, module, env, ranks
        self.num_envs = env.num_envs * ranks.size
        self.time, self.is_round_finished = 0, False
        self.episode_log = EpisodeLog(self.num_envs)
        self.round_seconds = dict.fromkeys(TIMER_NAMES, 0.0)

    @property
    def step_count(self) -> int:
        return self.time * self.num_envs

    @property
    def best_weights(self) -> dict[str, Tensor] | None:
        """The agent to save, where that is not the latest one."""
        return None

    @contextmanager
    def measure_time(self, timer_name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.round_seconds[timer_name] += time.perf_counter() - start_time

    def finish_round(self) -> Metrics:
        seconds, self.round_seconds = self.round_seconds, dict.fromkeys(TIMER_NAMES, 0.0)
        return self.episode_log.finish_round() | seconds

    def get_rank_state(self) -> dict[str, Any]:
        """The part of the state that differs between ranks."""
        return {"collector": self.collector.state_dict()}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        self.collector.load_state_dict(state["collector"])

    @property
    @abstractmethod
    def is_finished(self) -> bool: ...

    @abstractmethod
    def run_cycle(self) -> Metrics:
        """Collects and updates once, and sets `is_round_finished`. Returns the metrics of a validation."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """A copy of the leader's state between two rounds, as tensors and plain data."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues the stored plan. `time` must already be restored."""

    @abstractmethod
    def plan_remaining_steps(self, is_trained: bool) -> None:
        """Plans the steps after `time`, for a changed budget or, without `is_trained`, for a new learner."""

    def add_legacy_experience(self, experience: dict[str, Any]) -> None:
        """Takes the transitions that a run of format 1 or 2 stored. On-policy methods cannot use them."""
        return
