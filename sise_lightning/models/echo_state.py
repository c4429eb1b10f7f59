"""The echo state network exactly as SISE eq. 6 and 7 give it."""

import torch
from torch import Tensor, nn

from sise_lightning.config.papers import EchoStateSettings
from sise_lightning.functional.precision import full_precision
from sise_lightning.functional.reservoir import reservoir_scan, reservoir_step
from sise_lightning.models.memory import Memory

MAX_SINGULAR_VALUE = 0.99


class EchoState(Memory):
    """One leak rate and no bias. Reads the first `input_size` columns: observation, action and reward."""

    def __init__(self, input_size: int, settings: EchoStateSettings) -> None:
        super().__init__()
        self.input_size, self.settings = input_size, settings
        self.size = self.state_size = units = settings.units
        self.leak_logit = nn.Parameter(torch.tensor(settings.leak).logit(), settings.learn_leak)
        self.recurrent = nn.Parameter(torch.randn(units, units) / units**0.5)
        self.input = nn.Parameter(torch.randn(input_size, units) / input_size**0.5)
        self.constrain()

    def initial_state(self, batch: int, device: torch.device) -> Tensor:
        return torch.full((batch, self.size), self.settings.first_mean, device=device)

    def draw_initial_state(self, batch: int, device: torch.device) -> Tensor:
        return torch.normal(self.initial_state(batch, device), self.settings.first_deviation)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        drive, leak = inputs[:, : self.input_size] @ self.input, self.leak_logit.sigmoid()
        return reservoir_step(state, drive, leak, self.recurrent, self.settings.activation)

    @full_precision
    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        if is_init is not None:
            return super().unroll(state, inputs, is_init)
        drive, leak = inputs[..., : self.input_size] @ self.input, self.leak_logit.sigmoid()
        return reservoir_scan(state, drive, leak, self.recurrent, self.settings.activation)

    @torch.no_grad()
    @full_precision
    def constrain(self) -> None:
        """Caps the singular values of W^x: above 1, a ReLU state can grow without bound."""
        if self.settings.activation == "relu":
            left, singular_values, right = torch.linalg.svd(self.recurrent)
            self.recurrent.copy_(left * singular_values.clamp(max=MAX_SINGULAR_VALUE) @ right)
