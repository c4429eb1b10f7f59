"""Copies of a single env in a `SyncVectorEnv` that resets a row only on request."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from sise_lightning.envs.context import RandomContext, derive_seed
from sise_lightning.envs.errors import EnvError, close_env
from sise_lightning.envs.foreign import BatchResult, LocalBatch
from sise_lightning.envs.simulator import Task
from sise_lightning.envs.spaces import get_subspaces
from sise_lightning.envs.statefulness import check_stateless
from sise_lightning.envs.validation import ValidatedEnv
from sise_lightning.envs.wrappers import (
    check_equal_declarations,
    get_action_space,
    get_declarations,
    get_longest_limit,
    get_time_limit,
    list_layers,
)


class SyncBatch(LocalBatch):
    """`close` closes `owned_envs`, which leaves out an instance that belongs to the user."""

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        owned_envs: Sequence[gymnasium.Env],
        task: Task,
        indices: range,
        context: RandomContext,
    ) -> None:
        super().__init__(task, indices, context)
        self._owned_envs = owned_envs
        for index, env in zip(indices, envs, strict=True):
            _check_spaces(env, task, index)
        check_equal_declarations([get_declarations(env) for env in envs])
        for env in {str(env): env for env in envs}.values():
            check_stateless(env)
        self.time_limit = get_longest_limit([get_time_limit(env) for env in envs])
        factories = [partial(ValidatedEnv, env, task, row) for row, env in enumerate(envs)]
        self._vector_env: SyncVectorEnv = SyncVectorEnv(
            factories, copy=False, autoreset_mode=AutoresetMode.DISABLED
        )

    def close(self) -> None:
        for env in self._owned_envs:
            self.context.call(close_env, env)

    def _restart(self, mask: np.ndarray) -> BatchResult:
        observations, info = self._vector_env.reset(seed=self._pop_seeds(mask), options={"reset_mask": mask})
        return BatchResult(np.array(observations), _get_masks(info))

    def _advance(self, actions: Any) -> BatchResult:
        observations, rewards, terminated, truncated, info = self._vector_env.step(actions)
        return BatchResult(np.array(observations), _get_masks(info), rewards, terminated, truncated)


def open_sync_batch(
    factory: Callable[[], Any], task: Task, seed: np.random.SeedSequence, indices: range
) -> SyncBatch:
    """The rows `indices` of a batch, for a worker."""
    context = RandomContext(derive_seed(seed, 1 + indices.start))
    with ExitStack() as cleanup:
        envs: list[Any] = []
        for index in indices:
            env = context.call(create_copy, factory, index)
            cleanup.callback(close_env, env)
            if any(get_base_env(env) is get_base_env(other_env) for other_env in envs):
                raise EnvError("With workers, the callable must return a new env each time.")
            envs.append(env)
        envs = [adapt_env(env, task.observation_keys) for env in envs]
        batch = SyncBatch(envs, envs, task, indices, context)
        cleanup.pop_all()
    return batch


def check_no_observation_keys(observation_keys: Sequence[str] | None) -> None:
    if observation_keys:
        raise EnvError(
            "observation_keys selects keys of a TorchRL env, and this env is not one. "
            "For a Gymnasium env, use its FilterObservation wrapper."
        )


def adapt_env(env: Any, observation_keys: Sequence[str] | None) -> Any:
    """A Gymnasium or TorchRL env as a Gymnasium env."""
    if isinstance(env, gymnasium.Env | VectorEnv):
        check_no_observation_keys(observation_keys)
        return env
    # Importing TorchRL would double the time that a worker needs to start.
    from sise_lightning.envs.torchrl_envs import adapt_torchrl_env

    return adapt_torchrl_env(env, observation_keys)


def get_base_env(env: Any) -> Any:
    """The env inside Gymnasium's wrappers or a TorchRL `TransformedEnv`."""
    if isinstance(env, torch.nn.Module):
        return dict(env.named_children()).get("base_env", env)
    return list_layers(env)[-1]


def create_copy(create_env: Callable[[], Any], index: int) -> Any:
    try:
        return create_env()
    except EnvError as error:
        raise EnvError(
            f"Env {index}: {error}. If only one can be open at a time, set num_envs to 1."
        ) from error


def _get_masks(info: dict[str, Any]) -> np.ndarray | None:
    """A row that gave no mask allows every option."""
    return info["action_mask"] | ~info["_action_mask"][:, None] if info else None


def _check_spaces(env: gymnasium.Env, task: Task, index: int) -> None:
    spaces = env.observation_space, get_action_space(env)
    if _get_layout(spaces[0]) != _get_layout(task.observations.space) or spaces[1] != task.actions.space:
        raise EnvError(f"Env {index} has other spaces than the first copy: {spaces}.")


def _get_layout(space: gymnasium.Space) -> Any:
    """What decides the encoding of an observation. The bounds of a `Box` do not."""
    if isinstance(space, Dict | Tuple):
        return {key: _get_layout(subspace) for key, subspace in get_subspaces(space)}
    return space.shape if isinstance(space, Box) else space
