import numpy as np
import pytest
import torch
from model_helpers import create_rollout

from sise_lightning.training.validation import AgentSelector, compute_episode_returns


@pytest.mark.parametrize(
    ("discount", "latest_start", "expected"),
    [(1, 0, [3, 60]), (1, 2, [3, 12, 60]), (1, 4, [3, 12, 60, 50]), (0.5, 2, [2, 6.25, 27.5])],
)
def test_episode_returns_omit_late_starts_and_padding(discount, latest_start, expected):
    rollout = create_rollout(
        [[0, 1, 0, 1, 2], [0, 1, 2, 0, 0]],
        rewards=[[1, 2, 3, 4, 5], [10, 20, 30, 0, 50]],
        is_valid=[[1, 1, 1, 1, 1], [1, 1, 1, 0, 1]],
    )
    assert compute_episode_returns(rollout, discount, latest_start).tolist() == expected


@pytest.mark.parametrize(
    ("candidates", "expected_index"),
    [
        ([[1, 1], [2, 2], [2, 2]], 2),
        ([[200, 200], [110, 112], [134, 136]], 0),
        ([[0, 20], [-1, 19]], 1),
        ([[5, 5], [9, 9], [1, 1], [8, 8]], 1),
        ([[-3], [-4]], 0),
    ],
)
def test_selector_keeps_the_latest_agent_that_none_beats_significantly(candidates, expected_index):
    state, weight = AgentSelector().state_dict(), torch.zeros(())
    for index, returns in enumerate(candidates):
        selector = AgentSelector()
        selector.load_state_dict(state)
        selector.add_candidate(np.array(returns, float), {"weight": weight.fill_(index)})
        state = selector.state_dict()
    assert selector.best_weights["weight"] == expected_index
