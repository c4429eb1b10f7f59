import math

import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from model_helpers import create_buffer, create_encoder, create_rollout

from sise_lightning.config.sise import KernelDensitySettings
from sise_lightning.functional.density import EXCLUDED, compute_kernel_density, encode_two_hot
from sise_lightning.losses.kernel_density import KernelDensityLoss
from sise_lightning.losses.novelty import Novelty
from sise_lightning.losses.unrolling import unroll_slices
from sise_lightning.models.reservoir import Reservoir


def test_kernel_density_equals_equations_4_and_5():
    torch.manual_seed(0)
    keys, outcomes = torch.randn(2, 6, 3), torch.rand(2, 6, 4)
    density = compute_kernel_density(keys, outcomes, torch.eye(6).expand(2, 6, 6) * EXCLUDED)
    for block in range(2):
        for query in range(6):
            kernels = {
                anchor: math.exp(-(math.dist(keys[block, query], keys[block, anchor]) ** 2) / 2)
                for anchor in range(6)
                if anchor != query
            }
            expected = sum(kernel * outcomes[block, anchor] for anchor, kernel in kernels.items())
            torch.testing.assert_close(density[block, query], expected / sum(kernels.values()))


def test_two_hot_weights_preserve_the_mean_within_the_bins():
    bins, values = torch.tensor([-2.0, 0.0, 1.0, 5.0]), torch.tensor([-9.0, -2.0, -0.5, 0.0, 2.0, 5.0, 9.0])
    weights = encode_two_hot(values, bins)
    torch.testing.assert_close(weights @ bins, values.clamp(-2, 5))
    assert weights[4].tolist() == [0, 0, 0.75, 0.25] and weights.sum(1).tolist() == [1] * 7


def test_novelty_falls_with_the_square_root_of_the_count():
    novelty, counts = Novelty(3), torch.tensor([25.0, 400.0, 0.0])
    novelty.update(torch.eye(3), counts / counts.sum(), counts.sum(), torch.tensor(1.0))
    assert novelty(torch.eye(3)).tolist() == pytest.approx([0.2, 0.05, 1], rel=0.05)


def create_slices(observation_space):
    """Slices of episodes of 7 steps, with random observations of the space."""
    torch.manual_seed(0)
    observation_space.seed(0)
    buffer, encoder = create_buffer(2, 400), create_encoder(observation_space, observe_reward=True)
    memory = Reservoir(encoder.size, 4, 2, 1)
    buffer.extend(create_rollout((torch.arange(200) % 7).expand(2, -1), rewards=torch.randn(2, 200)))
    slices = buffer.sample(256)
    rows = encoder.observations.encode_batch([observation_space.sample() for _ in range(slices.numel())])
    slices["observation"] = torch.from_numpy(rows).unflatten(0, slices.shape)
    slices["state"] = torch.zeros(*slices.shape, memory.recurrent_size)
    return encoder, memory, slices


def test_unrolled_slices_have_the_states_of_stepping_from_each_episode_start():
    encoder, memory, slices = create_slices(Box(-1, 1, (2,)))
    states, rows = unroll_slices(encoder, memory, slices)["state"], slices[:, :1]
    state = torch.zeros(1, memory.state_size)
    for index in range(1, len(rows)):
        previous, started = rows[index - 1], (rows["step_count"][index, :, None] > 0).float()
        history = (previous["observation"], previous["action"], previous["reward"][:, None])
        state = memory(state * started, encoder(rows["observation"][index], *history, started))
        torch.testing.assert_close(states[index - 1, :1], state)


@pytest.mark.parametrize(
    "space", [Discrete(3), Box(-1, 1, (6,)), Tuple([MultiDiscrete([2, 4]), Box(-1, 1, (1,))])], ids=str
)
def test_losses_reach_the_memory_and_ignore_rows_without_a_transition(space):
    encoder, memory, slices = create_slices(space)
    loss = KernelDensityLoss(KernelDensitySettings(), encoder, memory, 8)
    loss.update_statistics(slices)
    altered = slices.clone()
    is_invalid = ~slices["is_valid"]
    altered["reward"][is_invalid], altered["terminated"][is_invalid], altered["action"][is_invalid] = (
        9,
        True,
        1,
    )
    results = []
    for batch in (slices, altered):
        torch.manual_seed(0)
        results.append(dict(loss(batch).items()))
    torch.testing.assert_close(*results)
    for value in results[0].values():
        [gradient] = torch.autograd.grad(value, memory.recurrent, retain_graph=True)
        assert gradient.isfinite().all() and gradient.any()
