"""The default encoder, whose normalizers follow the data and resist outliers."""

import numpy as np
import torch
from torch import Tensor

from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.encoder import Encoder


def compute_center_and_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and the deviation that its central 80% implies, or else half its range."""
    ordered, count = values.sort(0).values, len(values)
    spread = (ordered[count - 1 - count // 10] - ordered[count // 10]) / 2.56
    return ordered[count // 2], torch.where(spread > 0, spread, (ordered[-1] - ordered[0]) / 2)


class RobustEncoder(Encoder):
    """Standardizes by quantiles, and compresses with asinh where `Encoder` clips.

    Networks see and choose a continuous action on an asinh scale of the env's own units. Within bounds such
    as ±1 that is nearly linear; within wide ones, it keeps the resolution near 0.
    """

    reward_center: Tensor
    reward_variance: Tensor
    reward_mean_deviation: Tensor
    reward_range: Tensor
    has_varied: Tensor
    action_bounds: Tensor

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, observe_reward: bool) -> None:
        super().__init__(observations, actions, observe_reward)
        self.register_buffer("reward_center", torch.zeros(()))
        self.register_buffer("reward_variance", torch.zeros((), dtype=torch.float64))
        self.register_buffer("reward_mean_deviation", torch.zeros((), dtype=torch.float64))
        self.register_buffer("reward_range", torch.zeros(2))
        self.register_buffer("has_varied", torch.zeros(2 * self.changes, dtype=torch.bool))
        low, high = actions.get_bounds()
        center, radius = high / 2 + low / 2, high / 2 - low / 2
        # Bounds that exclude 0 are shifted to touch it: their distance from it says nothing about scale.
        center = np.clip(center, -radius, radius)
        radius = np.maximum(radius, 1e-6)
        warped_low, warped_high = np.arcsinh(center - radius), np.arcsinh(center + radius)
        bounds = [center, radius, (warped_high + warped_low) / 2, (warped_high - warped_low) / 2]
        self.register_buffer("action_bounds", torch.tensor(np.array(bounds)).float(), persistent=False)

    def compress(self, values: Tensor) -> Tensor:
        values = values.float().clamp(-1e15, 1e15)
        # Written out, as torch.asinh is not vectorized on a CPU.
        return (values.abs() + (values * values + 1).sqrt()).log() * values.sign()

    def normalize_reward(self, reward: Tensor) -> Tensor:
        return (reward - self.reward_center) / self.reward_scale

    def compute_reward_magnitude(self) -> Tensor:
        """E[d²] / E|d| for deviations d from the mean, in reward scales: the size of a sparse reward."""
        magnitude = self.reward_variance / self.reward_mean_deviation.clamp(min=1e-300)
        return (magnitude / self.reward_scale).clamp(min=1).float()

    def encode_continuous(self, values: Tensor) -> Tensor:
        center, radius, warped_center, warped_radius = self.action_bounds
        return (torch.addcmul(center, radius, values).asinh() - warped_center) / warped_radius

    def decode_continuous(self, values: Tensor) -> Tensor:
        """The inverse of `encode_continuous`."""
        center, radius, warped_center, warped_radius = self.action_bounds
        return ((torch.addcmul(warped_center, warped_radius, values).sinh() - center) / radius).clamp(-1, 1)

    def update_observation_statistics(
        self, observation: Tensor, next_observation: Tensor, rate: Tensor
    ) -> None:
        """Moves the normalizers toward those of a sample of transitions."""
        if not self.changes:
            return
        before, after = observation[:, self.continuous], next_observation[:, self.continuous]
        center, scale = compute_center_and_scale(torch.cat([after, after - before], 1))
        # Changes are not centered, so a constant drift must count toward their scale.
        scale[self.changes :] = scale[self.changes :].maximum(center[self.changes :].abs())
        # A column takes its first nonzero scale whole, as the initial scale of 1 is arbitrary.
        scale_rate = torch.where(self.has_varied, rate, 1.0) * (scale > 0)
        scale = (
            torch.cat([self.scale[self.continuous], self.change_scale]) * (1 - scale_rate)
            + scale * scale_rate
        )
        self.has_varied |= scale_rate > 0
        self.scale[self.continuous] = scale[: self.changes]
        self.change_scale.copy_(scale[self.changes :])
        self.centre[self.continuous] = self.centre[self.continuous].lerp(
            center[: self.changes], rate.to(center.dtype)
        )

    def update_reward_statistics(self, reward: Tensor, weights: Tensor, rate: Tensor) -> None:
        """`weights` [n] sum to 1. A `rate` of 1 discards the earlier statistics."""
        reward, weights = reward.double(), weights.double()
        reference = reward.gather(0, weights.argmax(0, keepdim=True))  # keeps a constant reward exact
        mean = reference[0] + (reward - reference) @ weights
        seen = torch.stack(torch.where(weights > 0, reward, reference).aminmax()).float()
        widened = torch.stack(torch.cat([seen, self.reward_range]).aminmax())
        self.reward_range.copy_(torch.where(rate < 1, widened, seen))
        self.reward_center.lerp_(mean.float(), rate)
        self.reward_variance.lerp_((reward - mean).square() @ weights, rate.double())
        self.reward_mean_deviation.lerp_((reward - mean).abs() @ weights, rate.double())
        low, high = self.reward_range
        scale = torch.maximum(self.reward_variance.sqrt().float(), (high - low) / 32)
        self.reward_scale.copy_(torch.where(high > low, scale, torch.where(high == 0, 1.0, high.abs())))
