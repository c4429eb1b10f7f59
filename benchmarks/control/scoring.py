"""Scores every agent on the same simulator, seeds and number of episodes."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.control.problems import Problem
from sise_lightning.envs.registry import load_finite_model, make_env
from sise_lightning.evaluation.returns import evaluate_policy, get_scoring_horizon
from sise_lightning.tabular import FinitePOMDP
from sise_lightning.utils.seeds import Stream, seed_sequence

MAX_FOREIGN_ENVS = 10
FINITE_STEP_COUNT = 600_000  # about a second of scoring
MIN_FINITE_EPISODES = 200


def compute_blind_value(model: FinitePOMDP) -> float:
    """The infinite-horizon value of the best constant action, or of uniform random play if that is higher."""
    policies = [*zip(model.transition, model.expected_reward, strict=True)]
    policies.append((model.transition.mean(0), model.expected_reward.mean(0)))
    identity = np.eye(model.n_states)
    return max(
        float(model.start @ np.linalg.solve(identity - model.discount * transition, rewards))
        for transition, rewards in policies
    )


class Evaluator:
    """Scores a problem with a best value by the normalized discounted value, and any other by its return."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.best_value, self.seed = problem.best, seed_sequence(seed, Stream.EVALUATION_ENVS)
        if problem.best is None:
            self.episode_count = problem.episode_count
            self.env = make_env(problem.env, min(self.episode_count, MAX_FOREIGN_ENVS), self.seed)
            return
        model = replace(load_finite_model(problem.env), score="discounted", step_limit=None)
        self.env, self.blind_value = make_env(model, 1, self.seed), compute_blind_value(model)
        relative_step_cost = 1 + model.n_states**2 / 20_000  # of the belief update
        episode_cost = get_scoring_horizon(self.env.task, model.discount) * relative_step_cost
        self.episode_count = max(MIN_FINITE_EPISODES, int(FINITE_STEP_COUNT / episode_cost))

    def score_agent(self, agent: Any) -> float:
        """`agent` is an `Agent`, or has the same `initial_state`, `forward` and `restart`."""
        discount = self.env.task.discount or 1.0
        episodes = evaluate_policy(agent, self.env, self.episode_count, discount, self.seed)
        if self.best_value is None:
            return float(episodes.returns.mean())
        value = float(episodes.discounted_returns.mean())
        return (value - self.blind_value) / (self.best_value - self.blind_value)

    def close(self) -> None:
        self.env.close()
