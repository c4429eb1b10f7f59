"""The rollout loop behind returns and traces."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sise_lightning.agent import Agent, AgentState
from sise_lightning.envs.batched import BatchedEnv, Step
from sise_lightning.envs.registry import make_env


class Transition(NamedTuple):
    """One step of every row, on the agent's device."""

    observation: Tensor
    state: AgentState  # after `observation`; its `action` was taken
    step: Step
    done: Tensor


def prepare_env(
    env: BatchedEnv, num_envs: int, seed: np.random.SeedSequence, step_limit: int | None, device: torch.device
) -> BatchedEnv:
    """A foreign `env`, reseeded; or a copy of a tensor env with `num_envs` rows and `step_limit`.

    The caller closes neither: it does not own the first, and the second holds no resources.
    """
    if not env.is_tensor_env:
        env.reseed(seed)
        return env
    task = env.task
    source = env if task.model is None else replace(task.model, step_limit=step_limit)
    return make_env(
        source, num_envs, seed, step_limit=step_limit, observe_reward=task.observe_reward, device=device
    )


@torch.no_grad()
def roll_out(
    agent: Agent, env: BatchedEnv, override_action: Callable[[Tensor], Tensor] | None = None
) -> Iterator[Transition]:
    """Resets every row of `env`, then steps without end. A finished row is reset before its next step."""
    state = agent.initial_state(env.num_envs)
    device, reward = state.started.device, torch.zeros_like(state.started)
    observation = env.restart()
    while True:
        observation = observation.to(device)
        # An agent that was trained without masks is scored as it is exported: without them.
        action_mask = None
        if env.action_mask is not None and agent.has_action_mask:
            action_mask = env.action_mask.to(device)
        state = agent.forward(state, observation, reward, action_mask)
        if override_action is not None:
            state = state._replace(action=override_action(state.action))
        step = env.advance(state.action.to(env.device))
        if step.reward.device != device:
            step = Step(*(column.to(device) for column in step))
        done = step.terminated | step.truncated
        yield Transition(observation, state, step, done)
        observation, reward = step.observation, step.reward[:, None]
        if done.any():
            observation, state = env.restart(done.to(env.device)), agent.restart(state, done)
