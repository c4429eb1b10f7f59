"""Algorithm 1 against SISE eq. 4 to 6 and 9 to 11, written out term by term."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.integrate import quad

from sise_lightning.config.papers import EchoStateSettings, ScalarDensitySettings
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.functional.kernels import compute_outcome_densities
from sise_lightning.losses.scalar_density import Bandwidths, ScalarDensityLoss
from sise_lightning.models.echo_state import EchoState
from sise_lightning.models.encoder import Encoder

KERNELS = {
    "gaussian": lambda z: torch.exp(-(z**2) / 2),
    "smooth-l1": lambda z: torch.exp(-torch.where(z < 1, z**2 / 2, z - 0.5)),
}
REAL_LINE = Box(-np.inf, np.inf, (1,))


def create_unit_kernel(name):
    area = (
        2 * quad(lambda z: float(KERNELS[name](torch.tensor(z, dtype=torch.float64))), 0, 40, points=[1])[0]
    )
    return lambda z: KERNELS[name](z) / area


def create_objective(space=REAL_LINE, **settings):
    encoder = Encoder(ObservationCodec(space), ActionCodec(Box(-1, 1, (2,))), False)
    return ScalarDensityLoss(ScalarDensitySettings(**settings), encoder, EchoState(3, EchoStateSettings()))


def compute_expected_loss(kernel, states, actions, episode, draws, bandwidths, outcome_bandwidth, floor):
    count, draw_count = draws.shape
    total = 0
    for m in range(count):
        others = episode != episode[m]
        weights = kernel((actions[m] - actions[others]).norm(dim=1) / bandwidths.action) * kernel(
            (states[m] - states[others]).norm(dim=1) / bandwidths.state
        )
        for outcome in draws[m]:
            kernel_sums = kernel((outcome - draws[others]).abs() / outcome_bandwidth).sum(1)
            total -= torch.log(
                (weights * kernel_sums).sum() / weights.sum() / (draw_count * outcome_bandwidth) + floor
            )
    return total / (count * draw_count)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("draw_count", "tolerance"), [(4, 1e-4), (25, 1e-2)], ids=["exact", "binned"])
def test_losses_and_gradients_match_the_equations(name, draw_count, tolerance):
    torch.manual_seed(0)
    states, actions = torch.randn(12, 3, requires_grad=True), torch.rand(12, 2)
    episode, bandwidths = torch.arange(12) // 3, Bandwidths(0.9, 0.4)
    observations, rewards = torch.randn(2, 12, draw_count) + states.detach().T[:2, :, None]
    objective = create_objective(kernel=name, observation_bandwidth=0.7, reward_bandwidth=0.9)
    anchors = objective.create_anchors(actions, episode, observations[..., None], rewards)
    actual = objective.compute_losses(states, anchors, torch.arange(12), bandwidths)
    expected = [
        compute_expected_loss(
            create_unit_kernel(name), states, actions, episode, draws, bandwidths, outcome_bandwidth, 1e-3
        )
        for draws, outcome_bandwidth in ((observations, 0.7), (rewards, 0.9))
    ]
    torch.testing.assert_close(actual, torch.stack(expected), rtol=tolerance, atol=0)
    (gradient,), (expected_gradient,) = (
        torch.autograd.grad(loss, states) for loss in (actual.mean(), sum(expected) / 2)
    )
    assert (gradient - expected_gradient).norm() < 2 * tolerance * expected_gradient.norm()


@pytest.mark.parametrize("name", KERNELS)
def test_outcome_density_integrates_to_one(name):
    draws = torch.cat([torch.linspace(-1, 1, 100), torch.tensor([-9.0, 9.0] * 50)]).view(2, 100)
    _, density = compute_outcome_densities(draws, 0.8, name)
    assert float(density[0].sum()) * 18 / 63 == pytest.approx(1, abs=2e-3)


def test_discrete_observations_are_counted_from_the_other_episode():
    objective = create_objective(Discrete(2), floor=1e-9)
    observations = torch.eye(2)[torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1]])]
    anchors = objective.create_anchors(torch.zeros(2, 2), torch.arange(2), observations, torch.zeros(2, 4))
    loss = objective.compute_losses(torch.zeros(2, 3), anchors, torch.tensor([1]), Bandwidths(1, 1))[0]
    assert float(loss) == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 2, rel=1e-5)


def test_bandwidth_is_small_only_for_predictive_inputs():
    torch.manual_seed(0)
    objective, states, actions = create_objective(), torch.randn(200, 1), torch.randn(200, 2)

    def select_bandwidths(predictor):
        draws = predictor[:, :1] + 0.1 * torch.randn(200, 3)
        anchors = objective.create_anchors(actions, torch.arange(200), draws[..., None], draws)
        return objective.select_bandwidths(states, anchors)

    by_state, by_action = select_bandwidths(states), select_bandwidths(actions)
    assert by_state.state < by_action.state / 3
    assert by_action.action < by_state.action / 3


def test_echo_state_matches_equation_6():
    torch.manual_seed(0)
    memory, inputs = EchoState(3, EchoStateSettings()), torch.randn(7, 2, 5)
    assert sum(parameter.numel() for parameter in memory.parameters()) == 1 + 16 * 16 + 16 * 3
    leak, first_state = memory.leak_logit.sigmoid(), torch.randn(2, 16)
    assert leak.item() == pytest.approx(0.2)
    state = first_state
    for step_inputs in inputs:
        state = (1 - leak) * state + leak * torch.relu(
            state @ memory.recurrent + step_inputs[:, :3] @ memory.input
        )
    actual = memory.unroll(first_state, inputs)[-1]
    torch.testing.assert_close(actual, state)
    weights = list(memory.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(value.square().sum(), weights) for value in (actual, state))
    )


def test_constrained_relu_network_stays_bounded():
    memory = EchoState(1, EchoStateSettings())
    memory.recurrent.data.copy_(3 * torch.eye(16))
    memory.input.data.fill_(1)
    memory.constrain()
    assert memory.unroll(torch.zeros(1, 16), torch.ones(3000, 1, 1)).max() < 101
