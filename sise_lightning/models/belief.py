"""The exact belief of a finite POMDP as a memory. It is an oracle: it is given the model."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sise_lightning.functional.precision import full_precision
from sise_lightning.models.memory import Memory

if TYPE_CHECKING:
    from sise_lightning.tabular.model import FinitePOMDP


class Belief(Memory):
    """The model's arrays are buffers, so that a saved agent needs no model."""

    start: Tensor
    transition: Tensor  # [S, A, S']
    likelihood: Tensor  # [A, O, S']

    def __init__(self, state_count: int, action_count: int, observation_count: int) -> None:
        super().__init__()
        self.size = self.state_size = state_count
        self.action_count, self.observation_count = action_count, observation_count
        self.register_buffer("start", torch.zeros(state_count))
        self.register_buffer("transition", torch.zeros(state_count, action_count, state_count))
        self.register_buffer("likelihood", torch.zeros(action_count, observation_count, state_count))

    def load_model(self, model: FinitePOMDP) -> None:
        self.start.copy_(torch.tensor(model.start))
        self.transition.copy_(torch.tensor(model.transition).transpose(0, 1))
        self.likelihood.copy_(torch.tensor(model.observation).transpose(1, 2))

    @full_precision
    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Bayes' rule. An observation with probability 0 under the belief is ignored."""
        observation = inputs[:, : self.observation_count].argmax(1)
        action = inputs[:, self.observation_count + 1 : self.observation_count + 1 + self.action_count]
        predictions = (state @ self.transition.flatten(1)).view(-1, self.action_count, self.size)
        predicted = (predictions * action[..., None]).sum(1)
        joint = predicted * self.likelihood[action.argmax(1), observation]
        evidence = joint.sum(1, keepdim=True)
        return torch.where(
            inputs[:, -1:] > 0, self.start, torch.where(evidence > 0, joint / evidence, predicted)
        )
