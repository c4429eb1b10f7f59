"""The base class of the papers' controllers."""

from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sise_lightning.losses.base import PhaseLoss
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.stochastic_policy import StochasticPolicy


class PolicyGradientLoss(PhaseLoss):
    """Learns only from the actions that its current policy has just taken."""

    def __init__(self, encoder: Encoder, policy: StochasticPolicy, discount: float) -> None:
        super().__init__()
        self.encoder, self.policy, self.discount = encoder, policy, discount

    def scale_rewards(self, rewards: Tensor) -> Tensor:
        return rewards / self.encoder.reward_scale if self.policy.settings.scale_rewards else rewards

    def compute_actor_critic_losses(
        self, states: Tensor, actions: Tensor, action_mask: Tensor | None, errors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Their negative gradients are Δ ∇log π and Δ ∇V, for `errors` Δ = target - V."""
        log_probability, penalty = self.policy.evaluate_actions(states, actions, action_mask)
        actor_loss = -(errors.detach() * log_probability).mean() + self.policy.settings.randomness * penalty
        return actor_loss, 0.5 * errors.square().mean()

    def compute_losses(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        """The actor's loss and the critic's."""
        raise NotImplementedError

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        actor_loss, critic_loss = self.compute_losses(tensordict)
        return TensorDict({"actor_loss": actor_loss, "critic_loss": critic_loss}, [])
