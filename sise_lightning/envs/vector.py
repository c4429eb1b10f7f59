"""A user's own vector env, stepped as it is: with all of its rows and wrappers, in any autoreset mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import NormalizeObservation
from torch import Tensor

from sise_lightning.envs.context import RandomContext, reseed_private_generators
from sise_lightning.envs.errors import EnvError, close_env
from sise_lightning.envs.foreign import BatchResult, LocalBatch
from sise_lightning.envs.simulator import Task
from sise_lightning.envs.statefulness import check_stateless
from sise_lightning.envs.validation import RowError, get_mask_method, seed_attributes, unpack_step
from sise_lightning.envs.wrappers import get_time_limit, is_library_code, list_layers

type _Row = tuple[np.ndarray, np.ndarray | None]  # an encoded observation and its action mask


class VectorBatch(LocalBatch):
    def __init__(self, env: VectorEnv, is_owned: bool, task: Task, context: RandomContext) -> None:
        super().__init__(task, range(env.num_envs), context)
        check_stateless(env)
        self._env, self._is_owned, self._base = env, is_owned, list_layers(env)[-1]
        mode = getattr(self._base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.time_limit = get_time_limit(env)
        self.supports_partial_reset = _supports_partial_reset(env, self._mode)
        self._get_masks = _get_mask_method(env)
        self._rows: dict[int, _Row] = {}
        self._autoreset_rows: dict[int, _Row] = {}  # the starts of episodes that the env began by itself
        self._has_ended = np.zeros(self.num_envs, bool)

    def close(self) -> None:
        if self._is_owned:
            self.context.call(close_env, self._env)

    def _restart(self, mask: np.ndarray) -> BatchResult:
        can_reset = self.supports_partial_reset or mask.all()
        reset_mask = mask.copy()
        for row in np.flatnonzero(mask).tolist():
            first_row = self._autoreset_rows.pop(row, None)
            if first_row is not None and not (can_reset and row in self._pending_seeds):
                self._rows[row], reset_mask[row], self._has_ended[row] = first_row, False, False
        if reset_mask.any() and can_reset:
            self._reset(reset_mask if self.supports_partial_reset else mask)
        elif (reset_mask & ~self._has_ended).any():
            raise EnvError("This vector env cannot restart some of its rows in mid-episode.")
        elif reset_mask.any() and self._mode is AutoresetMode.DISABLED:
            self._reset(reset_mask)
        return self._stack_rows()

    def _reset(self, mask: np.ndarray) -> None:
        seed: Any = None
        if isinstance(self._base, SyncVectorEnv | AsyncVectorEnv):
            seed = self._pop_seeds(mask)
            for sub_env, row_seed in zip(getattr(self._base, "envs", ()), seed, strict=False):
                if row_seed is not None:
                    seed_attributes(sub_env, row_seed)
        elif mask.all() and (seed := self._pop_seeds(mask)[0]) is not None:
            reseed_private_generators(list_layers(self._env), seed)
        options = {} if mask.all() else {"options": {"reset_mask": mask.copy()}}
        observations, info = self._env.reset(seed=seed, **options)
        values, masks = self._split_observations(observations), self._read_masks(info)
        for row in np.flatnonzero(mask).tolist():
            self._rows[row] = self._encode(row, values[row], masks[row], is_final=False)
        self._has_ended[mask] = False

    def _advance(self, actions: Any) -> BatchResult:
        observations, rewards, terminated, truncated, info = unpack_step(self._env.step(actions))
        rewards = self._to_column("rewards", rewards, np.float64)
        terminated = self._to_column("terminated flags", terminated, np.bool_)
        truncated = self._to_column("truncated flags", truncated, np.bool_)
        values, masks = self._split_observations(observations), self._read_masks(info)
        is_padding = self._has_ended & (self._mode is AutoresetMode.NEXT_STEP)
        rewards[is_padding], terminated[is_padding], truncated[is_padding] = 0, True, False
        self._has_ended = terminated | truncated
        for row, has_ended in enumerate(self._has_ended.tolist()):
            if is_padding[row]:
                self._autoreset_rows[row] = self._encode(row, values[row], masks[row], is_final=False)
            elif has_ended and self._mode is AutoresetMode.SAME_STEP:
                self._autoreset_rows[row] = self._encode(row, values[row], masks[row], is_final=False)
                final_observation = _get_info_row(info, "final_obs", row)
                if final_observation is None:
                    raise EnvError("A vector env with same-step autoreset must return info['final_obs'].")
                final_mask = (_get_info_row(info, "final_info", row) or {}).get("action_mask")
                self._rows[row] = self._encode(row, final_observation, final_mask, is_final=True)
            else:
                self._rows[row] = self._encode(row, values[row], masks[row], is_final=has_ended)
        padding_rows = is_padding if is_padding.any() else None
        return BatchResult(*self._stack_rows()[:2], rewards, terminated, truncated, padding_rows)

    def _encode(self, row: int, observation: Any, mask: Any, is_final: bool) -> _Row:
        try:
            encoded = np.zeros(self.task.observations.size, self.task.observations.numpy_dtype)
            self.task.observations.write(encoded, observation)
            if mask is None or not self.task.actions.choices:
                return encoded, None
            return encoded, self.task.actions.encode_mask(mask, is_final=is_final)
        except Exception as error:
            raise RowError(row, error) from error

    def _stack_rows(self) -> BatchResult:
        observations, masks = zip(*(self._rows[row] for row in self.indices), strict=True)
        if all(mask is None for mask in masks):
            return BatchResult(np.array(observations), None)
        all_legal = np.ones(sum(self.task.actions.choices), bool)
        return BatchResult(
            np.array(observations), np.array([all_legal if mask is None else mask for mask in masks])
        )

    def _split_observations(self, observations: Any) -> list[Any]:
        values = list(iterate(self._env.observation_space, observations))
        if len(values) != self.num_envs:
            raise EnvError(f"The vector env returned {len(values)} observations; expected {self.num_envs}.")
        return values

    def _read_masks(self, info: Any) -> Any:
        if self._get_masks:
            return self._get_masks()
        return [_get_info_row(info, "action_mask", row) for row in self.indices]

    def _to_column(self, name: str, values: Any, dtype: type[np.generic]) -> np.ndarray:
        array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
        if array.size != self.num_envs or array.dtype.kind not in "fiub":
            raise EnvError(f"The {name} must be {self.num_envs} numbers, not {values!r:.200}.")
        return array.astype(dtype).ravel()


def _supports_partial_reset(env: VectorEnv, mode: AutoresetMode) -> bool:
    """Whether `reset` honours `options["reset_mask"]`, which Gymnasium requires only without autoreset."""
    *wrappers, base = list_layers(env)
    if mode is AutoresetMode.DISABLED:
        return getattr(base, "supports_partial_reset", True)
    # Without shared memory, a worker of AsyncVectorEnv autoresets even after a manual reset.
    if isinstance(base, AsyncVectorEnv) and not base.shared_memory and mode is AutoresetMode.NEXT_STEP:
        raise EnvError("Create the AsyncVectorEnv with shared_memory=True, or with another autoreset_mode.")
    # A user's `reset` may clear the state of every row, or drop the options.
    return isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
        is_library_code(type(wrapper).reset) and not isinstance(wrapper, NormalizeObservation)
        for wrapper in wrappers
    )


def _get_mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    base = list_layers(env)[-1]
    if method := get_mask_method(env):
        return method
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
        base.call("has_wrapper_attr", "action_masks")
    ):
        return partial(base.call, "action_masks")
    return None


def _get_info_row(info: Any, key: Any, row: int) -> Any:
    """One row's entry of a vector env's `info`, which is a dict of columns or a list of dicts."""
    if isinstance(info, list):
        return info[row].get(key)
    if not info or key not in info or (f"_{key}" in info and not info[f"_{key}"][row]):
        return None
    column = info[key]
    if not isinstance(column, dict):
        return column[row]
    return {name: _get_info_row(column, name, row) for name in column if not str(name).startswith("_")}
