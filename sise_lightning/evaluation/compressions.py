"""Functions of a finite POMDP's history, in the recursive form of AIS (P2a)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from sise_lightning.agent import Agent, AgentState
from sise_lightning.tabular import FinitePOMDP, update_belief


@dataclass(frozen=True)
class Compression:
    """`update` maps states [n, d], actions [n] and the observations [n] that followed to the next states."""

    first: np.ndarray  # [d], the state at reset
    update: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    size: int | None = None  # how many leading columns are the information state; by default all

    def replay(self, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """The states [T * B, d] in which `actions` [T, B] were taken, in B episodes."""
        states = [np.tile(self.first, (actions.shape[1], 1))]
        for action, observation in zip(actions[:-1], observations[:-1], strict=True):
            states.append(self.update(states[-1], action, observation))
        return np.concatenate(states)


@dataclass(frozen=True)
class Evidence:
    """A model whose observations include observed rewards, and their mapping to those of the env."""

    model: FinitePOMDP
    env_indices: np.ndarray  # [observations], indices in the environment's own model
    rewards: np.ndarray  # [observations], the reward in each; 0 unless rewards are observed
    at_reset: int

    @classmethod
    def of(cls, model: FinitePOMDP, observe_reward: bool) -> Evidence:
        assert model.start_observation != "state", "the belief of an MDP is its observation"
        at_reset = model.n_observations if model.start_observation is None else model.start_observation
        if not observe_reward:
            return cls(model, np.arange(model.n_observations), np.zeros(model.n_observations), at_reset)
        reward_model = model.with_observed_reward()
        names = (name.rpartition(", reward ")[0] for name in reward_model.observation_names)
        env_indices = np.array([model.observation_names.index(name) for name in names])
        return cls(reward_model, env_indices, reward_model.reward.rows[0], at_reset)

    def index(self, env_indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """The observations of `model` for the environment's observations and rewards."""
        mismatch = np.where(
            env_indices[..., None] == self.env_indices, np.abs(rewards[..., None] - self.rewards), np.inf
        )
        return mismatch.argmin(-1)


def exact_belief(model: FinitePOMDP) -> Compression:
    return Compression(model.start, partial(update_belief, model))


def last_observation(evidence: Evidence) -> Compression:
    one_hot = np.eye(max(evidence.at_reset, evidence.env_indices.max()) + 1)
    return Compression(
        one_hot[evidence.at_reset], lambda _, __, observations: one_hot[evidence.env_indices[observations]]
    )


def agent_memory(agent: Agent, evidence: Evidence) -> Compression:
    """A row is the memory's state, then the last observation."""
    width = agent.observations.size

    @torch.no_grad()
    def update_memory(state: AgentState, env_indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        observation = torch.nn.functional.one_hot(torch.from_numpy(env_indices), width).to(
            state.observation.dtype
        )
        memory = agent.update_memory(state, observation, torch.from_numpy(rewards).float()[:, None])
        return np.hstack([memory.numpy(), observation.numpy()])

    def update(states: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        memory, observation = torch.from_numpy(states).tensor_split([-width], 1)
        state = AgentState(
            memory, observation, torch.from_numpy(actions)[:, None], torch.ones(len(states), 1)
        )
        return update_memory(state, evidence.env_indices[observations], evidence.rewards[observations])

    initial_state = agent.initial_state()
    first = update_memory(initial_state, np.array([evidence.at_reset]), np.zeros(1))[0]
    return Compression(first, update, agent.information_state(initial_state).shape[1])
