"""The policies, Algorithm 2 and REINFORCE against analytic values and TorchRL."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy.stats import norm
from tensordict import TensorDict
from torchrl.objectives.value.functional import td0_return_estimate, td_lambda_return_estimate

from sise_lightning.agent import AgentState
from sise_lightning.config.loading import make_config
from sise_lightning.data.episode_batch import create_episode_batch
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.functional.returns import compute_td_target
from sise_lightning.losses.episodes import EpisodeLayout
from sise_lightning.losses.reinforce import compute_lambda_returns
from sise_lightning.runs.agent_builder import build_agent
from sise_lightning.training.builders import build_losses

BOX_SPACE = Box(np.float32([0, -5]), np.float32([1, -3]))


def create_learner(space, **overrides):
    torch.manual_seed(0)
    config = make_config("sise-paper", {"discount": 0.9, **overrides})
    agent = build_agent(config, ObservationCodec(Discrete(2)), ActionCodec(space))
    return agent, build_losses(config, agent)[1]


def set_outputs(policy, outputs):
    policy.network[-1].weight.data.zero_()
    policy.network[-1].bias.data[:] = torch.tensor(outputs)


@pytest.mark.parametrize(("mean", "action"), [(100.0, [1, -3]), (-100.0, [0, -5])])
def test_large_gaussian_mean_is_clipped_to_the_bound(mean, action):
    agent, _ = create_learner(BOX_SPACE)
    set_outputs(agent.policy, mean)
    assert agent.act(0, agent.initial_state())[0] == pytest.approx(action, abs=1e-4)
    states = torch.randn(3, 16)
    assert agent.policy.evaluate_actions(states, agent.policy.sample(states))[0].tolist() == pytest.approx(
        [0] * 3
    )
    log_probabilities, _ = agent.policy.evaluate_actions(states, torch.tensor([[-1.0, 1], [0, 0], [1, 1]]))
    assert log_probabilities.isfinite().all()
    assert torch.autograd.grad(log_probabilities.sum(), agent.policy.network[-1].bias)[0].isfinite().all()


def test_gaussian_log_probabilities_are_those_of_the_collected_actions():
    agent, controller = create_learner(Box(-1, 1, (1,)), **{"control.deviation": 0.8})
    set_outputs(agent.policy, 0.4)
    log_probabilities, _ = agent.policy.evaluate_actions(
        torch.zeros(3, 16), torch.tensor([[-1.0], [0.1], [1.0]])
    )
    distribution = norm(0.4, 0.8)
    assert log_probabilities.tolist() == pytest.approx(
        [distribution.logcdf(-1), distribution.logpdf(0.1), distribution.logsf(1)], abs=1e-4
    )
    samples = controller.policy.sample(torch.zeros(20_000, 16))
    assert [(samples == bound).float().mean() for bound in (-1, 1)] == pytest.approx(
        log_probabilities[::2].exp().tolist(), abs=0.01
    )


@pytest.mark.parametrize("choices", [[3, 3], [2, 4]])
def test_uniform_policy_sums_log_probabilities_over_action_components(choices):
    agent, _ = create_learner(MultiDiscrete(choices))
    set_outputs(agent.policy, 0.0)
    states = torch.randn(200, 16)
    actions = agent.policy.sample(states)
    assert actions.amax(0).tolist() == [count - 1 for count in choices]
    assert agent.policy.evaluate_actions(states, actions)[0].tolist() == pytest.approx(
        [-math.log(np.prod(choices))] * 200
    )


def test_softmax_matches_equation_21():
    agent, _ = create_learner(Discrete(3), **{"control.inverse_temperature": 2})
    set_outputs(agent.policy, [0.0, 0.5, 1.0])
    frequencies = agent.policy.sample(torch.zeros(20_000, 16))[:, 0].bincount() / 20_000
    assert frequencies.tolist() == pytest.approx(np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum(), abs=0.01)


def test_masked_options_have_no_probability_and_no_penalty():
    agent, _ = create_learner(MultiDiscrete([2, 3]), **{"control.randomness": 1})
    set_outputs(agent.policy, 0.0)
    states, mask = torch.randn(200, 16), torch.tensor([False, True, True, False, True]).expand(200, -1)
    actions = agent.policy.sample(states, mask)
    assert actions.unique(dim=0).tolist() == [[1, 0], [1, 2]]
    assert agent.policy(states, mask)[0].tolist() == [1, 0]
    log_probabilities, penalty = agent.policy.evaluate_actions(states, actions, mask)
    assert [*(-log_probabilities).tolist(), penalty.item()] == pytest.approx([math.log(2)] * 201)


def test_algorithm_2_follows_equations_13_to_15_at_its_two_rates():
    agent, controller = create_learner(Box(-1, 1, (1,)), **{"control.decay_updates": 1})
    state, next_state = torch.randn(2, 1, 16)
    step = TensorDict(state=state, action=[[0.3]], reward=[2.0], next_state=next_state, terminated=[False])
    error = (2 + 0.9 * controller.critic(next_state) - controller.critic(state)).item()
    actor, critic = list(agent.policy.parameters()), list(controller.critic.parameters())
    log_policy = torch.distributions.Normal(agent.policy.network(state), 1).log_prob(step["action"])
    expected = torch.autograd.grad(log_policy, actor) + torch.autograd.grad(controller.critic(state), critic)
    controller.create_optimizers()

    def check_gradients(optimizer, loss):
        gradients = torch.autograd.grad(-loss, actor + critic)
        torch.testing.assert_close(gradients, tuple(error * gradient for gradient in expected))
        rates.append([group["lr"] for group in optimizer.param_groups])

    rates = []
    for _ in range(8):
        controller.update(step, check_gradients)
    assert rates[0] + rates[7] == pytest.approx([0.005, 0.05, 0.005 / 8, 0.05 / 4])


def create_batch(observation, next_observation, reward, done, terminated):
    outcomes = {"observation": next_observation, "reward": reward, "terminated": terminated}
    is_init = torch.cat([torch.ones_like(done[:, :1]), done[:, :-1]], 1)
    columns = {"observation": observation, "is_init": is_init, "action": done.long(), "next": outcomes}
    zeros = torch.zeros(len(done), 1)
    initial_state = AgentState(zeros, zeros, zeros.long(), zeros)
    return create_episode_batch(TensorDict(columns, done.shape[:2]), initial_state, zeros)


@pytest.mark.parametrize(("terminates", "last_return", "first_return"), [(False, 10, 10), (True, 1, 6.5132)])
def test_truncation_bootstraps_and_termination_does_not(terminates, last_return, first_return):
    time = torch.arange(10.0).repeat(2).view(1, 20, 1)
    batch = create_batch(time, time + 1, torch.ones_like(time), time == 9, (time == 9) & terminates)
    values = batch["observation"][:, 0]
    returns = compute_lambda_returns(EpisodeLayout(batch), batch["reward"], values, 0.9, 1.0)
    assert returns[[0, 9, 10, 19]].tolist() == pytest.approx([first_return, last_return] * 2, abs=1e-4)
    assert (
        compute_td_target(batch["reward"], values, batch["terminated"], 0.9)[[10, 21]].tolist()
        == [last_return] * 2
    )


@pytest.mark.parametrize("trace", [0.0, 0.6, 1.0])
def test_returns_agree_with_torchrl(trace):
    torch.manual_seed(1)
    next_values, reward = torch.randn(2, 3, 37, 1)
    done = torch.rand(3, 37, 1) < 0.1
    done[:, -1] = True
    terminated = done & (torch.rand(3, 37, 1) < 0.5)
    batch = create_batch(next_values.roll(1, 1), next_values, reward, done, terminated)
    returns = compute_lambda_returns(
        EpisodeLayout(batch), batch["reward"], batch["observation"][:, 0], 0.9, trace
    )
    expected = td_lambda_return_estimate(0.9, trace, next_values, reward, done, terminated)
    torch.testing.assert_close(returns, expected.flatten())
    one_step = td0_return_estimate(0.9, next_values, reward, terminated=terminated)
    torch.testing.assert_close(compute_td_target(reward, next_values, terminated, 0.9), one_step)
