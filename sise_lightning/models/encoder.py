"""Converts the latest observation, action and reward into the normalized input that every memory reads."""

import torch
from torch import Tensor, nn

from sise_lightning.envs.spaces import ActionCodec, ObservationCodec

CLIP_LIMIT = 10.0  # standard deviations


def _compute_deviation(values: Tensor) -> Tensor:
    deviation = values.std(0, correction=0)
    return torch.where(deviation > 0, deviation, 1.0)


class Encoder(nn.Module):
    """An input is [observation, last action, reward if observed, change in continuous columns, is_init]."""

    centre: Tensor
    scale: Tensor
    change_scale: Tensor
    reward_scale: Tensor
    continuous: Tensor
    is_continuous: Tensor
    option: Tensor
    component: Tensor

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, observe_reward: bool) -> None:
        super().__init__()
        self.observations, self.actions, self.observe_reward = observations, actions, observe_reward
        self.action_size = sum(actions.choices) + actions.continuous_size
        self.changes = len(observations.continuous)
        self.size = observations.size + self.action_size + observe_reward + self.changes + 1
        self.register_buffer("centre", torch.zeros(observations.size, dtype=observations.dtype))
        self.register_buffer("scale", torch.ones(observations.size, dtype=observations.dtype))
        self.register_buffer("change_scale", torch.ones(self.changes, dtype=observations.dtype))
        self.register_buffer("reward_scale", torch.ones(()))
        indices = {
            "continuous": observations.continuous,
            "option": [option for count in actions.choices for option in range(count)],
            "component": [index for index, count in enumerate(actions.choices) for _ in range(count)],
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)
        is_continuous = torch.zeros(observations.size, dtype=torch.bool).index_fill(0, self.continuous, True)
        self.register_buffer("is_continuous", is_continuous, persistent=False)

    def calibrate(self, observation: Tensor, next_observation: Tensor, reward: Tensor) -> None:
        """Sets the normalizers from a sample of transitions."""
        if self.changes:
            before, after = (part[:, self.continuous].double() for part in (observation, next_observation))
            values = torch.cat([before, after])
            self.centre[self.continuous] = values.mean(0).to(self.centre.dtype)
            self.scale[self.continuous] = _compute_deviation(values).to(self.scale.dtype)
            self.change_scale.copy_(_compute_deviation(after - before))
        self.reward_scale.copy_(_compute_deviation(reward.double()))

    def compress(self, values: Tensor) -> Tensor:
        """Limits the influence of outliers among standardized `values`."""
        return values.clamp(-CLIP_LIMIT, CLIP_LIMIT).float()

    def normalize_observation(self, observation: Tensor) -> Tensor:
        if not self.changes:
            return observation.float()
        normalized = self.compress((observation - self.centre) / self.scale)
        if self.changes == self.observations.size:
            return normalized
        return torch.where(self.is_continuous, normalized, observation.float())

    def normalize_reward(self, reward: Tensor) -> Tensor:
        return reward / self.reward_scale

    def encode_continuous(self, values: Tensor) -> Tensor:
        """The continuous components of actions, as the networks see them."""
        return values

    def encode_action(self, action: Tensor) -> Tensor:
        """One-hot choices, then the continuous components. Indices may be held as floats."""
        choice_count = len(self.actions.choices)
        if not choice_count:
            return self.encode_continuous(action)
        indices = action if self.actions.components == 1 else action[..., self.component]
        one_hot = (indices == self.option).float()
        if not self.actions.continuous_size:
            return one_hot
        return torch.cat([one_hot, self.encode_continuous(action[..., choice_count:])], -1)

    def forward(
        self, observation: Tensor, previous: Tensor, action: Tensor, reward: Tensor, started: Tensor
    ) -> Tensor:
        """`reward` and `started` are [B, 1]. Where `started` is 0, the previous step is ignored."""
        parts = [self.encode_action(action)]
        if self.observe_reward:
            parts.append(self.compress(self.normalize_reward(reward)))
        if self.changes:
            change = observation - previous
            if self.changes < self.observations.size:
                change = change[..., self.continuous]
            parts.append(self.compress(change / self.change_scale))
        previous_step = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return torch.cat([self.normalize_observation(observation), previous_step * started, 1 - started], -1)
