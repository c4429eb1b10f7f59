"""The papers' policies: a softmax and a Gaussian."""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr

from sise_lightning.config.papers import StochasticControlSettings
from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.models.layers import create_mlp
from sise_lightning.models.policy import Policy

ILLEGAL_LOGIT = -1e9


class StochasticPolicy(Policy):
    """Training samples from it; a deployed agent takes its most likely action."""

    def __init__(self, state_size: int, output_size: int, settings: StochasticControlSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = create_mlp(state_size, settings.hidden, output_size, settings.activation)

    def sample(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def evaluate_actions(
        self, states: Tensor, actions: Tensor, action_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | float]:
        """The log probability [B] of each action, and the mean penalty that `randomness` weights."""
        raise NotImplementedError


class SoftmaxPolicy(StochasticPolicy):
    """AIS eq. 21, independently for each component of the action."""

    padding: Tensor
    option_index: Tensor

    def __init__(self, state_size: int, actions: ActionCodec, settings: StochasticControlSettings) -> None:
        options, counts = torch.arange(max(actions.choices)), torch.tensor(actions.choices)[:, None]
        is_option = options < counts
        super().__init__(state_size, is_option.numel(), settings)
        self.register_buffer("padding", ~is_option * ILLEGAL_LOGIT, persistent=False)
        option_index = counts.cumsum(0) - counts + options * is_option
        self.register_buffer("option_index", option_index, persistent=False)

    def _get_uniform_logits(self, action_mask: Tensor | None) -> Tensor:
        if action_mask is None:
            return self.padding
        return torch.where(action_mask[:, self.option_index], self.padding, ILLEGAL_LOGIT)

    def _compute_logits(self, states: Tensor, action_mask: Tensor | None) -> Tensor:
        scores = self.network(states).float().view(-1, *self.padding.shape)
        return self._get_uniform_logits(action_mask).add(scores, alpha=self.settings.inverse_temperature)

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self._compute_logits(states, action_mask).argmax(-1)

    def sample(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        probabilities = self._compute_logits(states, action_mask).softmax(-1)
        return (probabilities / torch.empty_like(probabilities).exponential_().clamp_(min=1e-30)).argmax(-1)

    def evaluate_actions(
        self, states: Tensor, actions: Tensor, action_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | float]:
        log_probabilities = self._compute_logits(states, action_mask).log_softmax(-1)
        penalty: Tensor | float = 0.0
        if self.settings.randomness:  # unlike the entropy, this log barrier has a gradient at rare actions
            uniform = self._get_uniform_logits(action_mask).softmax(-1)
            penalty = -(log_probabilities * uniform).sum() / len(states)
        return log_probabilities.gather(-1, actions[..., None]).sum((1, 2)), penalty


class GaussianPolicy(StochasticPolicy):
    """A Gaussian of fixed deviation, clipped to [-1, 1]: each bound has the mass of its tail."""

    def __init__(self, state_size: int, actions: ActionCodec, settings: StochasticControlSettings) -> None:
        super().__init__(state_size, actions.components, settings)

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self.network(states).float().clamp(-1, 1)

    def sample(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return torch.normal(self.network(states).float(), self.settings.deviation).clamp(-1, 1)

    def evaluate_actions(
        self, states: Tensor, actions: Tensor, action_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | float]:
        deviation, mean = self.settings.deviation, self.network(states).float()
        penalty = 0.5 * (mean / deviation).square().sum(1).mean() if self.settings.randomness else 0.0
        # log_ndtr's gradient loses all precision at large z-scores.
        z_score = ((actions - mean) / deviation).clamp(-300, 300)
        log_density = -0.5 * z_score.square() - math.log(deviation * math.sqrt(2 * math.pi))
        return torch.where(actions.abs() < 1, log_density, log_ndtr(-z_score * actions)).sum(1), penalty
