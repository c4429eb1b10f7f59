import numpy as np
import pytest
import torch
from envs.toy_envs import collect_rollout, create_constant_action, open_env

from sise_lightning.tabular.model import FinitePOMDP


def create_random_model(seed):
    """Has transitions and observations of probability 0. Each reward is its own flat index."""
    generator = np.random.default_rng(seed)

    def sample_distributions(*shape):
        weights = generator.random(shape) * (generator.random(shape) < 0.6)
        weights[..., generator.integers(shape[-1])] += 0.1
        return weights / weights.sum(-1, keepdims=True)

    return FinitePOMDP(
        sample_distributions(2, 4, 4),
        sample_distributions(2, 4, 3),
        np.arange(96).reshape(2, 4, 4, 3),
        sample_distributions(4),
    )


@pytest.mark.parametrize("seed", range(4))
def test_outcomes_follow_the_arrays(seed):
    model, count = create_random_model(seed), 100_000
    env = open_env(model, count, seed)
    assert env.restart()[:, 3].all()
    step = env.advance(torch.arange(count)[:, None] % 2)
    cells = step.reward.long()
    assert torch.equal(cells % 3, step.observation.argmax(1))
    expected = (
        np.einsum("s,ast,ato->asto", model.start, model.transition, model.observation).ravel() * count / 2
    )
    assert (np.abs(np.bincount(cells, minlength=96) - expected) <= 5 * np.sqrt(expected)).all()


def test_rewards_that_depend_on_the_observation():
    reward = np.ones((1, 2, 2, 2))
    reward[0, 0] = [[1, 6], [10, -4]]
    model = FinitePOMDP([[[0.25, 0.75], [0, 1]]], [[[0.8, 0.2], [0.4, 0.6]]], reward, [1, 0])
    env = open_env(model, 100_000)
    assert collect_rollout(env, [create_constant_action(env)])[2].mean() == pytest.approx(1.7, abs=0.08)


def test_branches_sample_the_state_from_the_belief():
    env = open_env("tiger", 16)
    env.track_history()
    observations = collect_rollout(env, [create_constant_action(env)] * 2)[1]
    count_difference = (observations[..., 0] - observations[..., 1]).sum(0)
    left_probability = 1 / (1 + (0.15 / 0.85) ** count_difference)
    assert len(count_difference.unique()) == 3
    is_tiger = env.branch(create_constant_action(env, 1), 10_000).reward == -100
    torch.testing.assert_close(is_tiger.float().mean(1), left_probability, atol=0.02, rtol=0)

    env.restart(torch.arange(16) < 8)
    is_tiger = env.branch(create_constant_action(env, 1), 10_000).reward == -100
    torch.testing.assert_close(
        is_tiger.float().mean(1), left_probability.index_fill(0, torch.arange(8), 0.5), atol=0.02, rtol=0
    )


@pytest.mark.parametrize("observe_reward", [False, True])
def test_branches_condition_on_rewards_only_if_observed(observe_reward):
    env = open_env("machine-maintenance", 32, observe_reward=observe_reward)
    assert env.task.model.observe_reward == observe_reward
    env.track_history()
    last_cost = -collect_rollout(env, [create_constant_action(env)] * 6)[2][-1]
    assert len(last_cost.unique()) > 1
    zero_cost_rate = (env.branch(create_constant_action(env), 5000).reward == 0).float().mean(1)
    expected = 0.9 * (last_cost == 0) if observe_reward else torch.full((32,), 0.9**6)
    torch.testing.assert_close(zero_cost_rate, expected, atol=0.03, rtol=0)
