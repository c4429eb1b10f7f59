import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from model_helpers import create_encoder


def encode_transitions(observations, rewards):
    """Encodes a one-hot pair and two numbers, with statistics from the same transitions."""
    encoder = create_encoder(
        Tuple([Discrete(2), Box(-np.inf, np.inf, (2,), np.float64)]), observe_reward=True
    )
    count = len(rewards)
    encoder.update_observation_statistics(observations[:-1], observations[1:], torch.tensor(1.0))
    encoder.update_reward_statistics(rewards, torch.full((count,), 1 / count), torch.tensor(1.0))
    action, started = torch.zeros(count, 1, dtype=torch.long), torch.ones(count, 1)
    return encoder(observations[1:], observations[:-1], action, rewards[:, None], started)


@pytest.fixture
def transitions():
    torch.manual_seed(0)
    return torch.cat([torch.eye(2)[torch.randint(2, (65,))], torch.randn(65, 2)], 1).double(), torch.randn(64)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1000), (1e4, -1e7)])
def test_inputs_are_invariant_to_scale_and_offset(transitions, scale, offset):
    observations, rewards = transitions
    transformed = torch.cat([observations[:, :2], observations[:, 2:] * scale + offset], 1)
    inputs = encode_transitions(transformed, rewards * scale + offset)
    torch.testing.assert_close(inputs, encode_transitions(observations, rewards), rtol=0, atol=1e-3)
    assert torch.equal(inputs[:, :2], observations[1:, :2].float())


def test_outlier_leaves_the_other_inputs_their_scale(transitions):
    observations, rewards = transitions
    expected = encode_transitions(observations, rewards)
    observations[-1, 2] = 1e30
    inputs = encode_transitions(observations, rewards)
    torch.testing.assert_close(inputs[:-1], expected[:-1], rtol=0, atol=0.2)
    assert inputs.abs().max() < 50


@pytest.mark.parametrize("value", [0.0, 3.3, -1e6])
def test_constant_reward_normalizes_to_zero_and_invalid_rows_are_ignored(value):
    encoder, rewards = create_encoder(), torch.tensor([77.0, value, value, value])
    encoder.update_reward_statistics(rewards, torch.tensor([0, 1, 1, 1]) / 3, torch.tensor(1.0))
    assert encoder.normalize_reward(rewards[1:]).tolist() == [0, 0, 0]


def test_first_input_ignores_the_previous_episode():
    encoder, observation = create_encoder(observe_reward=True), torch.ones(2, 1)
    previous, action = torch.tensor([[5.0], [-3.0]]), torch.tensor([[0], [1]])
    first, second = encoder(observation, previous, action, previous, torch.zeros(2, 1))
    assert torch.equal(first, second) and first[-1] == 1


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-1e4, 1e4), (0, 500), (1000, 1002), (-7, -2), (0, 1e-3)])
def test_action_warp_is_invertible_and_spans_the_bounds(low, high):
    encoder, values = create_encoder(action_space=Box(low, high, (1,))), torch.linspace(-1, 1, 21)[:, None]
    decoded = encoder.decode_continuous(values)
    torch.testing.assert_close(encoder.encode_continuous(decoded), values, rtol=0, atol=1e-3)
    assert (
        decoded[[0, -1], 0].tolist() == pytest.approx([-1, 1], abs=1e-4) and (decoded.diff(dim=0) > 0).all()
    )
