import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from model_helpers import create_encoder

from sise_lightning.data.exploration import Explorer
from sise_lightning.models.actor_critic import ActorCriticPolicy


@pytest.mark.parametrize("fraction", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("space", [MultiDiscrete([4, 2]), Tuple([Box(-50, 50, (2,)), Discrete(4)])], ids=str)
def test_explorer_tries_every_legal_option_and_no_other(space, fraction):
    torch.manual_seed(0)
    encoder = create_encoder(action_space=space)
    explorer, states = Explorer(ActorCriticPolicy(3, encoder, 8), 200), torch.zeros(200, 3)
    explorer.reset(torch.ones(200, dtype=torch.bool))
    explorer.set_progress(fraction)
    for illegal_option in [0, 1, 2, 3] * 2:
        mask = (torch.arange(sum(encoder.actions.choices)) != illegal_option).expand(200, -1)
        for action in (explorer(states, mask), explorer.sample_uniformly(states, mask)):
            assert set(action[:, 0].tolist()) == {0, 1, 2, 3} - {illegal_option}
            assert action[:, 1:].abs().max() <= 1
