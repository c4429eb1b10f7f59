"""A pole on a cart, with one or both velocities hidden."""

import math
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Generator, Tensor

from env_plugins.arguments import check_numbers, check_positive
from sise_lightning.envs.batched import BatchedEnv, Step, Task
from sise_lightning.envs.dynamics import Dynamics, HistoryFilter
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec


@dataclass(kw_only=True)
class CartPole(Dynamics):
    """Gymnasium's physics, in SI units. It shows position, angle and the pole's angular velocity.

    The state adds the cart's velocity as a fourth column, so that an observation is a prefix of it.
    """

    gravity: float = 9.8
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    half_length: float = 0.5
    force: float = 10.0
    time_step: float = 0.02
    angle_limit_degrees: float = 15.0
    position_limit: float = 2.4
    start_spread: float = 0.05
    step_reward: float = 1.0
    discount: float | None = None
    step_limit: int = 200

    observation_size = 3

    def __post_init__(self) -> None:
        check_numbers(gravity=self.gravity, force=self.force, step_reward=self.step_reward)
        check_numbers(0, start_spread=self.start_spread, pole_mass=self.pole_mass)
        sizes = ("cart_mass", "half_length", "time_step", "angle_limit_degrees", "position_limit")
        check_positive(**{name: getattr(self, name) for name in sizes})
        observations = ObservationCodec(Box(-np.inf, np.inf, (self.observation_size,)))
        self.task = Task(observations, ActionCodec(Discrete(2)), self.discount, self.step_limit)
        total_mass = self.cart_mass + self.pole_mass
        self._accelerations = torch.tensor([-self.force, self.force], dtype=torch.float32) / total_mass
        self._mass_length_ratio = self.pole_mass * self.half_length / total_mass
        self._inertia = self._accelerations.new_tensor(self.half_length * 4 / 3)
        self._gravity = self._accelerations.new_tensor(self.gravity)
        self._limits = self._accelerations.new_tensor(
            [self.position_limit, math.radians(self.angle_limit_degrees), math.inf, math.inf]
        )

    def start(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        spread = self.start_spread
        state = self._accelerations.new_empty(count, 4).uniform_(-spread, spread, generator=generator)
        return state, state.narrow_copy(1, 0, self.observation_size)

    def step(
        self, state: Tensor, action: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Fused operations, since at small batches each call costs more than its arithmetic.
        _, angle, angular_velocity, velocity = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        base_acceleration = (
            self._accelerations.take(action)
            .view(-1)
            .addcmul_(angular_velocity * angular_velocity, sin, value=self._mass_length_ratio)
        )
        inertia = self._inertia.addcmul(cos, cos, value=-self._mass_length_ratio)
        angular_acceleration = (
            sin.mul_(self._gravity).addcmul_(cos, base_acceleration, value=-1).div_(inertia)
        )
        acceleration = base_acceleration.addcmul_(angular_acceleration, cos, value=-self._mass_length_ratio)
        state = state.add(
            torch.stack([velocity, angular_velocity, angular_acceleration, acceleration], 1),
            alpha=self.time_step,
        )
        terminated = (state.abs() > self._limits).any(1)
        return state, state.narrow_copy(1, 0, self.observation_size), cos.fill_(self.step_reward), terminated

    def history_filter(self, observe_reward: bool) -> HistoryFilter:
        return _KnownStateFilter()


class CartPoleNoVelocity(CartPole):
    """Shows only position and angle, so that balancing needs memory."""

    observation_size = 2


class _KnownStateFilter(HistoryFilter):
    """The physics has no noise, so two observations in a row determine the state."""

    def first(self, state: Tensor, observation: Tensor) -> Tensor:
        return state

    def update(self, belief: Tensor, action: Tensor, step: Step, state: Tensor) -> Tensor:
        return state

    def sample(self, belief: Tensor, draws: int, generator: Generator) -> Tensor:
        return belief[:, None].expand(-1, draws, -1)


# `wraps` gives each plugin the class's signature, against which env arguments are checked.
@wraps(CartPole, assigned=(), updated=())
def cartpole(**settings: Any) -> BatchedEnv:
    return CartPole(**settings).as_env()


@wraps(CartPoleNoVelocity, assigned=(), updated=())
def cartpole_no_velocity(**settings: Any) -> BatchedEnv:
    return CartPoleNoVelocity(**settings).as_env()
