"""Records an agent's observations, states and actions for the measurements."""

import time
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sise_lightning.agent import Agent
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.rollout import roll_out

# The policy alone may never take the actions whose outcomes the state should predict.
RANDOM_ACTION_RATE = 0.2
HELD_OUT_INTERVAL = 3


@dataclass(frozen=True)
class Trace:
    """Arrays [time, sequences, ...]. Each sequence starts with a reset, so no two share an episode."""

    observation: np.ndarray
    state: np.ndarray  # the information state after `observation`
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    step_count: np.ndarray  # steps since the episode began

    @property
    def held_out(self) -> np.ndarray:
        """[time * sequences], true for every third sequence."""
        return np.broadcast_to(
            np.arange(self.step_count.shape[1]) % HELD_OUT_INTERVAL == 0, self.step_count.shape
        ).ravel()


def flatten_steps(values: np.ndarray) -> np.ndarray:
    """[time, sequences, ...] as a table [time * sequences, columns]."""
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _record_batch(
    agent: Agent, env: BatchedEnv, length: int, deadline: float, generator: torch.Generator
) -> list[np.ndarray]:
    def add_random_actions(action: Tensor) -> Tensor:
        mask = None if env.action_mask is None else env.action_mask.cpu()
        is_random = torch.rand(env.num_envs, 1, generator=generator) < RANDOM_ACTION_RATE
        random_action = env.task.actions.sample(env.num_envs, mask=mask, generator=generator)
        return torch.where(is_random, random_action, action)

    step_count, steps = torch.zeros(env.num_envs, dtype=torch.long), []
    for observation, state, step, done in islice(roll_out(agent, env, add_random_actions), length):
        columns = (
            observation,
            agent.information_state(state),
            state.action,
            step.reward,
            step.observation,
            step_count,
        )
        steps.append([column.numpy().copy() for column in columns])
        step_count = (step_count + 1) * ~done
        if time.monotonic() > deadline:
            break
    return [np.stack(column) for column in zip(*steps, strict=True)]


def record_trace(
    agent: Agent,
    env: BatchedEnv,
    sequence_count: int,
    length: int,
    timeout: float,
    generator: torch.Generator,
) -> Trace:
    """At least `sequence_count` sequences of `length` steps, or what fits in `timeout` seconds."""
    start_time = time.monotonic()
    batches: list[list[np.ndarray]] = []
    # The first batch leaves time for enough queries to hold one sequence out.
    deadline = start_time + timeout * min(1, env.num_envs / (2 * HELD_OUT_INTERVAL))
    while len(batches) * env.num_envs < sequence_count:
        batch = _record_batch(agent, env, length, deadline, generator)
        if batches and len(batch[0]) < length:
            break
        batches.append(batch)
        length, deadline = len(batch[0]), start_time + timeout
        if time.monotonic() > deadline:
            break
    return Trace(*(np.concatenate(column, axis=1) for column in zip(*batches, strict=True)))
