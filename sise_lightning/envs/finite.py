"""A batched simulator, and an exact filter, for any finite POMDP."""

from numbers import Integral

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Generator, Tensor

from sise_lightning.envs.dynamics import Dynamics, HistoryFilter
from sise_lightning.envs.simulator import Step, Task
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.tabular.belief import update_belief
from sise_lightning.tabular.model import FinitePOMDP
from sise_lightning.utils.errors import InputError

# Probabilities are integer multiples of 1 / _RESOLUTION. Times the maximum row count, it fits int64.
_RESOLUTION = 2**36


def _create_sampler(probabilities: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Concatenates the rows' integer CDFs, so that one binary search samples from any row.

    Row r starts at r * _RESOLUTION. Returns each non-zero entry's inclusive upper edge, row and column.
    """
    rows, columns = np.nonzero(probabilities)
    cumulative = probabilities.cumsum(1)
    fractions = cumulative[rows, columns] / cumulative[rows, -1]
    upper_edges = rows * _RESOLUTION + np.rint(fractions * _RESOLUTION).astype(np.int64) - 1
    return torch.tensor(upper_edges), torch.tensor(rows), torch.tensor(columns)


class FiniteDynamics(Dynamics):
    """States are indices [B, 1]. A step costs two binary searches, whatever the model's size."""

    def __init__(self, model: FinitePOMDP) -> None:
        states, observations = model.n_states, model.n_observations
        self.task = Task(
            ObservationCodec(Discrete(observations + 1)),
            ActionCodec(Discrete(model.n_actions)),
            model.discount,
            model.episode_length,
            model.observe_reward,
            model.score,
            model,
        )
        self._model = model
        self._start_edges, _, self._start_state = _create_sampler(model.start[None])
        start_index = (
            model.start_observation if isinstance(model.start_observation, Integral) else observations
        )
        self._start_index = torch.arange(states) if model.is_mdp else torch.full((states,), int(start_index))

        self._transition_edges, row, self._next_state = _create_sampler(model.transition.reshape(-1, states))
        action, state = row // states, row % states
        self._observation_offset = (action * states + self._next_state) * _RESOLUTION
        self._observation_edges, _, self._observation_index = _create_sampler(
            model.observation.reshape(-1, observations)
        )

        reward_row = torch.tensor(model.reward.index).expand(model.transition.shape)
        reward_row = reward_row[action, state, self._next_state].long()
        self._rewards = torch.tensor(model.reward.rows, dtype=torch.float32)
        if not self._rewards.isfinite().all():
            raise InputError("A reward is too large for float32. Scale the rewards down.")
        self._reward_depends_on_observation = self._rewards.shape[1] > 1
        self._transition_reward = (
            reward_row if self._reward_depends_on_observation else self._rewards[reward_row, 0]
        )

    def start(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        draw = torch.randint(
            _RESOLUTION, (count, 1), generator=generator, device=self._observation_index.device
        )
        state = self._start_state.take(torch.searchsorted(self._start_edges, draw))
        return state, self._encode_one_hot(self._start_index.take(state))

    def step(
        self, state: Tensor, action: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor, Tensor, None]:
        count = state.shape[0]
        transition_draw, observation_draw = torch.randint(
            _RESOLUTION, (2, count, 1), generator=generator, device=state.device
        ).unbind()
        transition_draw.add_(state, alpha=_RESOLUTION).add_(action, alpha=self._model.n_states * _RESOLUTION)
        entry = torch.searchsorted(self._transition_edges, transition_draw)
        observation_draw.add_(self._observation_offset.take(entry))
        observation_index = self._observation_index.take(
            torch.searchsorted(self._observation_edges, observation_draw)
        )
        reward = self._transition_reward.take(entry)
        if self._reward_depends_on_observation:
            reward = self._rewards[reward, observation_index]
        return self._next_state.take(entry), self._encode_one_hot(observation_index), reward.view(-1), None

    def _encode_one_hot(self, indices: Tensor) -> Tensor:
        return self._rewards.new_zeros(len(indices), self.task.observations.size).scatter_(1, indices, 1)

    def history_filter(self, observe_reward: bool) -> HistoryFilter:
        return _BayesFilter(self._model, observe_reward)


class _BayesFilter(HistoryFilter):
    """Beliefs are [B, S] in float64, which autocast leaves alone."""

    def __init__(self, model: FinitePOMDP, observe_reward: bool) -> None:
        self._model, self._observe_reward, self._start = model, observe_reward, torch.tensor(model.start)

    def first(self, state: Tensor, observation: Tensor) -> Tensor:
        if self._model.is_mdp:
            return observation[:, : len(self._start)].double()
        return self._start.repeat(len(state), 1)

    def update(self, belief: Tensor, action: Tensor, step: Step, state: Tensor) -> Tensor:
        evidence = [belief, action[:, 0], step.observation.argmax(1), *[step.reward] * self._observe_reward]
        posterior = update_belief(self._model, *(column.numpy(force=True) for column in evidence))
        return torch.from_numpy(posterior).to(belief.device)

    def sample(self, belief: Tensor, draws: int, generator: Generator) -> Tensor:
        return torch.multinomial(belief, draws, replacement=True, generator=generator)[..., None]
