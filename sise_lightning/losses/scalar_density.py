"""Algorithm 1 of SISE as printed: N anchors, L draws at each, and one bandwidth for each quantity."""

from typing import NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.optim import Adam, Optimizer

from sise_lightning.config.papers import ScalarDensitySettings
from sise_lightning.functional.density import EXCLUDED, compute_cross_entropy
from sise_lightning.functional.kernels import compute_log_weights, compute_outcome_densities
from sise_lightning.functional.precision import full_precision
from sise_lightning.losses.base import Metrics, PhaseLoss, StepOptimizer
from sise_lightning.losses.episodes import EpisodeLayout
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.memory import Memory

# Bandwidths are tried at these multiples of the points' spread.
BANDWIDTH_FACTORS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


class Anchors(NamedTuple):
    """The data that does not depend on the weights. Each head concatenates its marginals."""

    actions: Tensor  # [N, action size]
    episode: Tensor  # [N]
    heads: list[tuple[Tensor, Tensor]]  # histograms and densities [N, bins], of observation and reward


class Bandwidths(NamedTuple):
    state: float
    action: float


def _compute_spread(points: Tensor) -> float:
    return float(points.var(0, correction=0).sum().sqrt()) or 1.0


class ScalarDensityLoss(PhaseLoss):
    """Takes a batch of episodes with their states."""

    def __init__(self, settings: ScalarDensitySettings, encoder: Encoder, memory: Memory) -> None:
        super().__init__()
        self.settings, self.encoder, self.memory = settings, encoder, memory

    def create_optimizers(self) -> list[Optimizer]:
        self.trainable_parameters = [
            parameter for parameter in self.memory.parameters() if parameter.requires_grad
        ]
        self.optimizer = Adam(self.trainable_parameters, self.settings.learning_rate, fused=True)
        return [self.optimizer]

    def create_anchors(
        self, actions: Tensor, episode: Tensor, observations: Tensor, rewards: Tensor
    ) -> Anchors:
        """From the draws `observations` [N, L, size] and `rewards` [N, L]. Discrete parts are counted."""
        settings, encoder, codec = self.settings, self.encoder, self.encoder.observations
        observations = encoder.normalize_observation(observations)
        marginals = [(observations[..., group].mean(1),) * 2 for group in codec.categorical]
        marginals += [
            compute_outcome_densities(
                observations[..., column], settings.observation_bandwidth, settings.kernel
            )
            for column in codec.continuous
        ]
        histograms, densities = (torch.cat(parts, 1) for parts in zip(*marginals, strict=True))
        reward = compute_outcome_densities(
            rewards / encoder.reward_scale, settings.reward_bandwidth, settings.kernel
        )
        return Anchors(encoder.encode_action(actions), episode, [(histograms, densities), reward])

    @full_precision
    def compute_losses(
        self, states: Tensor, anchors: Anchors, queries: Tensor, bandwidths: Bandwidths
    ) -> Tensor:
        """Eq. 10 and 9 at the anchors `queries`, estimated from other episodes. Eq. 11 is the mean."""
        kernel = self.settings.kernel
        action_logits = compute_log_weights(anchors.actions, queries, bandwidths.action, kernel)
        action_logits.masked_fill_(anchors.episode[queries, None] == anchors.episode, EXCLUDED)
        logits = compute_log_weights(states, queries, bandwidths.state, kernel) + action_logits
        # Weights below e^-40 of the largest would become denormal numbers, which are very slow.
        weights = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=-40).softmax(1)
        return torch.stack(
            [
                compute_cross_entropy(weights @ densities, histograms[queries], self.settings.floor)
                for histograms, densities in anchors.heads
            ]
        )

    def _sample_queries(self, states: Tensor) -> Tensor:
        return torch.randperm(len(states), device=states.device)[: self.settings.queries]

    @torch.no_grad()
    def select_bandwidths(self, states: Tensor, anchors: Anchors) -> Bandwidths:
        """Cross-validation over episodes: b_u and then b_S, unless they are set."""
        queries, settings = self._sample_queries(states), self.settings
        state_candidates, action_candidates = (
            [fixed] if fixed else [_compute_spread(points) * factor for factor in BANDWIDTH_FACTORS]
            for fixed, points in (
                (settings.state_bandwidth, states),
                (settings.action_bandwidth, anchors.actions),
            )
        )

        def compute_loss(bandwidths: Bandwidths) -> float:
            return float(self.compute_losses(states, anchors, queries, bandwidths).sum())

        best = min(
            (Bandwidths(state_candidates[len(state_candidates) // 2], b) for b in action_candidates),
            key=compute_loss,
        )
        return min((Bandwidths(b, best.action) for b in state_candidates), key=compute_loss)

    def _read_batch(self, batch: TensorDictBase, layout: EpisodeLayout) -> tuple[Anchors, Bandwidths]:
        rows = batch["source_rows"]
        draws = batch["observation_draws"], batch["reward_draws"]
        anchors = self.create_anchors(batch["action"][rows + 1], layout.episode_index[rows], *draws)
        return anchors, self.select_bandwidths(batch["state"][rows, : self.memory.size], anchors)

    def _sample_losses(self, layout: EpisodeLayout, anchors: Anchors, bandwidths: Bandwidths) -> Tensor:
        first_states = layout.get_first_states(self.memory, is_random=True)
        states = layout.unroll(self.memory, first_states)[layout.batch["source_rows"]]
        return self.compute_losses(states, anchors, self._sample_queries(states), bandwidths)

    @full_precision
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        layout = EpisodeLayout(tensordict)
        observation_loss, reward_loss = self._sample_losses(layout, *self._read_batch(tensordict, layout))
        return TensorDict({"observation_loss": observation_loss, "reward_loss": reward_loss}, [])

    @full_precision
    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        """All passes use one batch, and the anchors' states move with the weights."""
        settings, layout = self.settings, EpisodeLayout(batch)
        anchors, bandwidths = self._read_batch(batch, layout)
        pass_count, weight_change = 0, torch.inf
        while pass_count < settings.most_passes and weight_change > settings.tolerance:
            old_weights = parameters_to_vector(self.trainable_parameters).detach()
            for _ in range(settings.pass_steps):
                losses = self._sample_losses(layout, anchors, bandwidths)
                step_optimizer(self.optimizer, losses.mean())
                self.memory.constrain()
            new_weights = parameters_to_vector(self.trainable_parameters).detach()
            weight_change = float((new_weights - old_weights).square().mean().sqrt())
            pass_count += 1
        observation_loss, reward_loss = losses.tolist()
        return batch, {
            "observation_loss": observation_loss,
            "reward_loss": reward_loss,
            "fit_passes": pass_count,
            "state_bandwidth": bandwidths.state,
            "action_bandwidth": bandwidths.action,
        }
