import pytest
import torch
from gymnasium.spaces import Discrete

from sise_lightning.data.restarts import RestartRule
from sise_lightning.envs.batched import Step
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.robust_encoder import RobustEncoder


def find_restarts(num_envs, discount, gap, reward, next_symbol):
    torch.manual_seed(0)
    encoder = RobustEncoder(ObservationCodec(Discrete(2)), ActionCodec(Discrete(2)), observe_reward=False)
    policy = ActorCriticPolicy(3, encoder, 8).requires_grad_(False)
    policy.critic.output.weight.zero_()
    policy.critic.output.bias.zero_()[..., -1] = gap
    observation, next_observation = torch.eye(2)[[0, next_symbol], None].expand(2, num_envs, 2)
    never = torch.zeros(num_envs, dtype=torch.bool)
    step = Step(next_observation, torch.full((num_envs,), reward), never, never)
    rule = RestartRule(policy, num_envs, discount, torch.device("cpu"))
    return rule(torch.zeros(num_envs, 3), observation, step)


@pytest.mark.parametrize(
    ("gap", "reward", "next_symbol", "expected_count"),
    [(0.0, 0.0, 0, 6), (1.0, 0.0, 0, 0), (0.0, 1.0, 0, 0), (0.0, 0.0, 1, 0)],
)
def test_only_a_self_loop_with_equal_action_values_restarts(gap, reward, next_symbol, expected_count):
    assert find_restarts(8, 1.0, gap, reward, next_symbol).sum() == expected_count


def test_random_restarts_follow_the_horizon():
    # The mean of 2^x for x uniform on [-2, 2] is 3.75 / (4 ln 2).
    assert find_restarts(100_000, 0.98, 1.0, 1.0, 1).float().mean() == pytest.approx(0.02 * 1.353, rel=0.1)
