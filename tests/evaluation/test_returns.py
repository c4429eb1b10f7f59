from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from evaluation.scoring_cases import (
    KEEP_OR_SELL,
    MATCHING_MDP,
    Deterministic,
    MatchBit,
    PrivateSeed,
    RareReward,
    ScriptedAgent,
)

from sise_lightning.envs.registry import make_env
from sise_lightning.evaluation import returns, summary
from sise_lightning.evaluation.returns import evaluate_policy
from sise_lightning.evaluation.summary import compute_optimum, summarize_episodes
from sise_lightning.tabular import FinitePOMDP, read_pomdp

SEED = np.random.SeedSequence(0)
CONSTANT_REWARD = FinitePOMDP([[[1]]], [[[1]]], [[1]])


def compute_summary(source, agent=None, episodes=100, num_envs=10, **options):
    with closing(make_env(source, num_envs, SEED, **options)) as env:
        discount = 1.0 if env.task.discount is None else env.task.discount
        results = evaluate_policy(agent or ScriptedAgent(), env, episodes, discount, SEED)
    return summarize_episodes(results, env.task, discount)


@pytest.fixture
def read_model(tmp_path):
    def read(text):
        (tmp_path / "model.pomdp").write_text(text)
        return read_pomdp(tmp_path / "model.pomdp")

    return read


@pytest.mark.parametrize(
    ("step_limit", "expected_score", "expected_optimum"), [(None, 66.89, 66.89), (100, 52.06, 63.09)]
)
def test_score_and_optimum_share_the_horizon(read_model, step_limit, expected_score, expected_optimum):
    result = compute_summary(read_model(KEEP_OR_SELL), ScriptedAgent(0), episodes=2, step_limit=step_limit)
    assert result["discounted_return"] == pytest.approx(expected_score, abs=0.02)
    assert result["optimal"] == pytest.approx(dict.fromkeys(("lower", "upper"), expected_optimum), abs=0.02)
    assert (result["horizon"], result["cut_episodes"]) == (step_limit, 0)


def test_heavenhell_optimum_has_an_infinite_horizon(pomdp_dir, monkeypatch):
    # The gap ends the planning, and not the clock.
    monkeypatch.setattr(summary, "PLANNING_SECONDS", 600)
    monkeypatch.setattr(summary, "PLANNING_TOLERANCE", 0.05)
    task = make_env(pomdp_dir / "files/heavenhell_1.pomdp", 1, SEED).task
    optimum = compute_optimum(task, 0.99)
    assert 13 < optimum["lower"] <= 13.8596 and 13.8585 <= optimum["upper"] < 15


@pytest.mark.parametrize(
    ("settings", "expected", "horizon", "cut_count"),
    [
        ({"discount": 0}, 1, None, 0),
        ({}, 20, None, 0),
        ({"discount": 0.999999}, 1e6, None, 2),
        ({"discount": 1}, 100, 100, 0),
        ({"score": "return"}, 100, 100, 0),
    ],
)
def test_any_discount_has_a_score(settings, expected, horizon, cut_count, monkeypatch):
    monkeypatch.setattr(returns, "MAX_EPISODE_LENGTH", 500)
    result = compute_summary(
        replace(CONSTANT_REWARD, **settings), ScriptedAgent(0, observe_reward=True), episodes=2
    )
    assert result[result["score"]] == pytest.approx(expected)
    assert result["optimal"]["upper"] == pytest.approx(expected)
    assert (result["horizon"], result["cut_episodes"]) == (horizon, cut_count)


@pytest.mark.parametrize("observe_reward", [False, True])
def test_mdp_shows_its_first_state(read_model, observe_reward):
    agent = ScriptedAgent(observe_reward=observe_reward)
    result = compute_summary(read_model(MATCHING_MDP), agent, observe_reward=observe_reward)
    assert result["discounted_return"] == pytest.approx(2)
    assert result["optimal"] == pytest.approx({"lower": 2, "upper": 2})


@pytest.mark.parametrize(
    "create_env",
    [
        lambda index: PrivateSeed(),
        lambda index: PrivateSeed(skipped_episodes=index),
        lambda index: PrivateSeed(are_bits_private=False),
    ],
    ids=["identical", "shifted", "shared noise"],
)
@pytest.mark.parametrize("episodes", [40, 100])
def test_copies_of_one_random_stream_count_once(create_env, episodes):
    indices = count()
    result = compute_summary(lambda: create_env(next(indices)), episodes=episodes, num_envs=6)
    stream = 10 + 10 * np.random.default_rng(7).normal(size=episodes)
    assert result["episodes"] == episodes
    assert result["return"] == pytest.approx(stream.mean(), abs=1e-4)
    assert result["return_se"] == pytest.approx(stream.std(ddof=1) / episodes**0.5, abs=1e-4)


@pytest.mark.parametrize(("episodes", "num_envs"), [(100, 10), (3, 10), (5, 1)])
def test_deterministic_env_scores_without_error(episodes, num_envs):
    result = compute_summary(Deterministic, episodes=episodes, num_envs=num_envs)
    assert (result["return"], result["return_se"], result["episodes"]) == (10, 0, episodes)


@pytest.mark.parametrize("source", [RareReward, MatchBit, lambda: MatchBit(length=1)])
def test_episodes_that_agree_by_chance_all_count(source):
    with closing(make_env(source, 10, SEED)) as env:
        results = evaluate_policy(ScriptedAgent(0), env, 500, 1.0, SEED)
        assert results.step_count == results.lengths.sum() == env.step_count
    assert len(results.returns) == 500


@pytest.mark.parametrize(("max_steps", "expected_count"), [(5, 0), (59, 4), (60, 6)])
def test_max_steps_is_a_hard_limit_that_keeps_whole_episodes(max_steps, expected_count):
    with closing(make_env(MatchBit, 2, SEED)) as env:
        results = evaluate_policy(ScriptedAgent(), env, 100, 1.0, SEED, max_steps=max_steps)
    assert results.returns.tolist() == [10] * expected_count and results.step_count <= max_steps


def test_tensor_env_is_not_stepped():
    env = make_env("tiger", 4, SEED)
    results = evaluate_policy(ScriptedAgent(0), env, 50, 1.0, SEED)
    assert (env.step_count, results.step_count) == (0, 50 * 20)
