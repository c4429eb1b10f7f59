"""Algorithm 2 of SISE: an actor and a critic, on two time scales, updated after every step."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim import Adam, Optimizer

from sise_lightning.config.papers import OnlineActorCriticSettings
from sise_lightning.functional.returns import compute_td_target
from sise_lightning.losses.base import Metrics, StepOptimizer
from sise_lightning.losses.policy_gradient import PolicyGradientLoss
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.layers import create_mlp
from sise_lightning.models.stochastic_policy import StochasticPolicy


class OnlineActorCriticLoss(PolicyGradientLoss):
    """The mean of eq. 14 and 15 over one step of each env.

    A batch [envs] holds "state", "action", "reward", "next_state", "terminated" and optionally "action_mask".
    """

    update_count: Tensor

    def __init__(
        self,
        settings: OnlineActorCriticSettings,
        encoder: Encoder,
        state_size: int,
        policy: StochasticPolicy,
        discount: float,
    ) -> None:
        super().__init__(encoder, policy, discount)
        self.settings = settings
        self.critic = create_mlp(state_size, settings.hidden, 1, settings.activation)
        self.register_buffer("update_count", torch.zeros((), dtype=torch.long))

    def create_optimizers(self) -> list[Optimizer]:
        critic_group = {"params": self.critic.parameters(), "lr": self.settings.critic_learning_rate}
        actor_group = {"params": self.policy.parameters(), "lr": self.settings.learning_rate}
        self.optimizer = Adam([actor_group, critic_group], fused=True)
        return [self.optimizer]

    def compute_losses(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        state, reward = batch["state"], self.scale_rewards(batch["reward"])
        value, next_value = self.critic(torch.cat([state, batch["next_state"]])).float().view(2, -1)
        errors = compute_td_target(reward, next_value.detach(), batch["terminated"], self.discount) - value
        return self.compute_actor_critic_losses(
            state, batch["action"], batch.get("action_mask", None), errors
        )

    @torch.enable_grad()
    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        settings = self.settings
        if settings.decay_updates:  # the step sizes of Assumption 2
            divisor = 1 + int(self.update_count) / settings.decay_updates
            actor_group, critic_group = self.optimizer.param_groups
            actor_group["lr"] = settings.learning_rate / divisor
            critic_group["lr"] = settings.critic_learning_rate / divisor ** (2 / 3)
        step_optimizer(self.optimizer, torch.add(*self.compute_losses(batch)))
        self.update_count.add_(1)
        return batch, {}
