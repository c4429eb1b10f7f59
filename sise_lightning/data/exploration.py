"""The behavior policy of the default learner."""

import torch
from torch import Tensor, nn

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.plugins import PluginPolicy


class Explorer(nn.Module):
    """Each episode draws a level of exploration, from nearly greedy to nearly uniform.

    The level sets a softmax temperature and a rate of random actions. Every second episode repeats its random
    actions, which finds what independent noise averages out.
    """

    level: Tensor
    hold_probability: Tensor
    random_action: Tensor
    is_random: Tensor

    def __init__(self, policy: ActorCriticPolicy | PluginPolicy, num_envs: int) -> None:
        super().__init__()
        self.policy, self.actions = policy, policy.encoder.actions
        self.register_buffer("level", torch.zeros(num_envs, 1))
        self.register_buffer("hold_probability", torch.zeros(num_envs, 1))
        self.register_buffer("is_random", torch.zeros(num_envs, 1, dtype=torch.bool))
        self.register_buffer(
            "random_action", torch.zeros(num_envs, self.actions.components, dtype=self.actions.dtype)
        )
        self.set_progress(0.0)

    def set_progress(self, fraction: float) -> None:
        """`fraction` of the budget has been spent."""
        self.fraction = fraction
        low, high = CONSTANTS.epsilon_range
        epsilon = low * (high / low) ** self.level
        if self.actions.continuous:  # the actor's own noise suffices once it has learned
            epsilon = epsilon * max(0.0, 1 - 2 * fraction)
        else:
            epsilon = epsilon ** min(1.0, fraction / 0.25)
        self.epsilon = epsilon
        # Runs of random actions start at a rate that gives them a share `epsilon` of the steps.
        self.start_probability = epsilon * (1 - self.hold_probability) / (1 - epsilon * self.hold_probability)
        low, high = CONSTANTS.temperature_range
        self.temperature = low * (high / low) ** self.level * self.policy.encoder.compute_reward_magnitude()

    def reset(self, is_init: Tensor) -> None:
        """Draws new levels for the envs where `is_init` [envs] is true."""
        is_init = is_init[:, None]
        level, coin, start_draws = torch.rand(3, *is_init.shape, device=is_init.device)
        self.level = torch.where(is_init, level, self.level)
        self.hold_probability = torch.where(
            is_init, (coin < 0.5) * CONSTANTS.hold_probability, self.hold_probability
        )
        self.set_progress(self.fraction)
        # As if a run of random actions were under way, so that first actions are explored as often as others.
        self.is_random = torch.where(is_init, start_draws < self.epsilon, self.is_random)

    def sample_uniformly(self, states: Tensor, action_mask: Tensor | None) -> Tensor:
        action = self.actions.sample(len(states), action_mask, device=states.device)
        if self.actions.continuous_size:
            continuous = action[:, self.policy.choice_count :]
            continuous.copy_(self.policy.encoder.decode_continuous(continuous))
        return action

    def forward(self, states: Tensor, action_mask: Tensor | None) -> Tensor:
        hold_draws, start_draws = torch.rand(2, *self.level.shape, device=states.device)
        is_held = self.is_random & (hold_draws < self.hold_probability)
        self.is_random.copy_(is_held | (start_draws < self.start_probability))
        action = self.policy.sample(states, action_mask, self.temperature)
        if not self.is_random.any():
            return action
        random_action = self.sample_uniformly(states, action_mask)
        if action_mask is None:  # a repeated action could be illegal
            random_action = torch.where(is_held, self.random_action, random_action)
        self.random_action.copy_(random_action)
        return torch.where(self.is_random, random_action, action)
