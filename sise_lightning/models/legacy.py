"""The default memory and policy of run formats 1 and 2, for inference. Attribute names are stored keys."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.functional.reservoir import reservoir_step
from sise_lightning.models.memory import Memory
from sise_lightning.models.policy import CLOCK_PERIOD, Policy

GRID_SIZE = 9  # options of a continuous component


class LegacyReservoir(Memory):
    """The state is [units, current input, earlier inputs]. The information state omits the earlier inputs."""

    def __init__(self, input_size: int, units: int, delays: int) -> None:
        super().__init__()
        self.input_size, self.units = input_size, units
        line_size = input_size * (delays + 1)
        self.size, self.state_size = units + input_size, units + line_size
        self.recurrent = nn.Parameter(torch.zeros(units, units))
        self.input = nn.Parameter(torch.zeros(line_size, 2 * units))
        self.bias = nn.Parameter(torch.zeros(2 * units))

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        line = torch.cat([inputs, state[:, self.units : self.state_size - self.input_size]], -1)
        drive, leak_logits = torch.addmm(self.bias, line, self.input).chunk(2, -1)
        units = reservoir_step(state[:, : self.units], drive, leak_logits.sigmoid(), self.recurrent, "tanh")
        return torch.cat([units, line], -1)


class LegacyPolicy(Policy):
    """Scores the options of each component independently. `dither` is added to them, a row for each step."""

    dither: Tensor
    is_option: Tensor
    option_index: Tensor

    def __init__(self, state_size: int, actions: ActionCodec, hidden_size: int) -> None:
        super().__init__()
        self.is_continuous = actions.continuous
        counts = torch.tensor(actions.choices or [GRID_SIZE] * actions.components)
        options = torch.arange(int(counts.max()))
        is_option = options < counts[:, None]
        self.first, self.second = nn.Linear(state_size, hidden_size), nn.Linear(hidden_size, hidden_size)
        self.actor = nn.Linear(hidden_size, is_option.numel())
        self.register_buffer("dither", torch.zeros(CLOCK_PERIOD, is_option.numel()))
        self.register_buffer("is_option", is_option, persistent=False)
        option_index = (counts.cumsum(0) - counts)[:, None] + options * is_option
        self.register_buffer("option_index", option_index, persistent=False)

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self._select_action(self._compute_scores(states), action_mask)

    def deploy(self, states: Tensor, clock: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self._select_action(
            self._compute_scores(states) + self.dither[clock[:, 0].long()], action_mask
        )

    def _compute_scores(self, states: Tensor) -> Tensor:
        return self.actor(silu(self.second(silu(self.first(states)))))

    def _select_action(self, scores: Tensor, action_mask: Tensor | None) -> Tensor:
        scores = scores.view(-1, *self.is_option.shape)
        if not self.is_continuous:
            is_legal = self.is_option
            if action_mask is not None:
                is_legal = is_legal & action_mask[:, self.option_index]
            return torch.where(is_legal, scores, -torch.inf).argmax(-1)
        # The vertex of the parabola through the best grid point and its two neighbors.
        index = scores.argmax(-1, keepdim=True).clamp(1, GRID_SIZE - 2)
        left, center, right = scores.gather(-1, torch.cat([index - 1, index, index + 1], -1)).unbind(-1)
        vertex = index[..., 0] + (right - left) / (2 * (2 * center - left - right)).clamp(min=1e-9)
        return vertex.clamp(0, GRID_SIZE - 1) * (2 / (GRID_SIZE - 1)) - 1
