"""Ends the training episodes of a discounted task early, where later steps add little information."""

import torch
from torch import Tensor

from sise_lightning.envs.batched import Step
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.policy import Policy


class RestartRule:
    """Episodes restart at random after about one horizon, which matches the states that the value depends on.

    They also restart in a presumed absorbing state: the reward is 0, the observation is unchanged, and all
    action values are nearly equal. That test has false positives, so every fourth env ignores it.
    """

    def __init__(self, policy: Policy, num_envs: int, discount: float, device: torch.device) -> None:
        rates = torch.logspace(-2, 2, num_envs + 2, base=2, device=device)[1:-1]
        self.probability = (rates * (1 - discount)).clamp(max=0.25)
        self.detects_absorption = torch.arange(num_envs, device=device) % 4 > 0
        self.critic = (
            policy.critic if isinstance(policy, ActorCriticPolicy) and policy.actor is None else None
        )

    def __call__(self, states: Tensor, observation: Tensor, step: Step) -> Tensor:
        """Which episodes end with `step`, taken at `observation` and the information `states`."""
        is_restarted = torch.rand_like(self.probability) < self.probability
        is_self_loop = (step.reward == 0) & (step.observation == observation).all(1) & self.detects_absorption
        if self.critic is None or not is_self_loop.any():
            return is_restarted
        return is_restarted | (is_self_loop & (self.critic.compute_value_range(states) < 0.2))
