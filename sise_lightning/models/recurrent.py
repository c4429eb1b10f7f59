"""The recurrent networks of AIS and of the recurrent policy gradient."""

import torch
from torch import Tensor, nn

from sise_lightning.config.papers import RecurrentSettings
from sise_lightning.functional.precision import full_precision
from sise_lightning.models.memory import Memory

CELL_CLASSES = {"rnn": nn.RNNCell, "gru": nn.GRUCell, "lstm": nn.LSTMCell}


class Recurrent(Memory):
    """Reads the first `input_size` columns. An LSTM's state is its hidden state, then its cell state."""

    def __init__(self, input_size: int, settings: RecurrentSettings) -> None:
        super().__init__()
        self.input_size, self.size, width = input_size, settings.units, settings.embedding
        self.state_size = self.size * (2 if settings.cell == "lstm" else 1)
        self.embedding = nn.Sequential(nn.Linear(input_size, width), nn.Tanh()) if width else nn.Identity()
        self.cell = CELL_CLASSES[settings.cell](width or input_size, self.size)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        embedded = self.embedding(inputs[:, : self.input_size])
        if self.state_size == self.size:
            return self.cell(embedded, state)
        return torch.cat(self.cell(embedded, state.chunk(2, -1)), -1)

    @full_precision
    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        if is_init is not None:
            return super().unroll(state, inputs, is_init)
        is_lstm = self.state_size > self.size
        hidden, states = state.chunk(2, -1) if is_lstm else state, []
        for embedded in self.embedding(inputs[..., : self.input_size]):
            hidden = self.cell.forward(embedded, hidden)
            states.append(hidden)
        if is_lstm:
            return torch.cat([torch.stack(part) for part in zip(*states, strict=True)], -1)
        return torch.stack(states)
