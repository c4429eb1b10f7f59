"""Small envs and helpers that the tests in this directory share."""

import random

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from sise_lightning.envs.registry import make_env


def open_env(env, num_envs=2, seed=0, **options):
    return make_env(env, num_envs, np.random.SeedSequence(seed), **options)


def create_constant_action(env, value=0):
    return torch.full((env.num_envs, env.task.actions.components), value, dtype=env.task.actions.dtype)


def collect_rollout(env, actions):
    """Columns [T, B, ...]: observation before, then the four fields of the step."""
    observation, rows = env.restart(), []
    for action in actions:
        step = env.advance(action)
        rows.append((observation, *step))
        finished = step.terminated | step.truncated
        observation = env.restart(finished) if finished.any() else step.observation
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def sample_actions(env, steps):
    torch.manual_seed(0)
    return env.action_spec.rand((steps,))


def are_equal(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


class Counter(gymnasium.Env):
    """Shows its step count, in one buffer that it reuses. Each reward is 1. `edit` may change a result."""

    def __init__(self, length=3, edit=None):
        self.observation_space, self.action_space = Box(0, 1e6, (1,)), Discrete(2)
        self.length, self.edit, self.count = length, edit, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        result = self.count, 1.0, bool(self.count[0] >= self.length), False, {}
        return self.edit(*result) if self.edit else result


class Variant(Counter):
    """Its reward is the attribute `value`. It counts the calls of `step`."""

    def __init__(self, value=1.0, length=3):
        super().__init__(length)
        self.value, self.step_calls = value, 0

    def step(self, action):
        self.step_calls += 1
        observation, _, *rest = super().step(action)
        return observation.copy(), self.value, *rest

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0].copy(), {}


class GlobalRandom(Counter):
    """Its reward is drawn from the global generators of Python, NumPy and torch."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.normal() + torch.rand(()).item(), *rest


class Shop(gymnasium.Env):
    """Two of four actions are legal at each step, and none at the end. The observation is the mask."""

    observation_space, action_space = Box(0, 1, (4,)), Discrete(4)

    def sample_stock(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0])) * (self.step_count < 3)
        return self.mask.astype(np.float32), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_stock()

    def step(self, action):
        assert self.mask[action]
        self.step_count += 1
        observation, info = self.sample_stock()
        return observation, 1.0, self.step_count == 3, False, info


def assert_three_step_episodes(env):
    before, after, reward, terminated, truncated = collect_rollout(env, [create_constant_action(env)] * 9)
    assert before[..., 0].T.tolist() == [[0, 1, 2] * 3] * env.num_envs
    assert torch.equal(after, before + 1) and torch.equal(terminated, after[..., 0] == 3)
    assert (reward == 1).all() and not truncated.any()
    env.close()


def assert_masks_match_observations(env):
    """For `Shop`, with the rows' episodes out of phase where the env allows it."""
    assert env.task.has_action_mask
    observation = env.restart()
    for step_index in range(8):
        assert env.action_mask.dtype == torch.bool and torch.equal(env.action_mask, observation.bool())
        step = env.advance(env.task.actions.sample(env.num_envs, env.action_mask))
        assert torch.equal(env.action_mask, step.observation.bool() | step.terminated[:, None])
        observation = env.restart(step.terminated | (torch.arange(env.num_envs) == step_index))
    env.close()
