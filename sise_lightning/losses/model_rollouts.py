"""Transitions that the fitted density generates (SISE eq. 16)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.functional.precision import full_precision
from sise_lightning.models.density import DensityNetwork
from sise_lightning.models.memory import Memory


class ModelTransitions(NamedTuple):
    state: Tensor
    action: Tensor
    embedding: Tensor
    reward: Tensor  # expected, and normalized
    termination_probability: Tensor
    next_state: Tensor


class ModelRolloutSampler(nn.Module):
    """Advances `count` rollouts by one step a call. Each restarts from a real state after a random time.

    For one discrete observation, whose law the density represents exactly.
    """

    states: Tensor
    continuation_probability: Tensor

    def __init__(self, density: DensityNetwork, memory: Memory, count: int) -> None:
        super().__init__()
        self.density, self.memory, self.count = density, memory, count
        self.register_buffer("states", torch.zeros(count, memory.state_size))
        self.register_buffer("continuation_probability", torch.zeros(count, 1))

    @full_precision
    def forward(
        self, real_states: Tensor, weights: Tensor, select_action: Callable[[Tensor], Tensor]
    ) -> ModelTransitions:
        """Rollouts restart from `real_states` [n, state size], in proportion to `weights` [n]."""
        restart_draws, start_draws = torch.rand(2, self.count, device=weights.device)
        rows = torch.searchsorted(weights.cumsum(0), start_draws).clamp(max=len(weights) - 1)
        is_continued = restart_draws[:, None] < self.continuation_probability
        states = torch.where(is_continued, self.states, real_states.index_select(0, rows))
        information_states = states[:, : self.memory.size]
        action = select_action(information_states)
        prediction = self.density.forward(information_states, action)
        logits = prediction.observation
        symbols = (logits - torch.empty_like(logits).exponential_().log_()).argmax(-1, keepdim=True)
        observation = torch.zeros_like(logits).scatter_(-1, symbols, 1)
        started = torch.ones_like(self.continuation_probability)
        inputs = self.density.encoder.forward(observation, observation, action, started, started)
        self.states.copy_(self.memory.forward(states, inputs))
        termination_probability = prediction.termination_logit.sigmoid()
        self.continuation_probability.copy_((1 - termination_probability) * (1 - 1 / CONSTANTS.model_depth))
        return ModelTransitions(
            information_states,
            action,
            prediction.embedding,
            prediction.reward_logits.softmax(-1) @ self.density.compute_reward_bins(),
            termination_probability[:, 0],
            self.states[:, : self.memory.size],
        )
