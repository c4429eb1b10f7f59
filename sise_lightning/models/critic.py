"""Action values for any combination of discrete and continuous components."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from sise_lightning.envs.spaces import ActionCodec

DEVIATION_COLUMNS = 2  # the log deviation of the TD error, on real and on model transitions


class EnsembleLinear(nn.Module):
    """`count` independent linear layers, applied to inputs [count, n, input_size] in one operation."""

    def __init__(self, count: int, input_size: int, output_size: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / input_size**0.5
        self.weight = nn.Parameter(torch.empty(count, input_size, output_size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, output_size).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class Trunk(nn.Module):
    """Two layers with layer normalization. The last ReLU is left to the caller."""

    ones: Tensor
    zeros: Tensor

    def __init__(self, count: int, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.count, self.shape = count, (hidden_size,)
        # Constants. Without them, layer_norm takes a slower path on a CPU.
        self.register_buffer("ones", torch.ones(hidden_size), persistent=False)
        self.register_buffer("zeros", torch.zeros(hidden_size), persistent=False)
        self.first = EnsembleLinear(count, input_size, hidden_size)
        self.second = EnsembleLinear(count, hidden_size, hidden_size)

    def forward(self, inputs: Tensor) -> Tensor:
        """[count, n, hidden_size] for `inputs` [n, input_size]."""
        normalization = (self.shape, self.ones, self.zeros)
        hidden = layer_norm(self.first.forward(inputs.expand(self.count, -1, -1)), *normalization)
        return layer_norm(self.second.forward(hidden.relu_()), *normalization)


class Critic(nn.Module):
    """Continuous components are inputs. Discrete ones are chosen in turn, each given those before it.

    Stage k scores the options of discrete component k, assuming the best choices after it. So components are
    chosen jointly, at a cost that is linear in their number. Without discrete components there is one stage
    with one option. Values are normalized: a value is `output * scale + center`.
    """

    center: Tensor
    scale: Tensor
    is_option: Tensor
    option_index: Tensor

    def __init__(self, state_size: int, actions: ActionCodec, hidden_size: int) -> None:
        super().__init__()
        counts = torch.tensor(actions.choices or [1])
        # An actor exploits the errors of a single critic more than those of a mean of two.
        self.count = 2 if actions.continuous_size else 1
        self.stage_count, self.option_count = len(counts), int(counts.max())
        self.is_padded = int(counts.min()) < self.option_count
        self.trunk = Trunk(self.count, state_size + actions.continuous_size, hidden_size)
        output_size = DEVIATION_COLUMNS + 1 + self.option_count
        self.output = EnsembleLinear(self.count * self.stage_count, hidden_size, output_size, gain=0.1)
        if self.stage_count > 1:
            self.embedding = nn.Parameter(0.5 * torch.randn(int(counts[:-1].sum()), hidden_size))
        options = torch.arange(self.option_count)
        is_option = options < counts[:, None]
        option_index = ((counts.cumsum(0) - counts)[:, None] + options * is_option).long()
        self.register_buffer("is_option", is_option[:, None], persistent=False)
        self.register_buffer("option_index", option_index, persistent=False)
        self.register_buffer("center", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def compute_hidden(self, states: Tensor, continuous: Tensor | None) -> Tensor:
        return self.trunk.forward(states if continuous is None else torch.cat([states, continuous], -1))

    def get_legal_options(self, action_mask: Tensor | None) -> Tensor | None:
        """[stages, n or 1, options], or None if all are legal."""
        if action_mask is None:
            return self.is_option if self.is_padded else None
        return action_mask[:, self.option_index].transpose(0, 1) & self.is_option

    def compute_values(self, hidden: Tensor, choices: Tensor | None) -> tuple[Tensor, Tensor]:
        """Values [critics, stages, n, options] given `choices` [n, stages], and the log deviations."""
        if self.stage_count > 1:
            assert choices is not None
            embedded = self.embedding[choices[:, :-1].T + self.option_index[:-1, :1]]
            hidden = (hidden[:, None] + pad(embedded.cumsum(0), (0, 0, 0, 0, 1, 0))).flatten(0, 1)
        output = self.output.forward(hidden.relu()).float().unflatten(0, (self.count, self.stage_count))
        log_deviations, state_value, advantages = output.split([DEVIATION_COLUMNS, 1, self.option_count], -1)
        return state_value + advantages, log_deviations

    def _compute_advantages(self, hidden: Tensor, stage: int) -> Tensor:
        """The first critic's normalized advantages [n, options] in `stage`, from its `hidden` [n, width]."""
        output = torch.addmm(self.output.bias[stage], hidden.relu(), self.output.weight[stage])
        return output[:, DEVIATION_COLUMNS + 1 :]

    def select_options(
        self, hidden: Tensor, action_mask: Tensor | None, temperature: Tensor | None
    ) -> Tensor:
        """The best choices [n, stages] by the first critic, or softmax samples at `temperature` [n, 1]."""
        hidden, is_legal, choices = hidden[0], self.get_legal_options(action_mask), []
        for stage in range(self.stage_count):
            scores = self._compute_advantages(hidden, stage).float()
            if temperature is not None:
                gumbel = torch.empty_like(scores).exponential_().clamp_(min=1e-20).log_()
                scores = torch.addcmul(scores, gumbel, temperature / self.scale, value=-1)
            if is_legal is not None:
                scores = torch.where(is_legal[stage], scores, -torch.inf)
            choices.append(scores.argmax(-1, keepdim=True))
            if stage + 1 < self.stage_count:
                hidden = hidden + self.embedding[choices[-1][:, 0] + self.option_index[stage, 0]]
        return torch.cat(choices, -1) if self.stage_count > 1 else choices[0]

    def compute_value_range(self, states: Tensor) -> Tensor:
        """How much the first stage's best option exceeds its worst, [n], in reward scales."""
        scores = self._compute_advantages(self.compute_hidden(states, None)[0], stage=0)
        low, high = torch.where(self.is_option[0], scores, scores[:, :1]).aminmax(dim=1)
        return (high - low) * self.scale

    @torch.no_grad()
    def rescale(self, center: Tensor, scale: Tensor) -> None:
        """Changes the normalization and preserves the values (PopArt)."""
        ratio = self.scale / scale
        self.output.weight[..., DEVIATION_COLUMNS:].mul_(ratio)
        self.output.bias[..., DEVIATION_COLUMNS:].mul_(ratio)[..., 0].add_((self.center - center) / scale)
        self.center.copy_(center)
        self.scale.copy_(scale)
