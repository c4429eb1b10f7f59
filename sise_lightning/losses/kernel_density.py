"""SISE's objective: fit the memory so that kernel densities on its state explain what came next."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Optimizer

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.config.sise import KernelDensitySettings
from sise_lightning.functional.density import EXCLUDED, compute_kernel_density, encode_two_hot
from sise_lightning.functional.precision import full_precision
from sise_lightning.losses.base import Metrics, Progress, StepOptimizer, create_adam, set_learning_rate
from sise_lightning.losses.unrolling import UnrollingObjective, unroll_slices
from sise_lightning.models.density import DensityNetwork, Prediction
from sise_lightning.models.memory import Memory
from sise_lightning.models.robust_encoder import RobustEncoder

DENSITY_FLOOR = 0.003  # ξ of SISE Assumption 1; also the least variance of a continuous outcome


class KernelDensityLoss(UnrollingObjective):
    """Eq. 9 to 11 on slices from a `ReplayBuffer`, beside a parametric readout of the same outcomes.

    The kernel loss is flat while the keys predict nothing. The readout is not, and it also serves as a model.
    """

    prior_weight: Tensor
    sparsity_weight: Tensor
    noise_amplitude: Tensor
    change_bins: Tensor
    group_columns: Tensor
    group_padding: Tensor

    def __init__(
        self, settings: KernelDensitySettings, encoder: RobustEncoder, memory: Memory, hidden_size: int
    ) -> None:
        super().__init__(encoder, memory)
        self.settings = settings
        self.density = DensityNetwork(memory.size, encoder, hidden_size, settings.rank, CONSTANTS.bin_count)
        self.learning_rate = settings.learning_rate * min(1, CONSTANTS.units / hidden_size)
        if not settings.fit_memory:
            memory.requires_grad_(False)
        groups = encoder.observations.categorical
        starts, stops = (
            torch.tensor([[part.start, part.stop] for part in groups], dtype=torch.long).view(-1, 2).T
        )
        columns = starts[:, None] + torch.arange(max((part.stop - part.start for part in groups), default=0))
        buffers = {
            "prior_weight": torch.tensor(settings.prior / CONSTANTS.model_samples),
            "sparsity_weight": torch.zeros(()),
            "noise_amplitude": torch.zeros(()),
            "change_bins": torch.linspace(-3, 3, CONSTANTS.bin_count),
            "group_columns": torch.minimum(columns, stops[:, None] - 1),
            "group_padding": (columns >= stops[:, None]) * EXCLUDED,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def create_optimizers(self) -> list[Optimizer]:
        self.optimizer = create_adam(self.parameters(), self.learning_rate)
        return [self.optimizer]

    def set_progress(self, progress: Progress) -> None:
        super().set_progress(progress)
        set_learning_rate(self.optimizer, self.learning_rate * progress.learning_rate_factor)
        # At its full weight from the start, the prior would zero the weights before they predict anything.
        self.prior_weight.fill_(self.settings.prior / progress.sample_count * progress.fraction**0.5)
        # The lasso's usual 1 / √N at first. Later 1 / N, so that rare events can still pay for their weights.
        count = progress.sample_count
        self.sparsity_weight.fill_(self.settings.prior / math.hypot(count**0.5, count / CONSTANTS.group_cost))
        self.noise_amplitude.fill_(
            CONSTANTS.state_noise / (1 + progress.sample_count / CONSTANTS.model_samples)
        )

    def _compute_observation_loss(
        self, predicted: Tensor, next_inputs: Tensor, weights: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The readout's negative log-likelihood, and the binned outcomes [n, bins] for the kernel."""
        encoder, loss, outcomes = self.encoder, weights.new_zeros(()), []
        if len(self.group_columns):
            if len(self.group_columns) == 1 and not encoder.changes:
                logits, one_hot = predicted[:, None], next_inputs[:, None, : predicted.shape[1]]
            else:
                logits = predicted[:, self.group_columns] + self.group_padding
                one_hot = next_inputs[:, self.group_columns] * (self.group_padding == 0)
            loss = loss - weights @ (logits.log_softmax(-1) * one_hot).sum((1, 2))
            outcomes.append(one_hot.flatten(1))
        if encoder.changes:
            change = next_inputs[:, -1 - encoder.changes : -1]
            error = (predicted[:, encoder.continuous] if outcomes else predicted) - change
            # A Gaussian with each column's own variance. Many columns weigh as much as four.
            log_variances = (weights @ (error * error) + DENSITY_FLOOR).log()
            loss = loss + log_variances.mean() * min(4, encoder.changes) / 2
            columns = torch.rand_like(log_variances).argsort()[:4]
            outcomes.append(encode_two_hot(change[:, columns], self.change_bins).flatten(1))
        return loss, outcomes

    def _compute_kernel_loss(self, keys: Tensor, outcomes: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Arguments are [T, B, ...]. A block takes every few time steps of all slices."""
        block_count = max(1, rows.numel() // CONSTANTS.anchor_count)
        block_count = max(count for count in range(1, block_count + 1) if len(rows) % count == 0)
        keys, outcomes, rows, weights = (
            part.unflatten(0, (-1, block_count)).transpose(0, 1).flatten(1, 2)
            for part in (keys, outcomes, rows.float(), weights)
        )
        # Neighbors in time are excluded, or the keys would lower the loss by identifying the episode.
        distances = (rows[..., None] - rows[:, None]).abs_().mul_((weights > 0)[:, None])
        mask = distances.sub_(CONSTANTS.slice_length).clamp_(-1, 0).mul_(1e4)
        log_density = (compute_kernel_density(keys, outcomes, mask) + DENSITY_FLOOR).log()
        return -((outcomes * log_density).sum(-1) * weights).sum()

    @full_precision
    def _compute_losses(self, batch: TensorDictBase, prediction: Prediction) -> dict[str, Tensor]:
        is_valid = batch["is_valid"][:-1].float()
        weights = (is_valid / is_valid.sum().clamp(min=1)).flatten()
        next_inputs = batch["inputs"][1:].flatten(0, 1)
        observation_loss, outcomes = self._compute_observation_loss(
            prediction.observation, next_inputs, weights
        )
        reward = self.encoder.normalize_reward(batch["reward"][:-1].flatten())
        reward_bins = encode_two_hot(reward, self.density.compute_reward_bins())
        termination_losses = binary_cross_entropy_with_logits(
            prediction.termination_logit[:, 0], batch["terminated"][:-1].flatten().float(), reduction="none"
        )
        reward_losses = termination_losses - (prediction.reward_logits.log_softmax(-1) * reward_bins).sum(-1)
        losses = {"observation_loss": observation_loss, "reward_loss": weights @ reward_losses}
        if self.settings.kernel_weight:
            keys, all_outcomes, row_weights = (
                part.unflatten(0, is_valid.shape)
                for part in (prediction.keys, torch.cat([*outcomes, reward_bins], -1), weights)
            )
            losses["kernel_loss"] = self._compute_kernel_loss(
                keys, all_outcomes, batch["position"][:-1], row_weights
            )
        return losses

    def _predict(self, batch: TensorDictBase) -> Prediction:
        states = batch["state"][:-1, :, : self.memory.size].flatten(0, 1)
        states = self.memory.add_state_noise(states, self.noise_amplitude)
        return self.density.forward(states, batch["action"][:-1].flatten(0, 1))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = unroll_slices(self.encoder, self.memory, tensordict)
        return TensorDict(self._compute_losses(batch, self._predict(batch)), [])

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        self.update_statistics(batch)
        batch, settings = unroll_slices(self.encoder, self.memory, batch), self.settings
        prediction = self._predict(batch)
        losses = self._compute_losses(batch, prediction)
        penalty = self.density.compute_penalty() + CONSTANTS.memory_prior * self.memory.compute_penalty()
        loss = settings.readout_weight * (losses["observation_loss"] + losses["reward_loss"])
        loss = loss + settings.kernel_weight * losses.get("kernel_loss", 0) + self.prior_weight * penalty
        loss = loss + self.sparsity_weight * self.memory.compute_sparsity_penalty()
        step_optimizer(self.optimizer, loss)
        self.memory.constrain()
        embedding = prediction.embedding.detach().unflatten(0, (-1, batch.shape[1]))
        batch["embedding"] = torch.cat([embedding, embedding[-1:]])  # the last row starts no transition
        batch["state"] = batch["state"].detach()
        return batch, {name: value.detach() for name, value in losses.items()}
