"""Refuses wrappers whose output depends on earlier episodes, such as running normalizers.

Their statistics are not part of the saved agent, so a new env would give it other inputs than in training.
"""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from sise_lightning.envs.context import RandomContext
from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.wrappers import GymnasiumEnv, is_library_code, list_async_wrapper_names, list_layers

_PROBE_EPISODE_LENGTH = 20


def check_stateless(env: GymnasiumEnv) -> None:
    reject_stateful_wrappers(_find_stateful_wrappers(env))


def reject_stateful_wrappers(names: list[str]) -> None:
    if names:
        raise EnvError(
            f"The env is wrapped in {' and '.join(dict.fromkeys(names))}, whose output depends on "
            "statistics of earlier episodes. They are not saved with the agent, which would act differently "
            "in a new env. Remove the wrapper (the trainer normalizes its inputs), or fix its statistics: "
            "update_running_mean = False in Gymnasium, freeze() in TorchRL."
        )


def _find_stateful_wrappers(env: GymnasiumEnv) -> list[str]:
    *wrappers, base = list_layers(env)
    names = [type(wrapper).__name__ for wrapper in wrappers if _is_stateful(wrapper)]
    if isinstance(base, SyncVectorEnv):
        names += [name for sub_env in base.envs for name in _find_stateful_wrappers(sub_env)]
    elif isinstance(base, AsyncVectorEnv):
        has_statistics = base.call("has_wrapper_attr", "update_running_mean")
        if any(has_statistics) and (not all(has_statistics) or any(base.get_attr("update_running_mean"))):
            row_names = list_async_wrapper_names(base)[has_statistics.index(True)]
            names += [name for name in row_names if "Normal" in name] or row_names
    return names


def _is_stateful(wrapper: Any) -> bool:
    if hasattr(type(wrapper), "update_running_mean") or "update_running_mean" in vars(wrapper):
        return bool(wrapper.update_running_mean)
    if isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper):
        return not is_library_code(type(wrapper)) and _depends_on_earlier_episodes(wrapper)
    # Other wrappers may have side effects, so they are not probed.
    return any(type(value).__name__ == "RunningMeanStd" for value in vars(wrapper).values())


def _depends_on_earlier_episodes(wrapper: gymnasium.Wrapper) -> bool:
    """Feeds copies of `wrapper` synthetic episodes that differ only in the first of three."""
    try:
        baseline, repeated, changed = (
            RandomContext(np.random.SeedSequence(0)).call(_probe_wrapper, wrapper, first_seed)
            for first_seed in (0, 0, 3)
        )
    except Exception:  # the wrapper needs the real env, so the probe shows nothing
        return False
    is_deterministic = np.array_equal(baseline, repeated, equal_nan=True)
    return is_deterministic and not np.allclose(baseline, changed, rtol=1e-3, atol=1e-6, equal_nan=True)


def _probe_wrapper(wrapper: gymnasium.Wrapper, first_seed: int) -> np.ndarray:
    """The observations and rewards that a copy of `wrapper` returns in the last synthetic episode."""
    synthetic_env = _SyntheticEnv(wrapper.env)
    probe = deepcopy(wrapper, {id(layer): synthetic_env for layer in list_layers(wrapper.env)})
    probe.action_space.seed(0)
    for seed in (first_seed, 1, 2):
        probe.reset(seed=seed)
        steps = [probe.step(probe.action_space.sample()) for _ in range(_PROBE_EPISODE_LENGTH)]
    return np.array([np.append(flatten(probe.observation_space, step[0]), step[1]) for step in steps])


class _SyntheticEnv(gymnasium.Env):
    """Returns random values from the spaces of `env`, which it never steps."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.observation_space, self.action_space = deepcopy((env.observation_space, env.action_space))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}
