"""A memory of the latest inputs."""

import torch
from torch import Tensor

from sise_lightning.models.memory import Memory


class Window(Memory):
    """The last `length` inputs, newest first; padded with zeros before the episode's start."""

    def __init__(self, input_size: int, length: int) -> None:
        super().__init__()
        self.input_size, self.length = input_size, length
        self.size = self.state_size = input_size * length

    def forward(self, state: Tensor, step_inputs: Tensor) -> Tensor:
        return torch.cat([step_inputs, state[:, : self.size - self.input_size]], -1)

    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        if is_init is not None:
            return super().unroll(state, inputs, is_init)
        previous_inputs = state.unflatten(1, (self.length, -1)).flip(1).transpose(0, 1)
        sequence = torch.cat([previous_inputs, inputs])
        return torch.cat(
            [sequence[self.length - lag : len(sequence) - lag] for lag in range(self.length)], -1
        )
