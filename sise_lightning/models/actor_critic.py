"""The default policy: a Gaussian actor for continuous components, and the critic for discrete ones."""

import math

import torch
from torch import Tensor, nn

from sise_lightning.models.critic import Critic, EnsembleLinear, Trunk
from sise_lightning.models.policy import Policy
from sise_lightning.models.robust_encoder import RobustEncoder


class GaussianActor(nn.Module):
    """Its actions lie in [-1, 1], on the scale of `RobustEncoder.encode_continuous`."""

    def __init__(self, state_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.trunk = Trunk(1, state_size, hidden_size)
        self.output = EnsembleLinear(1, hidden_size, 2 * action_size, gain=0.1)

    def _compute_parameters(self, states: Tensor) -> tuple[Tensor, ...]:
        return self.output.forward(self.trunk.forward(states).relu_())[0].float().chunk(2, -1)

    def forward(self, states: Tensor) -> Tensor:
        return self._compute_parameters(states)[0].tanh()

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterized actions [n, size], and their log probabilities [n]."""
        mean, log_deviation = self._compute_parameters(states)
        log_deviation, noise = 3 * log_deviation.tanh() - 2, torch.randn_like(mean)
        action = torch.addcmul(mean, noise, log_deviation.exp()).tanh()
        terms = 0.5 * noise * noise + log_deviation + (1 + 1e-6 - action * action).log()
        return action, -terms.sum(-1) - 0.5 * math.log(2 * math.pi) * action.shape[-1]


class ActorCriticPolicy(Policy):
    def __init__(self, state_size: int, encoder: RobustEncoder, hidden_size: int) -> None:
        super().__init__()
        self.encoder, actions = encoder, encoder.actions
        self.choice_count = len(actions.choices)
        self.critic = Critic(state_size, actions, hidden_size)
        self.actor = None
        if actions.continuous_size:
            self.actor = GaussianActor(state_size, actions.continuous_size, hidden_size)

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        continuous = None if self.actor is None else self.actor.forward(states)
        return self._complete_action(states, continuous, action_mask, None)

    def sample(self, states: Tensor, action_mask: Tensor | None, temperature: Tensor) -> Tensor:
        """`temperature` [n, 1] is that of the softmax over discrete options, in reward scales."""
        continuous = None if self.actor is None else self.actor.sample(states)[0]
        return self._complete_action(states, continuous, action_mask, temperature)

    def split_action(self, action: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The critic's view of actions [n, components]: the choices, and the encoded continuous part."""
        if self.actor is None:
            return action, None
        choices, values = action.tensor_split([self.choice_count], -1)
        return choices.long() if self.choice_count else None, self.encoder.encode_continuous(values)

    def _complete_action(
        self,
        states: Tensor,
        continuous: Tensor | None,
        action_mask: Tensor | None,
        temperature: Tensor | None,
    ) -> Tensor:
        values = None if continuous is None else self.encoder.decode_continuous(continuous)
        if values is not None and not self.choice_count:
            return values
        choices = self.critic.select_options(
            self.critic.compute_hidden(states, continuous), action_mask, temperature
        )
        return choices if values is None else torch.cat([choices.float(), values], -1)
