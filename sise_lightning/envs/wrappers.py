"""Reads a Gymnasium env's task from its stack of wrappers."""

from collections.abc import Mapping
from contextlib import closing
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, wrappers
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.simulator import DECLARATION_KEYS
from sise_lightning.envs.spaces import is_bounded

type GymnasiumEnv = gymnasium.Env | VectorEnv

# Gymnasium's wrappers whose episodes do not have the length of the inner env's.
_LENGTH_CHANGING_WRAPPERS = {"AtariPreprocessing", "Autoreset", "MaxAndSkipObservation", "RepeatAction"}


def list_layers(env: Any) -> list[Any]:
    """`env` and everything that it wraps, outermost first."""
    return [env, *list_layers(env.env)] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def is_library_code(definition: Any) -> bool:
    """Whether Gymnasium defines the class or function `definition`."""
    return str(getattr(definition, "__module__", "")).startswith("gymnasium.")


def list_async_wrapper_names(env: AsyncVectorEnv) -> list[list[str]]:
    """The class names of each sub-env's wrappers, outermost first, from `<Outer<Inner<Env>>>`."""
    names = [text.split("<")[1:] for text in env.call("__str__")]
    return [list(takewhile(str.isidentifier, row_names[:-1])) for row_names in names]


def get_space(env: GymnasiumEnv, name: str) -> Space:
    """The `observation_space` or `action_space` of one row."""
    attribute = f"single_{name}" if isinstance(env, VectorEnv) else name
    space = getattr(env, attribute, None)
    if not isinstance(space, Space):
        raise EnvError(f"The env's {attribute} must be a Gymnasium space, not {space!r:.200}.")
    return space


def get_action_space(env: GymnasiumEnv) -> Space:
    """The action space, with the bounds that a `ClipAction` wrapper clips to instead of its infinite ones."""
    space = get_space(env, "action_space")
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)) or is_bounded(space):
        return space
    for layer in list_layers(env):
        if get_space(layer, "action_space") != space:
            break
        if isinstance(layer, wrappers.ClipAction | wrappers.vector.ClipAction):
            return get_action_space(layer.env)
        if isinstance(layer, SyncVectorEnv):
            return get_action_space(layer.envs[0])
        if isinstance(layer, AsyncVectorEnv):
            with closing(layer.env_fns[0]()) as sub_env:
                return get_action_space(sub_env)
    return space


def get_declarations(env: Any) -> dict[str, Any]:
    """The entries of `metadata` on discount, step limit, observed rewards and score."""
    declarations = _read_metadata(env)
    layers = list_layers(env)
    step_limit = declarations.get("step_limit")
    for wrapper in layers[:-1]:
        # A wrapper inherits `metadata`, but the limit of the episodes that it combines is not its own.
        if (
            step_limit
            and _combines_episodes(wrapper)
            and _read_metadata(wrapper.env).get("step_limit") == step_limit
        ):
            declarations.pop("step_limit", None)
    if isinstance(base := layers[-1], SyncVectorEnv):
        check_equal_declarations([get_declarations(sub_env) for sub_env in base.envs])
        if (
            "step_limit" not in get_declarations(base.envs[0])
            and _read_metadata(base.envs[0]).get("step_limit") == step_limit
        ):
            declarations.pop("step_limit", None)
    return declarations


def check_equal_declarations(declarations: list[dict[str, Any]]) -> None:
    for other in declarations:
        if other != declarations[0]:
            raise EnvError(
                f"All envs of a batch must declare the same metadata, not {declarations[0]} and {other}. "
                "Use a TimeLimit wrapper to give one its own step limit."
            )


def get_time_limit(env: GymnasiumEnv) -> int | None:
    """The length at which `env` truncates its own episodes, or None if it has none or a wrapper hides it."""
    limits: list[int | None] = []
    for layer in list_layers(env):
        if isinstance(layer, wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
        elif isinstance(layer, SyncVectorEnv):
            limits.append(get_longest_limit([get_time_limit(sub_env) for sub_env in layer.envs]))
        elif isinstance(layer, AsyncVectorEnv):
            if all(map(_exposes_time_limit, list_async_wrapper_names(layer))):
                limits.append(get_longest_limit(list(layer.get_attr("_max_episode_steps"))))
        elif isinstance(layer, VectorEnv) and not isinstance(layer, VectorWrapper):
            limits.append(getattr(layer, "max_episode_steps", None))
        # A user's vector wrapper cannot reset a row within a step, so it cannot lengthen its episodes.
        elif isinstance(layer, gymnasium.Wrapper) and (
            not is_library_code(type(layer).step) or type(layer).__name__ in _LENGTH_CHANGING_WRAPPERS
        ):
            break
    return min(filter(None, limits), default=None)


def get_longest_limit(limits: list[int | None]) -> int | None:
    return None if None in limits else max(filter(None, limits))


def _exposes_time_limit(wrapper_names: list[str]) -> bool:
    if "TimeLimit" not in wrapper_names:
        return False
    outer_names = wrapper_names[: wrapper_names.index("TimeLimit")]
    return all(name in wrappers.__all__ and name not in _LENGTH_CHANGING_WRAPPERS for name in outer_names)


def _combines_episodes(wrapper: Any) -> bool:
    """Whether a method of `wrapper` other than its constructor and `reset` resets the inner env."""
    return any(
        "reset" in method.__code__.co_names
        for wrapper_class in type(wrapper).__mro__
        if not is_library_code(wrapper_class)
        for name, method in vars(wrapper_class).items()
        if name not in ("__init__", "reset") and hasattr(method, "__code__")
    )


def _read_metadata(env: Any) -> dict[str, Any]:
    metadata = getattr(env, "metadata", None)
    if not isinstance(metadata, Mapping):
        return {}
    return {key: metadata[key] for key in DECLARATION_KEYS if key in metadata}
