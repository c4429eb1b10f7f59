from itertools import product

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from model_helpers import create_encoder
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.models.actor_critic import ActorCriticPolicy, GaussianActor
from sise_lightning.models.critic import Critic

MIXED_SPACE = Dict(force=Box(-2, 2, (2,)), gear=MultiDiscrete([2, 4, 3]))


def test_rescaling_preserves_values():
    torch.manual_seed(0)
    critic = Critic(3, ActionCodec(MIXED_SPACE), 8)
    hidden, choices = critic.compute_hidden(torch.randn(5, 3), torch.rand(5, 2)), torch.randint(2, (5, 3))
    expected = critic.compute_values(hidden, choices)[0]
    for center, scale in [(7.0, 3.0), (-2.0, 0.5)]:
        critic.rescale(torch.tensor(center), torch.tensor(scale))
        values = critic.compute_values(hidden, choices)[0] * scale + center
        torch.testing.assert_close(values, expected, rtol=0, atol=1e-5)


def test_each_selected_option_maximizes_its_stage_given_the_earlier_ones():
    torch.manual_seed(0)
    critic = Critic(3, ActionCodec(MultiDiscrete([2, 4, 3])), 8)
    hidden = critic.compute_hidden(torch.randn(50, 3), None)
    choices = critic.select_options(hidden, None, None)
    values = critic.compute_values(hidden, choices)[0][0]
    for stage, option_count in enumerate([2, 4, 3]):
        assert torch.equal(choices[:, stage], values[stage, :, :option_count].argmax(-1))


def test_components_are_chosen_jointly():
    """Under XOR, each option of a component has the same value on average."""
    torch.manual_seed(0)
    critic = Critic(1, ActionCodec(MultiDiscrete([2, 2])), 16)
    choices, states = torch.tensor(list(product(range(2), repeat=2))), torch.ones(4, 1)
    targets = torch.stack([torch.ones(4), (choices[:, 0] ^ choices[:, 1]).float()])
    optimizer = torch.optim.Adam(critic.parameters(), 0.02)
    for _ in range(80):
        values = critic.compute_values(critic.compute_hidden(states, None), choices)[0][0]
        optimizer.zero_grad()
        (values.gather(-1, choices.T[..., None])[..., 0] - targets).square().mean().backward()
        optimizer.step()
    masks = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 1]]).bool()
    selected = critic.select_options(critic.compute_hidden(states[:2], None), masks, None)
    assert selected.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("temperature", [None, 1e6])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("space", [Discrete(5), MultiDiscrete([2, 4, 3]), MIXED_SPACE], ids=str)
def test_policy_selects_no_masked_or_padded_option(space, is_masked, temperature):
    torch.manual_seed(0)
    encoder = create_encoder(action_space=space)
    policy, states, counts = ActorCriticPolicy(3, encoder, 8), torch.randn(300, 3), encoder.actions.choices
    scores = [torch.rand(300, count) for count in counts]
    is_legal = [(part >= part.mean(1, keepdim=True)) | (not is_masked) for part in scores]
    mask = torch.cat(is_legal, 1) if is_masked else None
    if temperature is None:
        action = policy(states, mask)
    else:
        action = policy.sample(states, mask, torch.full((300, 1), temperature))
    assert action.shape == (300, encoder.actions.components) and action.dtype == encoder.actions.dtype
    for choice, legal_options in zip(action.T.long(), is_legal, strict=False):
        assert legal_options.gather(1, choice[:, None]).all()
        assert temperature is None or len(choice.unique()) == legal_options.shape[1]
    assert (action[:, len(counts) :].abs() <= 1).all()


def test_sampled_options_follow_the_softmax_of_their_values():
    torch.manual_seed(0)
    critic = Critic(2, ActionCodec(Discrete(3)), 8)
    critic.scale.fill_(20)
    hidden = critic.compute_hidden(torch.ones(20_000, 2), None)
    expected = (critic.compute_values(hidden, None)[0][0, 0, 0] * 20 / 0.7).softmax(0)
    choices = critic.select_options(hidden, None, torch.full((20_000, 1), 0.7))
    torch.testing.assert_close(choices[:, 0].bincount(minlength=3) / 20_000, expected, rtol=0, atol=0.015)


def test_log_probability_is_that_of_a_squashed_gaussian():
    torch.manual_seed(0)
    action, log_probability = GaussianActor(2, 3, 8).sample(torch.ones(20_000, 2))
    unsquashed = action.atanh()
    distribution = TransformedDistribution(Normal(unsquashed.mean(0), unsquashed.std(0)), TanhTransform())
    assert (log_probability - distribution.log_prob(action).sum(1)).abs().mean() < 0.05
