"""The returns of an agent on independent episodes."""

import math
import time
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sise_lightning.agent import Agent
from sise_lightning.envs.batched import BatchedEnv, Task
from sise_lightning.evaluation.independence import select_independent
from sise_lightning.evaluation.rollout import Transition, prepare_env, roll_out
from sise_lightning.tabular import FinitePOMDP, update_belief

MAX_EPISODE_LENGTH = 20_000  # applies where the problem has no step limit
MAX_BATCH_SIZE = 1000
# An infinite-horizon problem is simulated until discount ** steps falls to TAIL_WEIGHT.
TAIL_WEIGHT, MIN_SCORING_HORIZON = 1e-3, 100

_EPISODE = np.dtype(
    [("return", float), ("discounted_return", float), ("length", int), ("is_cut", bool), ("hash", np.int64)]
)


@dataclass(frozen=True)
class Episodes:
    """Arrays with an entry for each independent episode."""

    returns: np.ndarray
    discounted_returns: np.ndarray
    lengths: np.ndarray
    cut_count: int  # episodes stopped before their end, or before TAIL_WEIGHT
    step_count: int  # simulator steps, including those of episodes that were not counted

    def get_scores(self, task: Task) -> np.ndarray:
        return self.discounted_returns if task.score == "discounted" else self.returns


def get_horizon(task: Task, discount: float) -> int | None:
    """The step limit of the problem, which an infinite-horizon model lacks although its simulator has one."""
    return task.step_limit if task.model is None else task.model.get_horizon(discount)


def get_scoring_horizon(task: Task, discount: float) -> int:
    """The maximum number of steps that `evaluate_policy` simulates in one episode."""
    if horizon := get_horizon(task, discount):
        return horizon
    if task.model is None:
        return MAX_EPISODE_LENGTH
    step_count = math.ceil(math.log(TAIL_WEIGHT, max(discount, TAIL_WEIGHT)))
    return min(max(step_count, MIN_SCORING_HORIZON), MAX_EPISODE_LENGTH)


class _ExpectedRewards:
    """E[r | history, action] instead of the sampled reward: the same mean, with a much lower variance."""

    def __init__(self, model: FinitePOMDP, num_envs: int) -> None:
        self.model, self.beliefs = model, np.tile(model.start, (num_envs, 1))

    def __call__(self, transition: Transition) -> np.ndarray:
        actions = transition.state.action[:, 0].cpu().numpy()
        if self.model.is_mdp:
            return self.model.expected_reward[actions, transition.observation.cpu().numpy().argmax(1)]
        rewards = np.einsum("bs,bs->b", self.beliefs, self.model.expected_reward[actions])
        observations = transition.step.observation.cpu().numpy().argmax(1)
        self.beliefs = update_belief(self.model, self.beliefs, actions, observations)
        return rewards


def _run_batch(
    agent: Agent, env: BatchedEnv, discount: float, length: int, is_infinite_horizon: bool, deadline: float
) -> np.ndarray:
    """The first episode of each row, so that short episodes are not over-represented."""
    model = None if agent.observe_reward else env.task.model
    expected_rewards = None if model is None else _ExpectedRewards(model, env.num_envs)
    batch = np.zeros(env.num_envs, _EPISODE)
    is_running, late_reward_sum = np.ones(env.num_envs, bool), np.zeros(env.num_envs)
    for step_index, transition in enumerate(islice(roll_out(agent, env), length)):
        if time.monotonic() > deadline:
            raise TimeoutError("evaluate_policy exceeded its timeout.")
        rewards = (
            expected_rewards(transition)
            if expected_rewards
            else transition.step.reward.double().cpu().numpy()
        ) * is_running
        batch["return"] += rewards
        batch["discounted_return"] += rewards * discount**step_index
        batch["length"] += is_running
        if is_infinite_horizon and step_index >= length // 2:
            late_reward_sum += rewards
        if not env.is_tensor_env:
            hashes, observations = batch["hash"], transition.observation.cpu().numpy()
            for row in np.flatnonzero(is_running):
                hashes[row] = hash((hashes[row], observations[row].tobytes(), rewards[row].tobytes()))
        is_running &= ~transition.done.cpu().numpy()
        if not is_running.any():
            break
    batch["is_cut"] = is_running
    if is_infinite_horizon:
        # The remainder of the sum, at the mean reward of the episode's second half.
        batch["discounted_return"] += discount**length / (1 - discount) * late_reward_sum / -(-length // 2)
        batch["is_cut"] = discount**length > TAIL_WEIGHT
    return batch


def evaluate_policy(
    agent: Agent,
    env: BatchedEnv,
    episodes: int,
    discount: float,
    seed: np.random.SeedSequence,
    timeout: float = math.inf,
    *,
    max_steps: int | None = None,
    step_limit: int | None = None,
) -> Episodes:
    """Runs `agent` until `episodes` independent episodes have ended. `env` stays open.

    A foreign `env` is reseeded and reset. A tensor env is copied, and does not change.

    Args:
        timeout: seconds after which `TimeoutError` is raised.
        max_steps: a hard limit on simulator steps. Fewer episodes, possibly none, may then be returned.
        step_limit: simulate no more steps than this in an episode, for a cheaper and coarser estimate.
    """
    deadline = time.monotonic() + timeout
    is_infinite_horizon = env.task.model is not None and get_horizon(env.task, discount) is None
    length = get_scoring_horizon(env.task, discount)
    length = min(length, step_limit or length)
    batch_size = math.ceil(episodes / math.ceil(episodes / MAX_BATCH_SIZE))
    if max_steps is not None:
        batch_size = max(1, min(batch_size, max_steps // length))
    env_step_limit = length if is_infinite_horizon else get_horizon(env.task, discount)
    env = prepare_env(env, batch_size, seed, env_step_limit, agent.initial_state(1).started.device)

    first_step_count, batches = env.step_count, []
    selected = np.empty(0, _EPISODE)
    while len(selected) < episodes:
        batch_length = length
        if max_steps is not None:
            batch_length = min(length, (max_steps - env.step_count + first_step_count) // env.num_envs)
        if batch_length < (length if is_infinite_horizon else 1):
            break
        batch = _run_batch(agent, env, discount, batch_length, is_infinite_horizon, deadline)
        if batch_length < length and batch["is_cut"].any():  # the rows that did finish are the short episodes
            break
        batches.append(batch)
        if len(batches) * env.num_envs >= episodes or max_steps is not None:
            table = np.stack(batches)
            selected = table.ravel()
            if not env.is_tensor_env:
                selected = selected[select_independent(table["hash"], table["return"])]
        if len(batches) == episodes:
            break
    selected = selected[:episodes]
    return Episodes(
        selected["return"].copy(),
        selected["discounted_return"].copy(),
        selected["length"].copy(),
        int(selected["is_cut"].sum()),
        env.step_count - first_step_count,
    )
