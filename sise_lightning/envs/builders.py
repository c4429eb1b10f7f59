"""Builds the simulator that suits the object an env factory returns."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import VectorEnv
from torchrl.envs import EnvBase

from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.envs.context import RandomContext, derive_seed
from sise_lightning.envs.copying import can_copy
from sise_lightning.envs.dynamics import Dynamics, TensorSimulator
from sise_lightning.envs.errors import EnvError, close_env, wrap_env_errors
from sise_lightning.envs.finite import FiniteDynamics
from sise_lightning.envs.foreign import Batch, ForeignSimulator
from sise_lightning.envs.simulator import Task, find_declaration_errors
from sise_lightning.envs.sources import EnvFactory
from sise_lightning.envs.space_data import match_space, space_to_data
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.envs.sync_batch import (
    SyncBatch,
    adapt_env,
    check_no_observation_keys,
    create_copy,
    get_base_env,
    open_sync_batch,
)
from sise_lightning.envs.torchrl_layout import ENCODED_LAYOUT, describe_torchrl_layout
from sise_lightning.envs.vector import VectorBatch
from sise_lightning.envs.workers import WorkerBatch
from sise_lightning.envs.wrappers import get_action_space, get_declarations, get_space
from sise_lightning.tabular.model import FinitePOMDP
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.validation import validate_integer

MAX_ENVS = 1_000_000
MAX_WORKERS = 1024


@dataclass(frozen=True)
class BatchOptions:
    """The arguments of `make_env`. `overrides` replaces what the env declares."""

    num_envs: int
    seed: np.random.SeedSequence
    overrides: dict[str, Any]
    device: torch.device
    workers: int
    observation_space: Space | None
    action_space: Space | None
    observation_keys: tuple[str, ...] | None

    def __post_init__(self) -> None:
        validate_integer("num_envs", self.num_envs, 1, MAX_ENVS)
        validate_integer("workers", self.workers, 0, MAX_WORKERS)
        if errors := find_declaration_errors(self.overrides):
            raise InputError(" ".join(errors))


def create_env(factory: EnvFactory) -> FinitePOMDP | Dynamics | gymnasium.Env | VectorEnv | EnvBase:
    """The result of `factory`, with the `Dynamics` in place of its `as_env()`."""
    env = factory()
    if isinstance(env, BatchedEnv) and isinstance(env.simulator, TensorSimulator):
        return env.simulator.dynamics
    if not isinstance(env, FinitePOMDP | Dynamics | gymnasium.Env | VectorEnv | EnvBase):
        kind = "None" if env is None else f"a {type(env).__module__}.{type(env).__qualname__}"
        raise EnvError(f"The env is {kind}. It must be a gymnasium.Env, a TorchRL EnvBase or a FinitePOMDP.")
    return env


def is_user_instance(env: Any, captured_objects: list[Any]) -> bool:
    """Whether `env` is, or wraps, one of the objects that its factory had captured before the call."""
    return any(get_base_env(item) is get_base_env(env) for item in captured_objects)


def build_batched_env(factory: EnvFactory, options: BatchOptions) -> BatchedEnv:
    context = RandomContext(derive_seed(options.seed, 0))
    captured_objects = factory.list_captured_objects()
    env = context.call(create_env, factory)
    if isinstance(env, FinitePOMDP | Dynamics):
        check_no_observation_keys(options.observation_keys)
    if isinstance(env, FinitePOMDP):
        env = FiniteDynamics(replace(env, **options.overrides) if options.overrides else env)
    if isinstance(env, Dynamics):
        task = replace(env.task, torchrl_layout=ENCODED_LAYOUT, **options.overrides)
        _check_tensor_spaces(task, options)
        return BatchedEnv(TensorSimulator(env, options.num_envs, options.seed, options.device, task))
    with wrap_env_errors("Setting up the env failed"), ExitStack() as cleanup:
        is_owned = not is_user_instance(env, captured_objects)
        batch, env_task = context.call(_open_batch, env, is_owned, factory, options, context)
        cleanup.callback(batch.close)
        step_limit = min(filter(None, (env_task.step_limit, batch.time_limit)), default=None)
        actions = ActionCodec(match_space("action", env_task.actions.space, options.action_space))
        task = replace(env_task, actions=actions, step_limit=step_limit)
        batched_env = BatchedEnv(
            ForeignSimulator(batch, task, options.seed, options.device, env_task.actions)
        )
        cleanup.pop_all()
    return batched_env


def _open_batch(
    first_env: Any, is_owned: bool, factory: EnvFactory, options: BatchOptions, context: RandomContext
) -> tuple[Batch, Task]:
    with ExitStack() as cleanup:
        if is_owned:
            cleanup.callback(close_env, first_env)
        env = adapt_env(first_env, options.observation_keys)
        task = replace(_create_task(env, options), torchrl_layout=describe_torchrl_layout(first_env))
        if isinstance(env, VectorEnv):
            batch: Batch = VectorBatch(env, is_owned, task, context)
            cleanup.pop_all()
            return batch, task
        num_envs = options.num_envs if is_owned or can_copy(env) else 1
        if options.workers and (is_owned or num_envs > 1):
            cleanup.close()
            source = factory if is_owned else partial(deepcopy, env)
            create_batch = partial(open_sync_batch, source, task, options.seed)
            return WorkerBatch(create_batch, num_envs, min(options.workers, num_envs)), task
        envs = [env]
        while len(envs) < num_envs:
            other_env = create_copy(factory, len(envs)) if is_owned else deepcopy(env)
            if is_user_instance(other_env, [first_env]):  # the factory returns one instance every time
                cleanup.pop_all()
                is_owned, num_envs = False, num_envs if can_copy(env) else 1
                continue
            cleanup.callback(close_env, other_env)
            envs.append(adapt_env(other_env, options.observation_keys))
        batch = SyncBatch(envs, envs if is_owned else envs[1:], task, range(len(envs)), context)
        cleanup.pop_all()
        return batch, task


def _create_task(env: gymnasium.Env | VectorEnv, options: BatchOptions) -> Task:
    """The task with observations in the layout of the trained agent, and actions in that of `env`."""
    observation_space = match_space(
        "observation", get_space(env, "observation_space"), options.observation_space
    )
    task = Task(
        ObservationCodec(observation_space),
        ActionCodec(get_action_space(env)),
        observation_keys=options.observation_keys,
        **get_declarations(env) | options.overrides,
    )
    for space in (observation_space, task.actions.space):
        space_to_data(space)  # refuses, before training, a space that the run could not store
    return task


def _check_tensor_spaces(task: Task, options: BatchOptions) -> None:
    for name, space, trained_space in (
        ("observation", task.observations.space, options.observation_space),
        ("action", task.actions.space, options.action_space),
    ):
        expected_space = match_space(name, space, trained_space)
        # A `Dynamics` encodes its own columns, so they cannot follow another key order.
        if space_to_data(expected_space) != space_to_data(space):
            raise InputError(f"The agent was trained for the {name} space {expected_space}, not {space}.")
