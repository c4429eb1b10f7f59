"""Default settings on tasks whose scale, horizon or action space is unusual. Each optimum is known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import sise_lightning


def fit_return(env, out, steps, episodes=30):
    run = sise_lightning.fit(env, out=out, steps=steps, episodes=episodes, progress=False, report=False)
    assert run.summary["steps"] <= steps
    return run.summary["return"]


class Recall(gymnasium.Env):
    """Ten steps, each showing a random bit. `compute_reward` takes the action and the previous bit."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, action_space, compute_reward, outlier_rate=0.0):
        self.action_space, self.compute_reward, self.outlier_rate = action_space, compute_reward, outlier_rate

    def get_observation(self):
        return np.array([9999 if self.np_random.random() < self.outlier_rate else self.bits[-1]], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = [int(self.np_random.integers(2))] * 2
        return self.get_observation(), {}

    def step(self, action):
        reward = float(self.compute_reward(action, self.bits[-2]))
        self.bits.append(int(self.np_random.integers(2)))
        return self.get_observation(), reward, len(self.bits) == 12, False, {}


@pytest.mark.parametrize(("offset", "outlier_rate"), [(1000, 0), (-100, 0), (0, 0.01)])
def test_reward_offsets_and_outliers_do_not_prevent_learning(tmp_path, offset, outlier_rate):
    def create_env():
        return Recall(Discrete(2), lambda action, bit: offset + (action == bit), outlier_rate)

    assert fit_return(create_env, tmp_path, 2000, episodes=100) - 10 * offset >= 9.7


def test_the_best_of_100_actions_is_saved(tmp_path):
    def create_env():
        return Recall(Discrete(100), lambda action, bit: {3: 1, 77: 2}.get(action, 0))

    assert fit_return(create_env, tmp_path, 5000) == 20


def test_a_small_action_is_found_within_wide_bounds(tmp_path):
    def create_env():
        return Recall(Box(-10, 10, (1,)), lambda action, bit: max(0, 1 - abs(action[0] - (bit - 0.5))))

    assert fit_return(create_env, tmp_path, 5000) > 8  # the constant action 0 returns 5


def test_discrete_components_are_chosen_jointly(tmp_path):
    # Alone, each component says nothing about the reward.
    def create_env():
        return Recall(
            MultiDiscrete([2, 3, 2]), lambda action, bit: action.sum() % 2 == bit and action[1] != 1
        )

    assert fit_return(create_env, tmp_path, 2000) > 9.5


def test_the_parts_of_a_mixed_action_are_chosen_jointly(tmp_path):
    def compute_reward(action, bit):
        return (action["mode"] == bit) * (1 - abs(action["level"][0] - (action["mode"] - 0.5)))

    space = Dict(mode=Discrete(2), level=Box(-1, 1, (1,)))
    assert fit_return(lambda: Recall(space, compute_reward), tmp_path, 3000) > 8


class Shop(gymnasium.Env):
    """Four items worth 1 to 4, two in stock at each of ten steps. The reward is minus the regret."""

    observation_space, action_space = Box(0, 1, (4,), np.float32), Discrete(4)

    def sample_stock(self):
        self.mask = self.np_random.permutation(np.array([1, 1, 0, 0], np.int8))
        return self.mask.astype(np.float32), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_stock()

    def step(self, action):
        assert self.mask[action], f"action {action} is masked"
        self.step_count, reward = self.step_count + 1, float(action - np.flatnonzero(self.mask)[-1])
        observation, info = self.sample_stock()
        return observation, reward, self.step_count == 10, False, info


def test_the_best_legal_action_is_learned_and_no_masked_one_is_taken(tmp_path):
    assert fit_return(Shop, tmp_path, 1000) == 0


class TwoSeasons(gymnasium.Env):
    """One episode of 1,000 steps. Action 0 earns 1 in its first half, and action 1 in its second."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        reward = float(action == self.step_count // 500)
        self.step_count += 1
        return int(self.step_count >= 500), reward, self.step_count == 1000, False, {}


def test_the_end_of_a_long_episode_is_reached(tmp_path):
    assert fit_return(TwoSeasons, tmp_path, 4000, episodes=1) == 1000


class DelayedReward(gymnasium.Env):
    """The first action selects 1 now or 3 on the 100th and last step."""

    observation_space, action_space = Box(0, 1, (2,), np.float32), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = self.is_delayed = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.step_count += 1
        self.is_delayed = int(action) if self.step_count == 1 else self.is_delayed
        terminated = self.step_count == 100
        reward = 3 * terminated if self.is_delayed else self.step_count == 1
        observation = np.array([self.step_count / 100, self.is_delayed], np.float32)
        return observation, float(reward), terminated, False, {}


def test_the_undiscounted_return_is_optimized(tmp_path):
    assert fit_return(DelayedReward, tmp_path, 20_000, episodes=1) == 3
