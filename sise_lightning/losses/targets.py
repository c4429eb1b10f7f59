"""The critic's targets: λ-returns on real slices, and one-step backups on model transitions."""

import copy
import math
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.config.sise import ActorCriticSettings
from sise_lightning.functional.returns import accumulate_backward
from sise_lightning.losses.base import Progress
from sise_lightning.losses.model_rollouts import ModelRolloutSampler
from sise_lightning.losses.novelty import Novelty
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.density import DensityNetwork
from sise_lightning.models.memory import Memory

MIN_HORIZON = 10.0


class Targets(NamedTuple):
    state: Tensor  # [n, size]
    action: Tensor  # [n, components]
    value: Tensor  # [n, stages], in units of the reward's scale
    weight: Tensor  # [n]
    source: Tensor  # [n], 0 for a real transition and 1 for the model's
    action_mask: Tensor | None = None

    def select_rows(self, rows: Tensor) -> Targets:
        return Targets(*(part.index_select(0, rows) for part in self if part is not None))


def compute_discount(progress: Progress, typical_length: float, task_discount: float | None) -> float:
    """The horizon 1 / (1 - discount) starts short, where values are learned fastest, and grows to the task's.

    An undiscounted return has the horizon of its episodes, as far as the data supports one. Episodes of fixed
    length need no discount to end, so theirs grows further.
    """
    length = max(
        4 * progress.max_episode_length if progress.has_fixed_length else 1.5 * typical_length, MIN_HORIZON
    )
    supported = CONSTANTS.horizon_rate * progress.sample_count**0.5 * (4 if progress.has_fixed_length else 1)
    horizon = 1 / math.hypot(1 / length, 1 / max(supported, MIN_HORIZON))
    if task_discount is not None and task_discount < 1:
        horizon = 1 / (1 - task_discount)
    first_horizon = min(horizon, MIN_HORIZON)
    return 1 - 1 / (first_horizon * (horizon / first_horizon) ** min(1, 2.5 * progress.fraction))


class TargetEstimator(nn.Module):
    """Centers the rewards. A termination forfeits their mean, so the optimal policy is unchanged."""

    discount: Tensor
    fixed_length: Tensor
    bonus_weight: Tensor
    model_share: Tensor
    sample_count: Tensor
    log_temperature: Tensor
    has_terminated: Tensor
    mean_log_step_count: Tensor

    def __init__(
        self,
        settings: ActorCriticSettings,
        policy: ActorCriticPolicy,
        memory: Memory,
        density: DensityNetwork | None,
        model_batch_size: int,
    ) -> None:
        super().__init__()
        self.settings, self.policy, self.state_size = settings, policy, memory.size
        self.critic = copy.deepcopy(policy.critic).requires_grad_(False)
        self.novelty = self.model = None
        if density is not None and settings.optimism:
            self.novelty = Novelty(density.output.in_features)
        if density is not None and model_batch_size:
            self.model = ModelRolloutSampler(density, memory, model_batch_size)
        self.register_buffer("log_temperature", torch.tensor(0.02).log())  # of the entropy, in value scales
        self.register_buffer("mean_log_step_count", torch.zeros(()))
        self.register_buffer("has_terminated", torch.tensor(False))
        for name in ("discount", "fixed_length", "bonus_weight", "model_share", "sample_count"):
            self.register_buffer(name, torch.zeros(()), persistent=False)
        self.set_progress(Progress(1.0, CONSTANTS.model_samples, 100, False))

    def set_progress(self, progress: Progress) -> None:
        # The geometric mean of the step counts in an episode is 1 / e of its length.
        typical_length = math.exp(1 + float(self.mean_log_step_count))
        self.discount.fill_(compute_discount(progress, typical_length, self.settings.discount))
        self.fixed_length.fill_(progress.max_episode_length if progress.has_fixed_length else math.inf)
        fade = min(1.0, max(0.0, (0.7 - progress.fraction) / 0.4))
        self.bonus_weight.fill_(self.settings.optimism * CONSTANTS.novelty_bonus * fade)
        self.model_share.fill_(1 / (1 + progress.sample_count / CONSTANTS.model_samples))
        self.sample_count.fill_(progress.sample_count)

    def _compute_stage_values(
        self, hidden: Tensor, choices: Tensor | None, action_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The options' values [stages, n, options], and the best legal one of each stage [stages, n]."""
        values = self.critic.compute_values(hidden, choices)[0]
        values = values.mean(0)  # their minimum explores too little
        is_legal = self.critic.get_legal_options(action_mask)
        return values, (values if is_legal is None else torch.where(is_legal, values, -torch.inf)).amax(-1)

    def evaluate(
        self, states: Tensor, action: Tensor, action_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The values [n] of `states`, and the advantage [n, stages] of each discrete choice in `action`."""
        critic, actor = self.critic, self.policy.actor
        choices, continuous = self.policy.split_action(action)
        advantages = states.new_zeros(len(states), 1)
        if choices is not None:
            hidden = critic.compute_hidden(states, continuous)
            values, best = self._compute_stage_values(hidden, choices, action_mask)
            chosen = values.gather(-1, choices.T[..., None])[..., 0]
            advantages = (chosen - best).T.clamp(max=0) * critic.scale
        if actor is not None:
            continuous, log_probability = actor.sample(states)
            hidden = critic.compute_hidden(states, continuous)
            best = self._compute_stage_values(hidden, choices, action_mask)[1]
            best = best - self.log_temperature.exp() * log_probability
        return torch.addcmul(critic.center, best[0], critic.scale), advantages

    def _create_targets(
        self,
        states: Tensor,
        action: Tensor,
        returns: Tensor,
        advantages: Tensor,
        weights: Tensor,
        source: int,
    ) -> Targets:
        gap = self.settings.action_gap
        # A stage's target assumes the best later choices. Learned advantages are 1 / (1 - gap) too large.
        later_advantages = advantages.sum(1, keepdim=True) - advantages.cumsum(1)
        values = returns[:, None] + gap * advantages - (1 - gap) * later_advantages
        # The exact value of a poor action does not affect the policy.
        relative_regret = advantages.sum(1) / (
            1 + weights @ -advantages.sum(1) / weights.sum().clamp(min=1e-6)
        )
        weights = weights * (1 / (1 + relative_regret.square()) + 0.02)
        return Targets(states, action, values, weights, torch.full_like(returns, source, dtype=torch.long))

    def _select_model_action(self, states: Tensor) -> Tensor:
        """Greedy and uniform choices in equal parts."""
        temperature = (torch.rand_like(states[:, :1]) < 0.5) * 1e6
        return self.policy.sample(states, None, temperature)

    def _estimate_model_targets(
        self, states: Tensor, weights: Tensor, terminal_value: Tensor, mean_novelty: Tensor
    ) -> Targets:
        assert self.model is not None
        step = self.model.forward(states, weights, self._select_model_action)
        values, advantages = self.evaluate(torch.cat([step.state, step.next_state]), step.action.repeat(2, 1))
        count = self.model.count
        next_value = values[count:].lerp(terminal_value, step.termination_probability * self.has_terminated)
        returns = torch.addcmul(step.reward, next_value, self.discount)
        if self.novelty is not None:
            returns += self.bonus_weight * (self.novelty.forward(step.embedding) - mean_novelty)
        model_weights = (self.model_share / count).expand(count)
        return self._create_targets(step.state, step.action, returns, advantages[:count], model_weights, 1)

    @torch.no_grad()
    def forward(self, batch: TensorDictBase, statistics_rate: Tensor) -> Targets:
        """Targets for the T × B transitions of unrolled slices [T + 1, B], followed by the model's."""
        encoder, gap, shape = self.policy.encoder, self.settings.action_gap, batch.shape
        states, action = batch["state"].flatten(0, 1), batch["action"].flatten(0, 1)
        action_mask = batch["action_mask"].flatten(0, 1) if "action_mask" in batch.keys() else None  # noqa: SIM118
        values, advantages = self.evaluate(states[:, : self.state_size], action, action_mask)
        values, advantage = values.view(shape), advantages.sum(1).view(shape)
        is_valid, terminated = batch["is_valid"].float(), batch["terminated"][:-1]
        weights = (is_valid[:-1] / is_valid[:-1].sum().clamp(min=1)).flatten()
        count = len(weights)
        self.mean_log_step_count.lerp_(
            (weights * batch["step_count"][1:].flatten().clamp(min=1).log()).sum(), statistics_rate
        )

        reward = encoder.normalize_reward(batch["reward"][:-1])
        mean_novelty = weights.new_zeros(())
        if self.novelty is not None and "embedding" in batch.keys():  # noqa: SIM118
            embeddings = batch["embedding"][:-1].flatten(0, 1)
            self.novelty.update(embeddings, weights, self.sample_count, statistics_rate)
            novelty = self.novelty.forward(embeddings)
            mean_novelty = weights @ novelty
            reward = reward + self.bonus_weight * (novelty - mean_novelty).view_as(reward)

        remaining_steps = (self.fixed_length - batch["step_count"][1:]).clamp(min=0)
        forfeited_steps = (1 - self.discount**remaining_steps) / (1 - self.discount)
        terminal_values = forfeited_steps * (-encoder.reward_center / encoder.reward_scale)
        backups = reward + self.discount * torch.where(terminated, terminal_values, values[1:])
        action_values = values[:-1] + (1 - gap) * advantage[:-1]
        # As in Retrace, a return is cut in proportion to how unlikely the policy is to take the next action.
        policy_ratio = (3 * advantage[1:] / (0.1 - weights @ advantage[:-1].flatten())).exp()
        traces = self.settings.trace * self.discount * policy_ratio * is_valid[1:]
        returns = action_values + accumulate_backward(backups - action_values, traces)

        real = (states[:count, : self.state_size], action[:count], returns.flatten(), advantages[:count])
        if self.model is None:
            action_mask = None if action_mask is None else action_mask[:count]
            return self._create_targets(*real, weights, 0)._replace(action_mask=action_mask)
        terminations = terminated.flatten() * weights
        self.has_terminated |= terminations.any()
        terminal_value = terminations @ terminal_values.flatten() / terminations.sum().clamp(min=1e-9)
        parts = (
            self._create_targets(*real, weights * (1 - self.model_share), 0),
            self._estimate_model_targets(states[:count], weights, terminal_value, mean_novelty),
        )
        return Targets(
            *map(torch.cat, zip(parts[0][:-1], parts[1][:-1], strict=True))
        )  # the model has no masks
