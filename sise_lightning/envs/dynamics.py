"""Tasks written as tensor functions, which step a whole batch at once on any device."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor

from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.envs.context import NumericContext
from sise_lightning.envs.simulator import Simulator, Step, Task
from sise_lightning.utils.errors import InputError


class Dynamics(ABC):
    """The rules of a task. It holds no episode, changes no argument, and draws only from `generator`.

    A state is one tensor with the batch first. Tensor attributes follow the env to its device.
    """

    task: Task

    @abstractmethod
    def start(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """First states and their observations [count, size]."""

    @abstractmethod
    def step(
        self, state: Tensor, action: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Next states, observations, rewards, and which rows terminated (None if none ever does)."""

    def history_filter(self, observe_reward: bool) -> HistoryFilter | None:
        """A filter for this task, if it can be branched."""
        return None

    def to(self, device: torch.device) -> Self:
        return _copy_to_device(self, device)

    def as_env(self) -> BatchedEnv:
        """What a plugin returns: a single copy, from which `make_env` builds a batch."""
        return BatchedEnv(TensorSimulator(self, 1, np.random.SeedSequence(), torch.device("cpu")))


class HistoryFilter(ABC):
    """The distribution of the hidden state given the history, as one tensor with the batch first."""

    @abstractmethod
    def first(self, state: Tensor, observation: Tensor) -> Tensor:
        """The belief after a reset."""

    @abstractmethod
    def update(self, belief: Tensor, action: Tensor, step: Step, state: Tensor) -> Tensor:
        """The belief after a step. `state` is only for tasks whose history determines it."""

    @abstractmethod
    def sample(self, belief: Tensor, draws: int, generator: Generator) -> Tensor:
        """Independent states [B, draws, ...]."""


class TensorSimulator(Simulator):
    """Runs episodes of a `Dynamics`."""

    is_tensor_env = True

    def __init__(
        self,
        dynamics: Dynamics,
        num_envs: int,
        seed: np.random.SeedSequence,
        device: torch.device,
        task: Task | None = None,
    ) -> None:
        self.dynamics = dynamics.to(device)
        self.task = task or dynamics.task
        self.num_envs, self.device = num_envs, device
        # Branches have their own stream, so that taking them does not change the episodes.
        self._generator, self._branch_generator = Generator(device), Generator(device)
        self._filter: HistoryFilter | None = None
        self._belief: Tensor | None = None
        self._at_start = False
        self._context = NumericContext()
        self.seed(seed)
        self._state, self._observation = self._start()

    def seed(self, seed: np.random.SeedSequence) -> None:
        episode_seed, branch_seed = seed.generate_state(2, np.uint64).tolist()
        self._generator.manual_seed(episode_seed)
        self._branch_generator.manual_seed(branch_seed)

    def restart(self, mask: Tensor | None) -> Tensor:
        state, observation = self._start()
        belief = self._filter.first(state, observation) if self._filter else None
        if mask is None:
            self._state, self._observation, self._belief, self._at_start = state, observation, belief, True
            return observation
        self._state = _select_rows(mask, state, self._state)
        self._observation = _select_rows(mask, observation, self._observation)
        if belief is not None and self._belief is not None:
            self._belief = _select_rows(mask, belief, self._belief)
        return self._observation

    def advance(self, action: Tensor) -> Step:
        self._state, step = self._step(self._state, action, self._generator)
        self._observation, self._at_start = step.observation, False
        if self._belief is not None:
            assert self._filter
            self._belief = self._filter.update(self._belief, action, step, self._state)
        return step

    def _step(self, state: Tensor, action: Tensor, generator: Generator) -> tuple[Tensor, Step]:
        if action.requires_grad:
            action = action.detach()
        state, observation, reward, terminated = self._context.call(
            self.dynamics.step, state, action, generator
        )
        truncated = torch.zeros_like(reward, dtype=torch.bool)
        terminated = truncated.clone() if terminated is None else terminated
        return state, Step(self._cast_observation(observation), reward.float(), terminated, truncated)

    def _start(self) -> tuple[Tensor, Tensor]:
        state, observation = self._context.call(self.dynamics.start, self.num_envs, self._generator)
        return state, self._cast_observation(observation)

    def _cast_observation(self, observation: Tensor) -> Tensor:
        dtype = self.task.observations.dtype
        return observation if observation.dtype == dtype else observation.to(dtype)

    def track_history(self) -> None:
        if self._filter:
            return
        history_filter = self.dynamics.history_filter(self.task.observe_reward)
        if history_filter is None:
            return super().track_history()
        self._filter = moved = _copy_to_device(history_filter, self.device)
        if self._at_start:
            self._belief = moved.first(self._state, self._observation)

    def branch(self, action: Tensor, draws: int) -> Step:
        if self._filter is None or self._belief is None:
            raise RuntimeError("Call track_history(), then restart() every row, before branch().")
        states = self._filter.sample(self._belief, draws, self._branch_generator).flatten(0, 1)
        _, step = self._step(states, action.repeat_interleave(draws, 0), self._branch_generator)
        return Step(*(column.unflatten(0, (self.num_envs, draws)) for column in step))

    def snapshot(self) -> dict[str, Any]:
        return {
            "state": self._state.to("cpu", copy=True),
            "observation": self._observation.to("cpu", copy=True),
            "belief": None if self._belief is None else self._belief.to("cpu", copy=True),
            "at_start": self._at_start,
            "device": self.device.type,
            "generators": [self._generator.get_state(), self._branch_generator.get_state()],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name, current in (("state", self._state), ("observation", self._observation)):
            if snapshot[name].shape != current.shape:
                raise InputError(f"The saved env {name} belongs to another task.")
        self._state = snapshot["state"].to(self.device)
        self._observation = snapshot["observation"].to(self.device)
        self._at_start = snapshot["at_start"]
        self._belief = None
        if snapshot["belief"] is not None:
            self.track_history()
            self._belief = snapshot["belief"].to(self.device)
        episodes, branches = (state.cpu() for state in snapshot["generators"])
        if snapshot["device"] == self.device.type:
            self._generator.set_state(episodes)
            self._branch_generator.set_state(branches)
        else:
            # Each kind of device has its own generator, so the saved one can only seed this one.
            self.seed(np.random.SeedSequence(episodes.tolist()))


def _select_rows(mask: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(mask.view(-1, *[1] * (new.ndim - 1)), new, old)


def _copy_to_device(holder: Any, device: torch.device) -> Any:
    """A shallow copy with its tensor attributes on `device`."""
    moved = copy.copy(holder)
    vars(moved).update(
        {name: part.to(device) for name, part in vars(holder).items() if torch.is_tensor(part)}
    )
    return moved
