import pytest
import torch
from gymnasium.spaces import Discrete
from model_helpers import create_encoder
from tensordict import TensorDict

from sise_lightning.config.sise import ActorCriticSettings
from sise_lightning.functional.returns import accumulate_backward
from sise_lightning.losses.base import Progress
from sise_lightning.losses.targets import TargetEstimator, compute_discount
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.memory import NoMemory

DISCOUNT, LENGTH = 0.9, 9


@pytest.mark.parametrize("length", [1, 2, 7, 32])
def test_accumulate_backward_equals_the_recursion(length):
    torch.manual_seed(0)
    terms, factors = torch.randn(length, 3), torch.rand(length, 3)
    expected = terms.clone()
    for index in reversed(range(length - 1)):
        expected[index] += factors[index] * expected[index + 1]
    torch.testing.assert_close(accumulate_backward(terms, factors), expected)


def test_discount_rises_to_that_of_the_task():
    discounts = [compute_discount(Progress(index / 10, 5000, 100, False), 100, 0.99) for index in range(11)]
    assert discounts == sorted(discounts) and discounts[0] < discounts[-1] == pytest.approx(0.99)


def create_estimator(trace, action_count=3, fixed_length=None):
    torch.manual_seed(0)
    policy = ActorCriticPolicy(2, create_encoder(action_space=Discrete(action_count)), 8)
    policy.critic.scale.fill_(10)
    settings = ActorCriticSettings(trace=trace, action_gap=0, discount=DISCOUNT)
    estimator = TargetEstimator(settings, policy, NoMemory(2), None, 0)
    estimator.set_progress(Progress(1.0, 1000, fixed_length or 100, fixed_length is not None))
    return estimator


def create_batch(is_terminated, action_count=3):
    """One slice. Its first episode ends with the transition from row 3 to row 4."""
    step_count = torch.tensor([0, 1, 2, 3, 4, 0, 1, 2, 3])
    columns = {
        "state": torch.randn(LENGTH, 2),
        "action": torch.randint(action_count, (LENGTH, 1)),
        "reward": torch.randn(LENGTH),
        "step_count": step_count,
        "is_valid": step_count != 4,
        "terminated": (torch.arange(LENGTH) == 3) & is_terminated,
    }
    return TensorDict(columns, [LENGTH])[:, None]


def compute_action_values(estimator, batch):
    critic = estimator.critic
    values = critic.compute_values(critic.compute_hidden(batch["state"][:, 0], None), None)[0][0, 0]
    return values * critic.scale + critic.center


@pytest.mark.parametrize("is_terminated", [False, True])
@pytest.mark.parametrize("trace", [0, 0.6, 1])
def test_greedy_actions_have_lambda_returns_and_only_termination_stops_the_bootstrap(trace, is_terminated):
    estimator, batch = create_estimator(trace), create_batch(is_terminated)
    values, batch["action"][:, 0, 0] = compute_action_values(estimator, batch).max(1)
    expected = values.clone()
    for index in (7, 6, 5, 3, 2, 1, 0):
        next_value = (1 - trace) * values[index + 1] + trace * expected[index + 1]
        expected[index] = batch["reward"][index, 0] + DISCOUNT * next_value * ~batch["terminated"][index, 0]
    targets, is_valid = estimator(batch, torch.tensor(1.0)), batch["is_valid"][:-1, 0]
    torch.testing.assert_close(targets.value[is_valid, 0], expected[:-1][is_valid])
    assert torch.equal(targets.weight > 0, is_valid)


def test_bootstrap_takes_the_best_legal_action():
    estimator, batch = create_estimator(trace=0), create_batch(is_terminated=False)
    values = compute_action_values(estimator, batch)
    batch["action_mask"] = (values < values.amax(1, keepdim=True))[:, None]
    batch["action"][:, 0, 0] = values.argmin(1)
    expected = batch["reward"][:-1, 0] + DISCOUNT * values.median(1).values[1:]
    torch.testing.assert_close(estimator(batch, torch.tensor(1.0)).value[:, 0], expected)


@pytest.mark.parametrize(
    ("is_terminated", "fixed_length", "forfeited_steps"),
    [(False, None, 0), (True, 4, 0), (True, 6, 1 + DISCOUNT), (True, None, 1 / (1 - DISCOUNT))],
)
def test_reward_offset_matters_only_for_the_steps_that_a_termination_forfeits(
    is_terminated, fixed_length, forfeited_steps
):
    estimator, batch = create_estimator(0, fixed_length=fixed_length), create_batch(is_terminated)
    expected = estimator(batch, torch.tensor(1.0)).value
    expected[3] -= DISCOUNT * forfeited_steps * 100
    estimator.policy.encoder.reward_center.fill_(100)
    batch["reward"] += 100
    torch.testing.assert_close(estimator(batch, torch.tensor(1.0)).value, expected, rtol=1e-5, atol=1e-4)
