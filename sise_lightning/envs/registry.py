"""Converts any form of ENV to a `BatchedEnv`, or to its finite model. Torch loads only when needed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sise_lightning.envs.errors import close_env
from sise_lightning.envs.sources import imports_code, resolve_env
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.plugins import Plugin, list_plugins

if TYPE_CHECKING:
    import numpy as np
    import torch
    from gymnasium import Space

    from sise_lightning.envs.batched import BatchedEnv
    from sise_lightning.tabular.model import FinitePOMDP

__all__ = ["Plugin", "imports_code", "list_plugins", "load_finite_model", "make_env"]


def make_env(
    env: Any,
    num_envs: int,
    seed: np.random.SeedSequence,
    *,
    args: dict[str, Any] | None = None,
    step_limit: int | None = None,
    observe_reward: bool | None = None,
    device: str | torch.device = "cpu",
    workers: int = 0,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    default_discount: float | None = None,
    observation_keys: Sequence[str] | None = None,
) -> BatchedEnv:
    """A batch of `env`, each row with its own random stream from `seed`.

    `env` is a plugin's name, a `.pomdp` path, `gym:ID`, `module:callable`, a callable, or what one returns.
    `num_envs` is a request: a vector env keeps its own size, and an instance that cannot be copied gives 1.
    `step_limit` and `observe_reward` replace what the env declares. `workers` is how many processes step
    the copies of a single Gymnasium or TorchRL env; with 0 this one does.
    `observation_space` and `action_space` are those of a trained agent. The env's must equal them up to the
    order of `Dict` keys, and rows then follow their order.
    `default_discount` is for a `.pomdp` file without one. `observation_keys` select from a TorchRL env.
    """
    import torch

    from sise_lightning.envs.builders import BatchOptions, build_batched_env

    declarations = {"step_limit": step_limit, "observe_reward": observe_reward}
    overrides = {name: value for name, value in declarations.items() if value is not None}
    keys = tuple(observation_keys) if observation_keys else None
    options = BatchOptions(
        num_envs, seed, overrides, torch.device(device), workers, observation_space, action_space, keys
    )
    return build_batched_env(resolve_env(env, args, step_limit, default_discount), options)


def load_finite_model(
    env: Any, args: dict[str, Any] | None = None, default_discount: float | None = None
) -> FinitePOMDP:
    """The arrays of `env`, which must be a finite POMDP."""
    from sise_lightning.tabular.model import FinitePOMDP

    factory = resolve_env(env, args, default_discount=default_discount)
    model = factory()
    if not isinstance(model, FinitePOMDP):
        if not any(model is item for item in factory.list_captured_objects()):
            close_env(model)
        raise InputError(
            f"'{env}' is not a finite POMDP. Give a .pomdp file, or a plugin that returns a FinitePOMDP."
        )
    return model
