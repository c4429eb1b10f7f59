"""TorchRL envs as Gymnasium envs, with the spaces that match their specs."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from tensordict import TensorDictBase
from torch import Tensor
from torchrl import data
from torchrl.envs import (
    EnvBase,
    GymWrapper,
    ParallelEnv,
    SerialEnv,
    TransformedEnv,
    VecGymEnvTransform,
    VecNorm,
    VecNormV2,
)

from sise_lightning.envs.context import reseed_private_generators
from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.statefulness import check_stateless, reject_stateful_wrappers
from sise_lightning.envs.torchrl_layout import get_key_path
from sise_lightning.envs.wrappers import get_declarations
from sise_lightning.utils.errors import create_name_error


def adapt_torchrl_env(env: EnvBase, observation_keys: Sequence[str] | None) -> gymnasium.Env | VectorEnv:
    """A single env if `env` has no batch dimension, else a vector env."""
    if not observation_keys and (gymnasium_env := unwrap_gym_wrapper(env)) is not None:
        return gymnasium_env
    return (TorchRLVectorEnv if env.batch_size else TorchRLSingleEnv)(env, observation_keys)


class TorchRLVectorEnv(VectorEnv):
    """One row for each entry of the batch. By default an `observation` key is the whole observation."""

    def __init__(self, env: EnvBase, observation_keys: Sequence[str] | None) -> None:
        if not env.action_keys or len(env.reward_keys) != 1 or "done" not in env.done_keys:
            raise EnvError("A TorchRL env needs specs for an action, one reward and a top-level 'done'.")
        if env.full_reward_spec[env.reward_key].shape.numel() != env.batch_size.numel():
            raise EnvError("A TorchRL env must give one reward per copy and step.")
        self.torchrl_env, self.num_envs, self._batch_ndim = env, env.batch_size.numel(), len(env.batch_size)
        self.metadata = _inspect_env(env) | {"autoreset_mode": AutoresetMode.DISABLED}
        self.supports_partial_reset = not any(
            isinstance(item, VecGymEnvTransform) for item in _list_transforms(env)
        )
        specs = _select_specs(env.observation_spec, observation_keys)
        self._has_observation_key = not observation_keys and specs.get("observation", None) is not None
        self._observation_spec = specs["observation"] if self._has_observation_key else specs
        self._has_one_action = len(env.action_keys) == 1
        self._action_spec = (
            env.full_action_spec[env.action_key] if self._has_one_action else env.full_action_spec
        )
        self.single_observation_space = _convert_spec(self._observation_spec, self._batch_ndim)
        self.single_action_space = _convert_spec(self._action_spec, self._batch_ndim)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @torch.no_grad()
    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        env = self.torchrl_env
        if seed is not None:
            reseed_private_generators([env.base_env if isinstance(env, TransformedEnv) else env], seed)
            env.set_seed(seed)
        if options is None:
            self._tensordict = env.reset()
        else:
            done = self._tensordict["done"]
            reset_mask = torch.from_numpy(options["reset_mask"]).to(done.device).reshape(done.shape)
            self._tensordict = env.reset(self._tensordict.clone().set("_reset", reset_mask))
        return self._read_observations(self._tensordict)

    @torch.no_grad()
    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        env, action = self.torchrl_env, _to_tensors(self._action_spec, actions)
        stepped = env.step(
            self._tensordict.update({env.action_key: action} if self._has_one_action else action)
        )
        self._tensordict, result = env.step_mdp(stepped), stepped["next"]
        observations, info = self._read_observations(result)
        terminated = _to_array(result["terminated"]).ravel()
        # Any key may hold the reason for `done`, as with `StepCounter(truncated_key=...)`.
        truncated = _to_array(result["done"]).ravel() & ~terminated
        if "truncated" in result:
            truncated |= _to_array(result["truncated"]).ravel()
        if not self.supports_partial_reset and truncated.any():
            truncated |= ~terminated
        return observations, _to_array(result[env.reward_key]).ravel(), terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        self.torchrl_env.close(raise_if_closed=False)

    def _read_observations(self, result: TensorDictBase) -> tuple[Any, dict[str, Any]]:
        values = result["observation"] if self._has_observation_key else result
        mask = result.get("action_mask", None)
        info = {} if mask is None else {"action_mask": _to_array(mask).reshape(self.num_envs, -1)}
        return self._to_arrays(self._observation_spec, values), info

    def _to_arrays(self, spec: Any, values: Any) -> Any:
        if isinstance(spec, data.Composite):
            return {key: self._to_arrays(subspec, values[key]) for key, subspec in spec.items()}
        if isinstance(spec, data.OneHot):
            values = spec.to_categorical(values)
        return _to_array(values).reshape(self.num_envs, *values.shape[self._batch_ndim :])


class TorchRLSingleEnv(gymnasium.Env):
    """The only row of a `TorchRLVectorEnv`."""

    def __init__(self, env: EnvBase, observation_keys: Sequence[str] | None) -> None:
        self._vector_env, self.torchrl_env = TorchRLVectorEnv(env, observation_keys), env
        self.metadata = get_declarations(self._vector_env)
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self._vector_env.reset(seed=seed)
        return self._get_first(observations), info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._vector_env.step(action)
        return self._get_first(observations), rewards[0], terminated[0], truncated[0], info

    def close(self) -> None:
        self._vector_env.close()

    def _get_first(self, observations: Any) -> Any:
        return next(iter(iterate(self._vector_env.observation_space, observations)))


def unwrap_gym_wrapper(env: EnvBase) -> Any:
    """The Gymnasium env inside a plain `GymWrapper`, where TorchRL cannot step it or reset its rows."""
    transforms = _list_transforms(env)
    base = env.base_env if isinstance(env, TransformedEnv) else env
    if not (
        isinstance(base, GymWrapper)
        and type(base).__module__ == GymWrapper.__module__
        and all(isinstance(transform, VecGymEnvTransform) for transform in transforms)
        and base.wrapper_frame_skip == 1
        and not base.from_pixels
    ):
        return None
    inner = base._env
    return (
        inner if isinstance(inner, VectorEnv) or isinstance(inner.observation_space, spaces.Tuple) else None
    )


def _select_specs(specs: data.Composite, dotted_keys: Sequence[str] | None) -> data.Composite:
    if not dotted_keys:
        return data.Composite(
            {key: spec for key, spec in specs.items() if key != "action_mask"}, shape=specs.shape
        )
    paths = {".".join(get_key_path(key)): key for key in specs.keys(include_nested=True)}
    for key in dotted_keys:
        if key not in paths:
            raise create_name_error("observation key", key, paths)
    return data.Composite({paths[key]: specs[paths[key]] for key in dotted_keys}, shape=specs.shape)


def _list_transforms(env: EnvBase) -> list[Any]:
    if not isinstance(env, TransformedEnv):
        return []
    transforms = [module for module in env.transform.modules() if not list(module.children())]
    return transforms + _list_transforms(env.base_env)


def _inspect_env(env: EnvBase) -> dict[str, Any]:
    """Refuses stateful transforms and wrappers at any depth, and returns the declarations."""
    if isinstance(env, TransformedEnv):
        normalizers = [item for item in env.transform.modules() if isinstance(item, VecNorm | VecNormV2)]
        reject_stateful_wrappers([type(item).__name__ for item in normalizers if not item.frozen])
        declarations = _inspect_env(env.base_env)
    elif isinstance(env, SerialEnv):
        if env.is_closed:
            env.start()
        declarations, *_ = [_inspect_env(sub_env) for sub_env in env._envs]
    elif isinstance(env, ParallelEnv):
        # Reading an attribute that a worker's env lacks would end the worker.
        with closing(env.create_env_fn[0](**env.create_env_kwargs[0])) as sub_env:
            declarations = _inspect_env(sub_env)
    else:
        if isinstance(env, GymWrapper):
            check_stateless(env._env)
        return get_declarations(env)
    return declarations | (get_declarations(env) if "metadata" in vars(env) else {})


def _to_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _to_tensors(spec: Any, actions: Any) -> Any:
    """Values of the space that `_convert_spec` gives, in the encoding of `spec`."""
    if isinstance(spec, data.Composite):
        return {key: _to_tensors(subspec, actions[key]) for key, subspec in spec.items()}
    tensor = torch.tensor(actions)
    if isinstance(spec, data.OneHot):
        counts = spec.nvec if isinstance(spec, data.MultiOneHot) else [spec.n]
        columns = tensor.long().reshape(-1, len(counts)).T
        tensor = torch.cat(
            list(map(torch.nn.functional.one_hot, columns, map(int, counts), strict=True)), dim=1
        )
    return tensor.to(spec.device, spec.dtype).reshape(spec.shape)


def _convert_spec(spec: Any, batch_ndim: int) -> Space:
    if isinstance(spec, data.Composite):
        return spaces.Dict([(key, _convert_spec(subspec, batch_ndim)) for key, subspec in spec.items()])
    if isinstance(spec, data.OneHot):
        spec = spec.to_categorical_spec()
    shape, first_row = tuple(spec.shape[batch_ndim:]), (0,) * batch_ndim
    if isinstance(spec, data.Binary):
        return spaces.MultiBinary(shape)
    if isinstance(spec, data.MultiCategorical):
        return spaces.MultiDiscrete(_to_array(spec.nvec.expand(spec.shape)[first_row]))
    if isinstance(spec, data.Categorical):
        return (
            spaces.Discrete(spec.n) if np.prod(shape) == 1 else spaces.MultiDiscrete(np.full(shape, spec.n))
        )
    if isinstance(spec, data.Bounded):
        low, high = (_to_array(bound.expand(spec.shape)[first_row]) for bound in (spec.low, spec.high))
        return spaces.Box(low, high, dtype=low.dtype)
    if isinstance(spec, data.Unbounded):
        return spaces.Box(-np.inf, np.inf, shape, np.float32 if spec.dtype == torch.float32 else np.float64)
    raise EnvError(f"{type(spec).__name__} specs are not supported.")
