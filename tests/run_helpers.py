"""Cheap runs through the public interface, and environments that exercise `fit`."""

import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import sise_lightning

DEFAULTS = {"episodes": 0, "progress": False, "report": False}
QUICK_DEFAULT = {"config": None, "control.effort": 0.05}  # the default learner, with very few cycles


def fit_run(out, env="tiger", **settings):
    return sise_lightning.fit(env, out=out, **{"config": "rpg", "steps": 1000} | DEFAULTS | settings)


def resume_run(out, env=None, **settings):
    return sise_lightning.fit(env, out=out, resume=True, **{"progress": False, "report": False} | settings)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


class Bandit(gymnasium.Env):
    """Episodes of five steps. Each step earns `action_rewards[action]`."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def __init__(self, action_rewards=(0, 1)):
        self.action_rewards = action_rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_index = 0
        return int(self.np_random.integers(2)), {}

    def step(self, action):
        self.step_index += 1
        reward = float(self.action_rewards[int(action)])
        return int(self.np_random.integers(2)), reward, self.step_index == 5, False, {}


class BanditFactory:
    """Counts the steps of all its envs, and raises SIGINT at step `interrupt_at`."""

    def __init__(self, interrupt_at=np.inf):
        self.step_count, self.interrupt_at = 0, interrupt_at

    def __call__(self):
        return gymnasium.wrappers.TransformReward(Bandit(), self.count_step)

    def count_step(self, reward):
        self.step_count += 1
        if self.step_count == self.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return reward
