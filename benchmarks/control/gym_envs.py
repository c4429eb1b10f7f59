"""The built-in tasks as thin Gymnasium envs, so that the peers and the learner can train on the same one."""

import math
from bisect import bisect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

from benchmarks.control.tasks import EpisodicEnv, StepResult
from env_plugins.cartpole import CartPole
from env_plugins.light_dark import LightDark
from sise_lightning.envs.builders import create_env
from sise_lightning.envs.finite import FiniteDynamics
from sise_lightning.envs.simulator import DECLARATION_KEYS, Task
from sise_lightning.envs.sources import resolve_env
from sise_lightning.envs.spaces import ObservationCodec
from sise_lightning.tabular import FinitePOMDP

# Cumulative probabilities, and the next state, observation and reward of each interval between them.
type OutcomeTable = tuple[list[float], list[tuple[int, int, float]]]


class _TaskEnv(EpisodicEnv):
    """Has the spaces, the declarations and the step limit of `task`."""

    def __init__(self, task: Task) -> None:
        self.observation_space, self.action_space = task.observations.space, task.actions.space
        self.metadata = {name: getattr(task, name) for name in DECLARATION_KEYS}
        self.episode_length = task.step_limit


def _create_outcome_table(model: FinitePOMDP, action: int, state: int) -> OutcomeTable:
    joint = model.transition[action, state, :, None] * model.observation[action]
    states, observations = np.nonzero(joint)
    rewards = np.broadcast_to(model.reward[action, state, states, observations], states.shape)
    outcomes = zip(states.tolist(), observations.tolist(), rewards.tolist(), strict=True)
    return joint[states, observations].cumsum()[:-1].tolist(), list(outcomes)


class FiniteEnv(_TaskEnv):
    def __init__(self, task: Task, get_outcome_table: Callable[[int, int], OutcomeTable]) -> None:
        super().__init__(task)
        assert task.model is not None
        self.model, self.get_outcome_table = task.model, get_outcome_table
        self.start_thresholds = task.model.start.cumsum()[:-1].tolist()

    def start_episode(self) -> Any:
        self.state = bisect(self.start_thresholds, self.np_random.random())
        if self.model.is_mdp:
            return self.state
        observation = self.model.start_observation
        return self.model.n_observations if observation is None else observation

    def apply_action(self, action: Any) -> tuple[int, float, bool]:
        thresholds, outcomes = self.get_outcome_table(int(action), self.state)
        self.state, observation, reward = outcomes[bisect(thresholds, self.np_random.random())]
        return observation, reward, False


class PartialCartPoleEnv(_TaskEnv):
    """Gymnasium's own physics, with the task's limit on the angle and its hidden velocities."""

    def __init__(self, dynamics: CartPole) -> None:
        super().__init__(dynamics.task)
        self.physics = CartPoleEnv()
        self.physics.theta_threshold_radians = math.radians(dynamics.angle_limit_degrees)
        self.observed_columns = np.array([0, 2, 3][: dynamics.observation_size])

    def start_episode(self) -> np.ndarray:
        self.physics.np_random = self.np_random
        return self.physics.reset()[0][self.observed_columns]

    def apply_action(self, action: Any) -> tuple[np.ndarray, float, bool]:
        state, reward, terminated, _, _ = self.physics.step(action)
        return state[self.observed_columns], float(reward), terminated


class LightDarkEnv(_TaskEnv):
    def __init__(self, dynamics: LightDark) -> None:
        super().__init__(dynamics.task)
        self.dynamics = dynamics

    def _observe(self) -> np.ndarray:
        dynamics = self.dynamics
        variance = dynamics.noise_growth * (self.position - dynamics.light) ** 2 + dynamics.noise_floor
        return np.array([self.np_random.normal(self.position, variance**0.5)], np.float32)

    def start_episode(self) -> np.ndarray:
        self.position = self.np_random.normal(self.dynamics.start_mean, self.dynamics.start_deviation)
        return self._observe()

    def apply_action(self, action: Any) -> tuple[np.ndarray, float, bool]:
        dynamics = self.dynamics
        self.position += min(max(float(action[0]), -dynamics.max_move), dynamics.max_move)
        return self._observe(), dynamics.away_reward * (abs(self.position) > dynamics.home_radius), False


def create_gym_factory(source: Any) -> Callable[[], gymnasium.Env]:
    """A factory of Gymnasium envs for a built-in task, a finite POMDP, or any source of a Gymnasium env."""
    env = create_env(factory := resolve_env(source))
    if isinstance(env, FinitePOMDP):
        return partial(FiniteEnv, FiniteDynamics(env).task, cache(partial(_create_outcome_table, env)))
    if isinstance(env, CartPole):
        return partial(PartialCartPoleEnv, env)
    if isinstance(env, LightDark):
        return partial(LightDarkEnv, env)
    env.close()
    return factory


class AppendLastAction(gymnasium.Wrapper):
    """A peer's input: the flattened observation, then the flattened last action (zeros at a reset)."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_codec = ObservationCodec(env.observation_space)
        self.action_codec = ObservationCodec(env.action_space)
        self.frame_size = self.observation_codec.size + self.action_codec.size
        self.observation_space = Box(-np.inf, np.inf, (self.frame_size,))

    def _create_frame(self, observation: Any) -> np.ndarray:
        frame = np.zeros(self.frame_size, np.float32)
        self.observation_codec.write(frame, observation)
        return frame

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self._create_frame(self.env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        frame = self._create_frame(observation)
        self.action_codec.write(frame[self.observation_codec.size :], action)
        return frame, float(reward), terminated, truncated, {}
