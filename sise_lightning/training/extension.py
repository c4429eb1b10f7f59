"""Decides whether the agent that an extension trained replaces the run's finished agent."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # the t quantile, without the slow import of scipy.stats

from sise_lightning.agent import Agent
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.returns import evaluate_policy, get_scoring_horizon
from sise_lightning.runs.run import Run
from sise_lightning.utils.seeds import Stream, seed_sequence

MIN_SHARE, MAX_SHARE = 0.2, 0.5  # of the added steps, reserved for the comparison
MIN_EPISODES, MAX_EPISODES = 10, 1000  # of each agent
ASSUMED_EPISODE_LENGTH = 500  # of an env without a step limit
CONFIDENCE = 0.8  # one-sided, that the new agent is no worse

log = logging.getLogger("sise_lightning")


class Selection(NamedTuple):
    is_accepted: bool
    step_count: int


def get_reserved_steps(run: Run, env: BatchedEnv) -> int:
    """The steps that the comparison at the end of the pending extension may take."""
    assert run.config.discount is not None
    added_steps = run.config.steps - run.summary["steps"]
    if env.task.step_limit is None:
        length = max(ASSUMED_EPISODE_LENGTH, int(run.summary.get("mean_length", 0)))
    else:
        length = get_scoring_horizon(env.task, run.config.discount)
    episode_count = MIN_EPISODES if env.is_tensor_env else max(MIN_EPISODES, env.num_envs)
    desired_steps = max(MIN_SHARE * added_steps, 2 * episode_count * length)
    return int(min(desired_steps, MAX_SHARE * added_steps, 2 * MAX_EPISODES * length))


def get_training_budget(run: Run, env: BatchedEnv) -> int:
    """The budget of a run that is being extended, less the steps of earlier comparisons and of the next."""
    return run.config.steps - run.selection_steps - get_reserved_steps(run, env)


def is_no_worse(differences: np.ndarray) -> bool:
    """Whether the lower confidence bound of the mean of the paired `differences` is at least 0."""
    if len(differences) < 2:
        return False
    standard_error = differences.std(ddof=1) / len(differences) ** 0.5
    return bool(differences.mean() >= stdtrit(len(differences) - 1, CONFIDENCE) * standard_error)


def select_agent(run: Run, candidate: Agent, env: BatchedEnv, max_steps: int) -> Selection:
    """Scores the run's agent and `candidate` on the same random numbers, in at most `max_steps` steps."""
    config = run.config
    assert config.discount is not None
    seed = seed_sequence(config.seed, Stream.SELECTION_ENVS, steps=config.steps)
    results = [
        evaluate_policy(agent, env, MAX_EPISODES, config.discount, seed, max_steps=max_steps // 2)
        for agent in (run.agent, candidate)
    ]
    pair_count = min(len(episodes.returns) for episodes in results)
    old_scores, new_scores = (episodes.get_scores(env.task)[:pair_count] for episodes in results)
    is_accepted = is_no_worse(new_scores - old_scores)
    if not is_accepted:
        evidence = (
            f"it scored {old_scores.mean():.4g} and the new one {new_scores.mean():.4g} on {pair_count} "
            "episodes, which does not show that the new one is no worse"
            if pair_count > 1
            else f"the remaining {max_steps:,} steps were too few to compare it with the new one"
        )
        log.warning(
            f"The earlier agent stays: {evidence}. A larger --steps continues the new one's training."
        )
    return Selection(is_accepted, sum(episodes.step_count for episodes in results))
