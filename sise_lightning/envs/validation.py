"""Validates and encodes what a Gymnasium env returns."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from sise_lightning.envs.context import reseed_private_generators
from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.simulator import Task
from sise_lightning.envs.wrappers import list_layers

MAX_REWARD = float(np.finfo(np.float32).max)

_NUMBER_TYPES = (float, int, np.floating, np.integer)
_FLAG_TYPES = (bool, np.bool_)
# A vector env returns values of a custom space as a tuple, where a `Box` would cost an `np.stack` a step.
_ROW_SPACE: gymnasium.Space = gymnasium.Space()


class RowError(Exception):
    """Attributes the exception `cause` to one row of a batch."""

    def __init__(self, row: int, cause: Exception) -> None:
        self.row, self.cause = row, cause


class ValidatedEnv(gymnasium.Wrapper):
    """Returns encoded observations, scalar rewards and flags, and only the action mask in `info`."""

    def __init__(self, env: gymnasium.Env, task: Task, row: int) -> None:
        super().__init__(env)
        self._observations, self._actions, self._row = task.observations, task.actions, row
        self.observation_space = _ROW_SPACE
        self.action_space, self.metadata = task.actions.space, {}
        self._is_discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        self._get_mask = get_mask_method(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        try:
            if seed is not None:
                seed_attributes(self.env, seed)
            observation, info = unpack_reset(self.env.reset(seed=seed))
            return self._encode(observation), self._read_mask(info, is_final=False)
        except Exception as error:
            raise RowError(self._row, error) from error

    def step(self, action: Any) -> tuple[np.ndarray, Any, Any, Any, dict[str, Any]]:
        try:
            result = self.env.step(int(action) if self._is_discrete else action)
            observation, reward, terminated, truncated, info = unpack_step(result)
            if not isinstance(reward, _NUMBER_TYPES):
                reward = to_scalar("reward", reward)
            if not (isinstance(terminated, _FLAG_TYPES) and isinstance(truncated, _FLAG_TYPES)):
                terminated = bool(to_scalar("terminated flag", terminated))
                truncated = bool(to_scalar("truncated flag", truncated))
            info = self._read_mask(info, is_final=bool(terminated or truncated))
            return self._encode(observation), reward, terminated, truncated, info
        except Exception as error:
            raise RowError(self._row, error) from error

    def _encode(self, observation: Any) -> np.ndarray:
        row = np.zeros(self._observations.size, self._observations.numpy_dtype)
        self._observations.write(row, observation)
        return row

    def _read_mask(self, info: Any, is_final: bool) -> dict[str, Any]:
        mask = read_mask(info, self._get_mask) if self._actions.choices else None
        return {} if mask is None else {"action_mask": self._actions.encode_mask(mask, is_final=is_final)}


def seed_attributes(env: gymnasium.Env, seed: int) -> None:
    """Seeds what `reset` does not: private generators, and the spaces, from which some envs sample."""
    reseed_private_generators(list_layers(env), seed)
    env.observation_space.seed(seed ^ 1)
    env.action_space.seed(seed ^ 2)


def get_mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks` method in the stack of wrappers."""
    methods = (getattr(layer, "action_masks", None) for layer in list_layers(env))
    return next(filter(callable, methods), None)


def read_mask(info: Any, get_mask: Callable[[], Any] | None) -> Any:
    if get_mask:
        return get_mask()
    return info.get("action_mask") if isinstance(info, dict) else None


def unpack_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise EnvError(f"reset must return (observation, info), not {result!r:.200}.")
    return result


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    try:
        observation, reward, terminated, truncated, info = result
    except TypeError, ValueError:
        raise EnvError(
            f"step must return (observation, reward, terminated, truncated, info), not {result!r:.200}."
        ) from None
    return observation, reward, terminated, truncated, info


def to_scalar(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise EnvError(f"The {name} must be one number, not {value!r:.200}.")
    return array.item()


def check_reward(reward: float) -> None:
    if not abs(reward) <= MAX_REWARD:
        raise EnvError(f"The reward is {reward}; it must be finite in float32.")
