"""Navigation to the origin of a line, where the observation noise is low only near a light."""

from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Generator, Tensor

from env_plugins.arguments import check_numbers, check_positive
from sise_lightning.envs.batched import BatchedEnv, Step, Task
from sise_lightning.envs.dynamics import Dynamics, HistoryFilter
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec

_GRID_POINTS = 2048
_GRID_DEVIATIONS = 6
# Finite, so that a belief stays defined when no grid point matches the rewards.
_MIN_LOG_LIKELIHOOD = -1e4


@dataclass(kw_only=True)
class LightDark(Dynamics):
    """The state is x [B, 1]. It is observed with variance `noise_growth` (x - `light`)² + `noise_floor`."""

    start_mean: float = 2.0
    start_deviation: float = 2.0
    light: float = 5.0
    noise_growth: float = 0.5
    noise_floor: float = 0.01
    home_radius: float = 0.5
    away_reward: float = -1.0
    max_move: float = 1.0
    discount: float | None = None
    step_limit: int = 40

    def __post_init__(self) -> None:
        check_numbers(start_mean=self.start_mean, light=self.light, away_reward=self.away_reward)
        check_numbers(0, start_deviation=self.start_deviation, noise_growth=self.noise_growth)
        check_positive(noise_floor=self.noise_floor, home_radius=self.home_radius, max_move=self.max_move)
        observations = ObservationCodec(Box(-np.inf, np.inf, (1,)))
        actions = ActionCodec(Box(-self.max_move, self.max_move, (1,)))
        self.task = Task(observations, actions, self.discount, self.step_limit)
        # As tensors, because torch would convert a Python number again on every step.
        constants = [self.light, self.noise_floor, self.home_radius, self.away_reward, 0]
        self._light, self._floor, self._radius, self._away, self._home = torch.tensor(
            constants, dtype=torch.float32
        )

    def start(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        x = self._light.new_empty(count, 1).normal_(
            self.start_mean, self.start_deviation, generator=generator
        )
        return x, self._observe(x, generator)

    def step(
        self, state: Tensor, action: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor, Tensor, None]:
        x = state.add(action.clamp(-1, 1), alpha=self.max_move)
        return x, self._observe(x, generator), self.compute_reward(x).view(-1), None

    def compute_reward(self, x: Tensor) -> Tensor:
        return torch.where(x.abs() > self._radius, self._away, self._home)

    def compute_variance(self, x: Tensor) -> Tensor:
        distance = x - self._light
        return self._floor.addcmul(distance, distance, value=self.noise_growth)

    def _observe(self, x: Tensor, generator: Generator) -> Tensor:
        return x.addcmul(torch.empty_like(x).normal_(generator=generator), self.compute_variance(x).sqrt_())

    def history_filter(self, observe_reward: bool) -> HistoryFilter:
        return _GridFilter(self, observe_reward)


class _GridFilter(HistoryFilter):
    """Moves are deterministic, so a grid over the start shifts with each action and needs no resampling.

    A belief is [B, 2, points]: the grid's positions, then their log-weights.
    """

    def __init__(self, task: LightDark, observe_reward: bool) -> None:
        self._task, self._observe_reward = task, observe_reward
        deviations = torch.linspace(-_GRID_DEVIATIONS, _GRID_DEVIATIONS, _GRID_POINTS, dtype=torch.float32)
        self._positions = task.start_mean + task.start_deviation * deviations
        self._log_prior = -deviations.square() / 2

    def first(self, state: Tensor, observation: Tensor) -> Tensor:
        return self._apply_likelihood(self._positions.expand(len(state), -1), self._log_prior, observation)

    def update(self, belief: Tensor, action: Tensor, step: Step, state: Tensor) -> Tensor:
        positions, log_weights = belief.unbind(1)
        positions = positions + self._task.max_move * action.detach().clamp(-1, 1)
        if self._observe_reward:
            is_impossible = self._task.compute_reward(positions) != step.reward[:, None]
            log_weights = log_weights + _MIN_LOG_LIKELIHOOD * is_impossible
        return self._apply_likelihood(positions, log_weights, step.observation)

    def sample(self, belief: Tensor, draws: int, generator: Generator) -> Tensor:
        positions, log_weights = belief.unbind(1)
        points = torch.multinomial(log_weights.exp(), draws, replacement=True, generator=generator)
        return positions.gather(1, points)[..., None]

    def _apply_likelihood(self, positions: Tensor, log_weights: Tensor, observation: Tensor) -> Tensor:
        variance = self._task.compute_variance(positions)
        log_weights = log_weights - ((observation - positions).square() / variance + variance.log()) / 2
        return torch.stack([positions, log_weights.log_softmax(1)], 1)


# `wraps` gives the plugin the class's signature, against which env arguments are checked.
@wraps(LightDark, assigned=(), updated=())
def light_dark(**settings: Any) -> BatchedEnv:
    return LightDark(**settings).as_env()
