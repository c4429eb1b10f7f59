"""The tensor functions against the paper's equations, written out one term at a time."""

import pytest
import torch

from sise_lightning.functional.density import (
    EXCLUDED,
    compute_cross_entropy,
    compute_kernel_density,
    encode_two_hot,
)
from sise_lightning.functional.reservoir import reservoir_scan


def create_leaves(*shapes):
    return [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    direction = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, direction) for out in (actual, expected)))


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
@pytest.mark.parametrize("leak_shape", [(), (4,), (7, 3, 4)])
def test_scan_matches_equation_6(activation, leak_shape):
    torch.manual_seed(0)
    first, drive, logit, recurrent = inputs = create_leaves((3, 4), (7, 3, 4), leak_shape, (4, 4))
    state, states = first, []
    for driven, leak in zip(drive, logit.sigmoid().expand_as(drive), strict=True):
        state = (1 - leak) * state + leak * getattr(torch, activation)(state @ recurrent + driven)
        states.append(state)
    actual = reservoir_scan(first, drive, logit.sigmoid(), recurrent, activation)
    assert_same_with_gradients(actual, torch.stack(states), inputs)


@pytest.mark.parametrize("seed", range(3))
def test_kernel_density_matches_equations_5_and_9(seed):
    torch.manual_seed(seed)
    points, draws, floor = 12, 5, 0.01
    states, actions, bandwidths = inputs = create_leaves((points, 3), (points, 1), (2,))
    episode, rewards = torch.arange(points) // 3, torch.randint(3, (points, draws)).double()
    b_state, b_action = bandwidths.exp()

    def compute_density(reward, m):
        weights = [
            torch.exp(-0.5 * ((states[m] - states[i]).norm() / b_state) ** 2)
            * torch.exp(-0.5 * ((actions[m] - actions[i]).norm() / b_action) ** 2)
            for i in range(points)
            if episode[i] != episode[m]
        ]
        shares = [
            (rewards[i] == reward).sum().double() / draws for i in range(points) if episode[i] != episode[m]
        ]
        return sum(weight * share for weight, share in zip(weights, shares, strict=True)) / sum(weights)

    expected = -sum(torch.log(compute_density(r, m) + floor) for m in range(points) for r in rewards[m]) / (
        points * draws
    )
    b_state, b_action = bandwidths.exp()
    keys = torch.cat([states / b_state, actions / b_action], 1)[None]
    histogram = encode_two_hot(rewards, torch.arange(3.0).double()).mean(1)[None]
    estimate = compute_kernel_density(
        keys, histogram, (episode[:, None] == episode)[None].double() * EXCLUDED
    )
    assert_same_with_gradients(compute_cross_entropy(estimate, histogram, floor), expected, inputs)


def test_draw_is_shared_between_the_bins_around_it():
    weights = encode_two_hot(torch.tensor([[0.25, 9.0], [-5.0, 2.0]]), torch.tensor([0.0, 1.0, 3.0]))
    assert weights.mean(1).tolist() == [[0.375, 0.125, 0.5], [0.5, 0.25, 0.25]]
