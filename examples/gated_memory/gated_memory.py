import torch
from torch import nn

from sise_lightning import Memory


class GatedMemory(Memory):
    """A minimal gated unit. The information state is its units, then the latest input."""

    def __init__(self, input_size, units=16):
        super().__init__()
        self.units = units
        self.size = units + input_size
        self.layer = nn.Linear(self.size, 2 * units)

    def forward(self, state, inputs):
        """The next state [batch, size], from the previous one and inputs [batch, input_size]."""
        previous = state[:, : self.units]
        gate, candidate = self.layer(torch.cat([previous, inputs], 1)).chunk(2, 1)
        return torch.cat([torch.lerp(previous, candidate.tanh(), gate.sigmoid()), inputs], 1)
