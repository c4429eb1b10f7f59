"""Policies that need no training: a task's reference rule, and uniform random play among legal actions."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from benchmarks.control.gym_envs import create_gym_factory
from benchmarks.control.held_out_tasks import Rule
from benchmarks.control.records import Job, Record
from benchmarks.control.scoring import Evaluator
from sise_lightning.envs.spaces import ActionCodec

IMPORT_STATEMENT = "import gymnasium"


class RandomState(NamedTuple):
    started: Tensor  # [B, 1]
    action: Tensor | None


class RandomAgent:
    """Uniform random play behind the interface of `Agent`."""

    observe_reward, has_action_mask = False, True

    def __init__(self, actions: ActionCodec, seed: int) -> None:
        self.actions, self.generator = actions, torch.Generator().manual_seed(seed)

    def initial_state(self, batch: int) -> RandomState:
        return RandomState(torch.zeros(batch, 1), None)

    def restart(self, state: RandomState, mask: Tensor) -> RandomState:
        return state

    def forward(
        self, state: RandomState, observation: Tensor, reward: Tensor, action_mask: Tensor | None = None
    ) -> RandomState:
        return state._replace(action=self.actions.sample(len(observation), action_mask, self.generator))


def score_rule(env: gymnasium.Env, create_rule: Callable[[], Rule], episode_count: int, seed: int) -> float:
    """The mean return. A rule takes and returns values of the env's spaces, so it runs on `env` itself."""
    reward_sum: Any = 0.0
    for episode_seed in np.random.SeedSequence(seed).generate_state(episode_count).tolist():
        rule, (observation, _), done = create_rule(), env.reset(seed=episode_seed), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(rule.select_action(observation))
            reward_sum, done = reward_sum + reward, terminated or truncated
    return reward_sum / episode_count


def run_job(job: Job) -> Record:
    problem = job.problem
    if job.method == "rule":
        assert problem.create_rule is not None
        with closing(create_gym_factory(problem.env)()) as env:
            score = score_rule(env, problem.create_rule, problem.episode_count, job.seed)
    else:
        with closing(Evaluator(problem, job.seed)) as evaluator:
            score = evaluator.score_agent(RandomAgent(evaluator.env.task.actions, job.seed))
    return {"score": score, "steps": 0, "seconds": 0.0}
