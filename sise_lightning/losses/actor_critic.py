"""The default controller: an off-policy actor-critic on information states."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.optim import Optimizer

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.config.sise import ActorCriticSettings
from sise_lightning.losses.base import (
    Metrics,
    PhaseLoss,
    Progress,
    StepOptimizer,
    create_adam,
    set_learning_rate,
)
from sise_lightning.losses.targets import TargetEstimator, Targets
from sise_lightning.losses.unrolling import unroll_slices
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.density import DensityNetwork
from sise_lightning.models.memory import Memory


class ActorCriticLoss(PhaseLoss):
    """Takes slices from a `ReplayBuffer`, or the unrolled batch that an objective returns.

    `density` supplies the exploration bonus and `model_batch_size` transitions for each update.
    """

    is_capturable = True
    update_count: Tensor
    entropy_target: Tensor

    def __init__(
        self,
        settings: ActorCriticSettings,
        memory: Memory,
        policy: ActorCriticPolicy,
        density: DensityNetwork | None = None,
        model_batch_size: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.memory, self.policy = settings, memory, policy
        self.estimator = TargetEstimator(settings, policy, memory, density, model_batch_size)
        self.register_buffer("update_count", torch.zeros(()))
        self.register_buffer("entropy_target", torch.tensor(CONSTANTS.entropy_targets[0]), persistent=False)

    def create_optimizers(self) -> list[Optimizer]:
        networks = [network for network in (self.policy.critic, self.policy.actor) if network is not None]
        self.optimizers: list[Optimizer] = [
            create_adam(network.parameters(), self.settings.learning_rate) for network in networks
        ]
        return self.optimizers

    def set_progress(self, progress: Progress) -> None:
        for optimizer in self.optimizers:
            set_learning_rate(optimizer, self.settings.learning_rate * progress.learning_rate_factor)
        first, last = CONSTANTS.entropy_targets
        self.entropy_target.fill_(first + (last - first) * progress.fraction)
        self.estimator.set_progress(progress)

    def compute_critic_loss(self, targets: Targets) -> Tensor:
        """A squared error over its predicted deviation, so that noisy targets do not dominate."""
        critic = self.policy.critic
        choices, continuous = self.policy.split_action(targets.action)
        values, log_deviations = critic.compute_values(
            critic.compute_hidden(targets.state, continuous), choices
        )
        if choices is not None:
            values = values.gather(-1, choices.T[..., None].expand(critic.count, -1, -1, -1))
        errors = values[..., 0] - ((targets.value - critic.center) / critic.scale).T
        log_deviation = torch.where(targets.source == 0, log_deviations[..., 0], log_deviations[..., 1])
        with torch.no_grad():
            deviation = log_deviation.clamp(-6, 6).exp()
            weights = targets.weight / (deviation + 0.05)
            weights /= weights.sum() + 1e-12
            error_scale = ((weights * errors * errors).sum() + 1e-4).sqrt()
            # The gradient of a Laplace negative log-likelihood.
            deviation_gradient = (1 - (errors.abs() + 0.01) / deviation).clamp(min=-10) * targets.weight
        deviation_term = 0.1 * deviation_gradient * (log_deviation - log_deviation.detach())
        return (errors * errors * (weights / error_scale) + deviation_term).sum()

    def compute_actor_loss(self, targets: Targets) -> tuple[Tensor, Tensor]:
        """The loss, and the mean log probability per dimension."""
        actor, critic = self.policy.actor, self.policy.critic
        assert actor is not None
        continuous, log_probability = actor.sample(targets.state)
        choices = self.policy.split_action(targets.action)[0]
        hidden = critic.compute_hidden(targets.state, continuous)
        values = critic.compute_values(hidden, choices)[0][:, 0].mean(0)
        is_legal = critic.get_legal_options(targets.action_mask)
        values = values if is_legal is None else torch.where(is_legal[0], values, -torch.inf)
        loss = (self.estimator.log_temperature.exp() * log_probability - values.amax(-1)).mean()
        return loss, log_probability.detach().mean() / continuous.shape[-1]

    @torch.no_grad()
    def _estimate_targets(self, batch: TensorDictBase, rate: Tensor) -> Targets:
        if "inputs" not in batch.keys():  # noqa: SIM118
            batch = unroll_slices(self.policy.encoder, self.memory, batch)
        return self.estimator.forward(batch, rate)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        targets = self._estimate_targets(tensordict, torch.zeros_like(self.update_count))
        losses = {"critic_loss": self.compute_critic_loss(targets)}
        if self.policy.actor is not None:
            losses["actor_loss"] = self.compute_actor_loss(targets)[0]
        return TensorDict(losses, [])

    @torch.no_grad()
    def _rescale_critics(self, targets: Targets, rate: Tensor) -> None:
        critic, values = self.policy.critic, targets.value[:, 0]
        weights = targets.weight / (targets.weight.sum() + 1e-12)
        center = (weights * values).sum()
        scale = (1.25 * (weights * (values - center).abs()).sum()).clamp(min=0.25)
        center, scale = critic.center.lerp(center, rate), critic.scale.lerp(scale, rate)
        for network in (critic, self.estimator.critic):
            network.rescale(center, scale)

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        rate = self.update_count.add_(1).reciprocal().clamp(min=0.05)
        targets = self._estimate_targets(batch, rate)
        self._rescale_critics(targets, rate.clamp(max=0.05))
        order = torch.rand_like(targets.weight).argsort()
        for index, rows in enumerate(order.chunk(CONSTANTS.minibatch_count)):
            minibatch = targets.select_rows(rows)
            critic_loss = self.compute_critic_loss(minibatch)
            step_optimizer(self.optimizers[0], critic_loss)
            if self.policy.actor is not None and index % 2:
                actor_loss, log_probability = self.compute_actor_loss(minibatch)
                step_optimizer(self.optimizers[1], actor_loss)
                self.estimator.log_temperature.add_(
                    (log_probability + self.entropy_target).clamp(-1, 1), alpha=0.04
                )
        with torch.no_grad():
            pairs = zip(self.estimator.critic.parameters(), self.policy.critic.parameters(), strict=True)
            for target_parameter, parameter in pairs:
                target_parameter.lerp_(parameter, CONSTANTS.target_rate)
        return batch, {"critic_loss": critic_loss.detach()}
