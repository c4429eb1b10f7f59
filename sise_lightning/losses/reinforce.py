"""REINFORCE: the controller of AIS and, when it also trains the memory, the recurrent policy gradient."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from sise_lightning.config.papers import RecurrentSettings, ReinforceSettings
from sise_lightning.functional.returns import accumulate_backward, compute_td_target
from sise_lightning.losses.base import Metrics, StepOptimizer
from sise_lightning.losses.episodes import EpisodeLayout
from sise_lightning.losses.policy_gradient import PolicyGradientLoss
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.layers import create_mlp
from sise_lightning.models.memory import Memory
from sise_lightning.models.recurrent import Recurrent
from sise_lightning.models.stochastic_policy import StochasticPolicy


def compute_lambda_returns(
    layout: EpisodeLayout, rewards: Tensor, values: Tensor, discount: float, trace_decay: float
) -> Tensor:
    """The return from each source row, given `rewards` and `values` [rows]. A truncation bootstraps."""
    rows, errors = layout.batch["source_rows"], torch.zeros_like(values)
    terminated = layout.batch["terminated"][rows + 1]
    errors[rows] = compute_td_target(rewards[rows + 1], values[rows + 1], terminated, discount) - values[rows]
    padded_rows, is_valid = layout.padded_rows
    errors = errors[padded_rows] * is_valid
    sums = accumulate_backward(errors, torch.full_like(errors, discount * trace_decay))
    return (values + layout.unpad(sums))[rows]


class StateBaseline(nn.Module):
    def __init__(self, state_size: int, settings: ReinforceSettings) -> None:
        super().__init__()
        self.state_size = state_size
        self.network = create_mlp(state_size, settings.hidden, 1, settings.activation)

    def forward(self, layout: EpisodeLayout) -> Tensor:
        return self.network(layout.batch["state"][:, : self.state_size])[:, 0].float()


class HistoryBaseline(nn.Module):
    """A separate LSTM and a linear output. Its state is reset at the start of each batch."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.memory = Recurrent(input_size, RecurrentSettings(cell="lstm", units=units, embedding=0))
        self.output = nn.Linear(units, 1)

    def forward(self, layout: EpisodeLayout) -> Tensor:
        first_states = self.memory.initial_state(len(layout.first_rows), layout.first_rows.device)
        return self.output(layout.unroll(self.memory, first_states))[:, 0].float()


class ReinforceLoss(PolicyGradientLoss):
    """Takes a batch of episodes with their states."""

    def __init__(
        self,
        settings: ReinforceSettings,
        encoder: Encoder,
        memory: Memory,
        policy: StochasticPolicy,
        discount: float,
    ) -> None:
        super().__init__(encoder, policy, discount)
        self.settings, self.memory = settings, memory
        self.baseline: nn.Module | None = None
        if settings.baseline == "state":
            self.baseline = StateBaseline(memory.size, settings)
        elif settings.baseline == "history":
            self.baseline = HistoryBaseline(encoder.size, settings.hidden)

    def create_optimizers(self) -> list[Optimizer]:
        settings = self.settings
        memory_parameters = self.memory.parameters() if settings.train_memory else ()
        groups: list[dict] = [{"params": [*self.policy.parameters(), *memory_parameters]}]
        if self.baseline is not None:
            learning_rate = settings.critic_learning_rate or settings.learning_rate
            groups.append({"params": self.baseline.parameters(), "lr": learning_rate})
        self.optimizer = Adam(groups, settings.learning_rate, fused=True)
        return [self.optimizer]

    def compute_losses(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        layout, rows = EpisodeLayout(batch), batch["source_rows"]
        states = layout.unroll(self.memory) if self.settings.train_memory else batch["state"]
        values = torch.zeros_like(batch["reward"]) if self.baseline is None else self.baseline(layout)
        rewards = self.scale_rewards(batch["reward"])
        returns = compute_lambda_returns(layout, rewards, values.detach(), self.discount, self.settings.trace)
        states, actions = states[rows, : self.memory.size], batch["action"][rows + 1]
        action_mask = batch.get("action_mask", None)
        return self.compute_actor_critic_losses(states, actions, action_mask, returns - values[rows])

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        step_optimizer(self.optimizer, torch.add(*self.compute_losses(batch)))
        if self.settings.train_memory:
            self.memory.constrain()
        return batch, {}
