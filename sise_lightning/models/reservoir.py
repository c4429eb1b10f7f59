"""The default memory: a leaky echo state network with an input-dependent leak rate, and a delay line."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sise_lightning.functional.precision import full_precision
from sise_lightning.functional.reservoir import reservoir_scan, reservoir_step
from sise_lightning.models.memory import Memory


class Reservoir(Memory):
    """SISE eq. 6, driven by the current input and `delays` earlier ones.

    The state is [units, current input, earlier inputs × `relevance`, earlier inputs]. The information state
    omits the last part. The weights of a delay start at 0 and a group penalty holds them there unless they
    predict something, so the controller sees only the delays that matter.

    The first `traces` units copy one input column each while it is far from 0, and otherwise hold their
    value. A cue is thus in the state before any gradient has found the distant reward that it predicts.
    """

    weight_prior: Tensor
    bias_prior: Tensor
    trace_gate: Tensor
    relevance: Tensor

    def __init__(self, input_size: int, units: int, delays: int, traces: int) -> None:
        super().__init__()
        self.input_size, self.units, self.delays, self.traces = input_size, units, delays, traces
        self.size = units + input_size * (delays + 1)
        self.state_size = self.size + input_size * delays
        is_free = (torch.arange(units) >= traces).float()
        # The first axis holds the drive, half the leak rate's logit, and the drive's gain less 1.
        weight_prior = torch.zeros(3, input_size * (delays + 1), units)
        weight_prior[0, range(traces), range(traces)] = 2
        # The time constants of the other units run from one step to about fifty.
        leak_logits = torch.cat([torch.full((traces,), -6.0), torch.linspace(-4, 3, units - traces)])
        bias_prior = torch.stack([torch.zeros(units), leak_logits / 2, torch.zeros(units)])[:, None]
        self.register_buffer("weight_prior", weight_prior, persistent=False)
        self.register_buffer("bias_prior", bias_prior, persistent=False)
        self.register_buffer("trace_gate", 9 * torch.eye(traces, units), persistent=False)
        self.register_buffer("relevance", torch.zeros(input_size * delays))
        weight = weight_prior.clone()
        weight[:2, :input_size] += (
            torch.randn(2, input_size, units) * is_free * min(1, 8 / input_size) ** 0.5 / 2
        )
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias_prior.clone())
        self.recurrent = nn.Parameter(torch.randn(units, units) * 0.3 / units**0.5 * is_free)

    @property
    def recurrent_size(self) -> int:
        return self.state_size if self.delays else self.units

    def _project(self, line: Tensor) -> tuple[Tensor, Tensor]:
        """The drive and the leak rate for delay lines [n, line size]."""
        drive, half_logits, gain = torch.baddbmm(self.bias, line.expand(3, -1, -1), self.weight)
        # With the gain, an action can both reset a unit and make it ignore the observation.
        drive = torch.addcmul(drive, drive, gain)
        return drive, torch.addmm(
            half_logits, line[:, : self.traces].abs(), self.trace_gate, beta=2
        ).sigmoid()

    def _join_state(self, units: Tensor, line: Tensor) -> Tensor:
        inputs, earlier_inputs = line[..., : self.input_size], line[..., self.input_size :]
        return torch.cat([units, inputs, earlier_inputs * self.relevance, earlier_inputs], -1)

    def _get_earlier_inputs(self, state: Tensor) -> list[Tensor]:
        """The last `delays` inputs up to that of `state`, newest first, in at most two blocks."""
        if not self.delays:
            return []
        return [state[:, self.units : self.units + self.input_size], state[:, self.size : -self.input_size]]

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        line = torch.cat([inputs, *self._get_earlier_inputs(state)], -1)
        units = reservoir_step(state[:, : self.units], *self._project(line), self.recurrent, "tanh")
        return self._join_state(units, line)

    @full_precision
    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        keep = torch.ones_like(inputs[..., :1]) if is_init is None else (~is_init).float()
        lags = [inputs]
        for block in self._get_earlier_inputs(state):
            for start in range(0, block.shape[1], self.input_size):
                lags.append(
                    torch.cat([block[None, :, start : start + self.input_size], lags[-1][:-1]]) * keep
                )
        line = torch.cat(lags, -1)
        drive, leak = (part.unflatten(0, line.shape[:2]) for part in self._project(line.flatten(0, 1)))
        return self._join_state(
            reservoir_scan(state[:, : self.units], drive, leak, self.recurrent, "tanh", keep), line
        )

    def add_state_noise(self, states: Tensor, amplitude: Tensor) -> Tensor:
        """Noisy units carry only a few bits, too few to memorize single episodes."""
        noise = torch.empty_like(states[:, : self.units]).uniform_(-1, 1).mul_(amplitude)
        return states + pad(noise, (0, self.size - self.units))

    def _compute_delay_norms(self) -> Tensor:
        squares = self.weight[:, self.input_size :].square().sum((0, 2))
        return (squares.view(self.delays, self.input_size).sum(1) + 1e-4).sqrt()

    def compute_penalty(self) -> Tensor:
        deviations = (
            (self.weight - self.weight_prior)[:, : self.input_size],
            self.bias - self.bias_prior,
            self.recurrent,
        )
        squares = torch.cat([deviation.flatten() for deviation in deviations]).square().sum()
        return 0.5 * squares

    def compute_sparsity_penalty(self) -> Tensor:
        return self._compute_delay_norms().sum()

    @torch.no_grad()
    def constrain(self) -> None:
        # An input that matters after k steps must be visible at all shorter delays too.
        squares = self._compute_delay_norms().square().flip(0).cumsum(0).flip(0)
        relevance = squares / (squares + 1)
        self.relevance.view(self.delays, self.input_size).lerp_(relevance[:, None], 0.1)
