"""The built-in tasks against their known values."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from envs.toy_envs import collect_rollout, create_constant_action, open_env, sample_actions

from sise_lightning.envs.registry import load_finite_model
from sise_lightning.utils.errors import InputError


def compute_optimal_value(model, depth):
    """Value iteration over the beliefs within `depth` steps of the start; deeper ones count as worst."""
    beliefs, index, edges = [(model.start, 0)], {tuple(model.start.round(6)): 0}, []
    for belief_index, (belief, steps) in enumerate(beliefs):
        joint = np.einsum("s,ast,ato->aot", belief, model.transition, model.observation)
        for action, observation in zip(*np.nonzero(joint.sum(2)), strict=True):
            probability = joint[action, observation].sum()
            key = tuple((joint[action, observation] / probability).round(6))
            if key not in index and steps < depth:
                index[key] = len(beliefs)
                beliefs.append((joint[action, observation] / probability, steps + 1))
            edges.append((belief_index, action, index.get(key, -1), probability))
    source, action, target, probability = map(np.array, zip(*edges, strict=True))
    rewards = np.array([model.expected_reward @ belief for belief, _ in beliefs])
    value = np.zeros(len(beliefs))
    for _ in range(400):
        q = rewards.copy()
        np.add.at(q, (source, action), model.discount * probability * np.append(value, -1e4)[target])
        value = q.max(1)
    return value[0]


@pytest.mark.parametrize(
    ("name", "depth", "optimum"),
    [("tiger", 5, 19.3714), ("voicemail", 60, 3.4620), ("machine-maintenance", 12, -14.9743)],
)
def test_optimal_values(name, depth, optimum):
    assert compute_optimal_value(load_finite_model(name), depth) == pytest.approx(optimum, abs=2e-4)


def test_machine_value_without_maintenance():
    env = open_env("machine-maintenance", 2000)
    before, _, reward, _, truncated = collect_rollout(env, [create_constant_action(env)] * 300)
    assert (0.95 ** torch.arange(300.0) @ reward).mean() == pytest.approx(-47.15, abs=1.5)
    assert before[0, :, 0].all() and before[1:, :, 4].all() and truncated.any(1).nonzero().tolist() == [[299]]


def test_grid_transitions_and_rewards():
    model = load_finite_model("grid-4x4")
    assert model.transition[:, [0, 6, 14]].argmax(2).T.tolist() == [
        [0, 4, 1, 0],
        [2, 10, 7, 5],
        [10, 14, 15, 13],
    ]
    assert np.argwhere(model.expected_reward == 1).tolist() == [[1, 11], [2, 14]]
    assert model.expected_reward.sum() == 2 and model.observation[0].argmax(1).tolist() == [0] * 15 + [1]
    np.testing.assert_allclose([model.start, *model.transition[:, 15]], [[1 / 15] * 15 + [0]] * 5)


@pytest.mark.parametrize(("name", "columns"), [("cartpole", [0, 2, 3]), ("cartpole-no-velocity", [0, 2])])
def test_cartpole_follows_gymnasium(name, columns):
    env = open_env(name, 8, args={"start_spread": 0})
    actions = sample_actions(env, 120)
    _, observation, reward, terminated, _ = collect_rollout(env, actions)
    assert terminated.any(0).all() and (reward == 1).all() and env.task.step_limit == 200
    reference = gymnasium.make("CartPole-v1").unwrapped
    reference.theta_threshold_radians = math.radians(15)
    for row in range(8):
        reference.reset(options={"low": 0, "high": 0})
        for time in range(int(terminated[:, row].int().argmax()) + 1):
            state, _, is_terminated, _, _ = reference.step(int(actions[time, row]))
            np.testing.assert_allclose(observation[time, row], state[columns], atol=1e-3)
            assert is_terminated == terminated[time, row]


def test_cartpole_branches_are_the_next_step():
    env = open_env("cartpole-no-velocity")
    env.track_history()
    collect_rollout(env, [create_constant_action(env)] * 3)
    draws = env.branch(create_constant_action(env, 1), 3)
    torch.testing.assert_close(
        draws.observation[:, 2], env.advance(create_constant_action(env, 1)).observation
    )


@pytest.mark.parametrize(("start", "reward", "variance"), [(1.4, 0, 0.5 * 4.6**2 + 0.01), (6, -1, 0.01)])
def test_light_dark_noise_and_reward(start, reward, variance):
    env = open_env("light-dark", 50_000, args={"start_mean": start, "start_deviation": 0})
    _, observation, rewards, _, _ = collect_rollout(env, [create_constant_action(env, -1)])
    assert observation.mean() == pytest.approx(start - 1, abs=0.05)
    assert observation.var() == pytest.approx(variance, rel=0.03)
    assert (rewards == reward).all()


def test_light_dark_filter_matches_the_kalman_filter_under_even_noise():
    env = open_env("light-dark", 4, args={"noise_growth": 0, "noise_floor": 1})
    env.track_history()
    before, after, *_ = collect_rollout(env, [create_constant_action(env, 0.5)])
    precision = 1 / 4 + 2
    start = (2 / 4 + before[0] + after[0] - 0.5) / precision
    draws = env.branch(create_constant_action(env, -1), 40_000).observation
    torch.testing.assert_close(draws.mean(1), start - 0.5, atol=0.03, rtol=0)
    torch.testing.assert_close(draws.var(1), torch.full((4, 1), 1 / precision + 1), atol=0.05, rtol=0)


def test_light_dark_filter_uses_observed_rewards():
    env = open_env("light-dark", 64, observe_reward=True)
    env.track_history()
    reward = collect_rollout(env, [create_constant_action(env, -1)])[2][0]
    assert len(reward.unique()) == 2
    assert (env.branch(create_constant_action(env, 0), 100).reward == reward[:, None]).all()


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("tiger", {"accuracy": 85}, "accuracy must be a finite number from 0 to 1"),
        ("voicemail", {"ask_reward": "low"}, "ask_reward"),
        ("grid-4x4", {"rows": 10**6}, "too large"),
        ("machine-maintenance", {"run_costs": [0, 1]}, "one length"),
        ("cartpole", {"cart_mass": 0}, "cart_mass"),
        ("cartpole", {"gravty": 1}, "Closest match: 'gravity'"),
        ("light-dark", {"step_limit": 0}, "step_limit"),
        ("light-dark", {"light": math.nan}, "light"),
    ],
)
def test_bad_arguments_are_named(name, args, message):
    with pytest.raises(InputError, match=message):
        open_env(name, args=args)
