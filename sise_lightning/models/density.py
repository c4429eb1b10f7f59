"""The network behind the conditional density P(o', r, terminated | S, u) of SISE eq. 4, 5 and 16."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sise_lightning.models.robust_encoder import RobustEncoder


class Prediction(NamedTuple):
    embedding: Tensor  # [n, hidden size], of the state and the action
    keys: Tensor  # [n, key size]; the kernel between two keys is Gaussian with unit bandwidth
    observation: Tensor  # [n, size]: logits of one-hot columns, and normalized changes of the others
    reward_logits: Tensor  # [n, bins]
    termination_logit: Tensor  # [n, 1]


class DensityNetwork(nn.Module):
    """The action scales and shifts a projection of the state, so a bilinear law needs only small weights."""

    weight_prior: Tensor

    def __init__(
        self, state_size: int, encoder: RobustEncoder, hidden_size: int, key_size: int, bin_count: int
    ) -> None:
        super().__init__()
        self.encoder, self.bin_count = encoder, bin_count
        self.sizes = [key_size, encoder.observations.size, bin_count, 1]
        self.projection = nn.Linear(state_size, hidden_size, bias=False)
        self.modulation = nn.Linear(encoder.action_size, 2 * hidden_size)
        self.residual = nn.Linear(hidden_size, hidden_size)
        self.output = nn.Linear(hidden_size, sum(self.sizes))
        actions = encoder.actions
        with torch.no_grad():
            self.modulation.weight.normal_(std=actions.components**-0.5)[:, sum(actions.choices) :] *= 0.3
            self.modulation.bias[:hidden_size] = float(actions.continuous)
            # Hidden layers shrink toward their initial weights: at 0, they would get no gradient.
            weight_prior = self._get_penalized_weights()
            weight_prior[-self.output.weight.numel() :] = 0
        self.register_buffer("weight_prior", weight_prior)

    def forward(self, states: Tensor, action: Tensor) -> Prediction:
        """For information states [n, size] and actions [n, components]."""
        gain, shift = self.modulation(self.encoder.encode_action(action)).chunk(2, -1)
        hidden = torch.addcmul(shift, self.projection(states), gain)
        hidden = hidden + self.residual(hidden).relu_()
        return Prediction(hidden.float(), *self.output(hidden).float().split(self.sizes, -1))

    def compute_reward_bins(self) -> Tensor:
        """Normalized rewards [bins] that span those seen, densest near their mean."""
        low, high = (4 * self.encoder.normalize_reward(self.encoder.reward_range)).asinh()
        fractions = torch.linspace(0, 1, self.bin_count, device=low.device)
        return torch.lerp(low - 0.01, high + 0.01, fractions).sinh() / 4

    def compute_penalty(self) -> Tensor:
        return 0.5 * (self._get_penalized_weights() - self.weight_prior).square().sum()

    def _get_penalized_weights(self) -> Tensor:
        return torch.cat([layer.weight.flatten() for layer in (self.projection, self.residual, self.output)])
