from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.control import scoring
from benchmarks.control.gym_envs import AppendLastAction, create_gym_factory
from benchmarks.control.problems import Problem
from benchmarks.control.scoring import Evaluator, compute_blind_value
from env_plugins.tiger import tiger
from sise_lightning.agent import AgentState
from sise_lightning.envs.registry import make_env
from sise_lightning.tabular import FinitePOMDP

# Each action earns 1 in one state and moves to the other, where repeating it earns 0.
ALTERNATING_MODEL = FinitePOMDP(
    [[[0, 1], [0, 1]], [[1, 0], [1, 0]]], np.ones((2, 2, 1)), np.eye(2), [1, 0], 0.9
)


class CyclicAgent:
    observe_reward = has_action_mask = False

    def __init__(self, *actions):
        self.actions = torch.tensor(actions)

    def initial_state(self, batch):
        return AgentState(torch.zeros(batch, 1, dtype=torch.long), None, None, torch.zeros(batch, 1))

    def forward(self, state, observation, reward, action_mask):
        return state._replace(memory=state.memory + 1, action=self.actions[state.memory % len(self.actions)])


@pytest.fixture(autouse=True)
def use_few_episodes(monkeypatch):
    monkeypatch.setattr(scoring, "FINITE_STEP_COUNT", 0)


def test_blind_policy_on_tiger_always_listens():
    assert compute_blind_value(tiger()) == pytest.approx(-1 / 0.05)


def test_blind_policy_is_random_if_that_beats_constant_actions():
    assert compute_blind_value(ALTERNATING_MODEL) == pytest.approx(0.5 / 0.1)


@pytest.mark.parametrize(("actions", "score"), [((0, 1), 1), ((0,), (1 - 5) / (10 - 5))])
def test_infinite_horizon_scores_are_normalized_from_blind_to_best(actions, score):
    problem = Problem("alternating", replace(ALTERNATING_MODEL, step_limit=3), best=10)
    assert Evaluator(problem, 0).score_agent(CyclicAgent(*actions)) == pytest.approx(score, abs=1e-3)


def test_rewards_are_those_expected_under_the_belief():
    open_value = -45 / 0.05
    score = Evaluator(Problem("tiger", tiger(), best=20), 0).score_agent(CyclicAgent(1))
    assert score == pytest.approx((open_value + 20) / 40, abs=3e-3)


def test_task_without_a_best_value_is_scored_by_its_return():
    assert Evaluator(Problem("tiger", "tiger"), 0).score_agent(CyclicAgent(1)) == pytest.approx(-45 * 20)
    assert Evaluator(Problem("tiger", "tiger"), 0).score_agent(CyclicAgent(0)) == pytest.approx(-20)


def test_gymnasium_tiger_follows_the_rules():
    env = create_gym_factory("tiger")()
    env.reset(seed=0)
    is_correct = []
    for _ in range(2000):
        assert env.reset()[0] == 2
        observation, cost, *_ = env.step(0)
        assert cost == -1
        is_correct.append(env.step(2 - observation)[1] == 10)
    assert np.mean(is_correct) == pytest.approx(0.85, abs=0.025)
    assert [env.step(0)[3] for _ in range(18)] == [False] * 17 + [True]


@pytest.mark.parametrize(("name", "action"), [("cartpole-no-velocity", 1), ("light-dark", [-0.25])])
def test_gymnasium_envs_agree_with_the_built_in_tasks(name, action):
    episodes, steps = 400, 8
    env, batch = create_gym_factory(name)(), make_env(name, episodes, np.random.SeedSequence(0))
    gymnasium_results = []
    for seed in range(episodes):
        env.reset(seed=seed)
        gymnasium_results.append(np.hstack([env.step(action) for _ in range(steps)][-1][:2]))
    batch.restart()
    step = [batch.advance(torch.tensor(action).expand(episodes, 1)) for _ in range(steps)][-1]
    tensor_results = np.c_[step.observation, step.reward]
    assert (abs(np.mean(gymnasium_results, 0) - tensor_results.mean(0)) <= 0.25 * tensor_results.std(0)).all()
    assert np.std(gymnasium_results, 0) == pytest.approx(tensor_results.std(0), rel=0.2)


def test_peer_observes_its_last_action_and_no_reward():
    env = AppendLastAction(create_gym_factory(tiger(accuracy=1, left_probability=1))())
    assert env.reset(seed=0)[0].tolist() == [0, 0, 1, 0, 0, 0]
    assert env.step(0)[0].tolist() == [1, 0, 0, 1, 0, 0]


def test_gymnasium_mdp_shows_its_first_state():
    identity = np.stack([np.eye(2)] * 2)
    model = FinitePOMDP(identity, identity, np.eye(2), [0.5, 0.5], 0.5, start_observation="state")
    env = create_gym_factory(model)()
    assert {(env.reset(seed=seed)[0], env.step(1)[1]) for seed in range(20)} == {(0, 0), (1, 1)}
