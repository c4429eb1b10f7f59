import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sise_lightning.tabular import FinitePOMDP, update_belief
from sise_lightning.utils.errors import InputError

ARRAYS = {
    "transition": [[[0.9, 0.1], [0.0, 1.0]], [[0.0, 1.0], [1.0, 0.0]]],
    "observation": [[[0.8, 0.2, 0.0], [0.4, 0.6, 0.0]], [[0.5, 0.5, 0.0], [0.0, 0.0, 1.0]]],
    "reward": [[1.0, 2.0], [3.0, 4.0]],
}


@pytest.mark.parametrize("shape", [(2, 2), (1, 2), (2, 1, 2), (2, 2, 2), (1, 1, 1, 3), (2, 2, 2, 3)])
def test_rewards_of_any_shape_are_looked_up_and_averaged(shape):
    reward = np.random.default_rng(0).normal(size=shape)
    model = FinitePOMDP(**ARRAYS | {"reward": reward})
    dense = np.broadcast_to(reward.reshape(shape + (1,) * (4 - len(shape))), (2, 2, 2, 3))
    np.testing.assert_array_equal(model.reward[tuple(np.indices(dense.shape))], dense)
    expected = np.einsum("ast,ato,asto->as", model.transition, model.observation, dense)
    np.testing.assert_allclose(model.expected_reward, expected)


def test_broadcast_reward_is_not_made_dense():
    model = FinitePOMDP(**ARRAYS | {"reward": np.broadcast_to([1.0, 2.0, 3.0], (2, 2, 2, 3))})
    assert model.reward.rows.tolist() == [[1, 2, 3]]


def test_rounded_rows_are_rescaled_without_mutating_the_input():
    start = np.array([0.4999, 0.4999])
    assert FinitePOMDP(**ARRAYS, start=start).start.tolist() == [0.5, 0.5]
    assert start[0] == 0.4999


def test_replace_keeps_other_fields():
    model = replace(FinitePOMDP(**ARRAYS, action_names=["wait", "swap"]), step_limit=7)
    assert (model.step_limit, model.action_names) == (7, ("wait", "swap"))
    np.testing.assert_allclose(model.expected_reward, ARRAYS["reward"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": np.eye(2)}, r"transition must have shape \[actions, states, states\]"),
        ({"transition": [[[1, 0], [1]]]}, "transition must be a rectangular array"),
        ({"transition": np.ones((2, 2, 2)), "state_names": ["up", "down"]}, "state 'up' sum to 2, not 1"),
        ({"observation": np.ones((2, 3, 1))}, r"observation must have shape \[2 actions, 2 states"),
        ({"observation": np.ones((2, 2, 0))}, "observation is empty"),
        ({"reward": np.ones((2, 3))}, "reward must have shape"),
        ({"reward": [1, 2]}, "reward must have 2 to 4 axes"),
        ({"reward": [[0, 0], [np.nan, 0]]}, r"reward holds NaN or infinity at \[1, 0\]"),
        ({"start": [1.5, -0.5]}, "start probabilities include -0.5"),
        ({"start": 0}, "start must hold 2 probabilities"),
        ({"discount": 1.5}, "discount must be a number from 0 to 1"),
        ({"step_limit": 0}, "step_limit must be an integer, 1 or more"),
        ({"start_observation": 4}, "start_observation must be an integer, from 0 to 3"),
        ({"observe_reward": "no"}, "observe_reward must be True or False"),
        ({"score": "returns"}, "Closest match: 'return'"),
        ({"action_names": ["a"]}, "action_names has 1 entries"),
        ({"action_names": ["a", "a"]}, "action_names repeats 'a'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        FinitePOMDP(**ARRAYS | change)


def test_belief_update_ignores_impossible_observations():
    beliefs = update_belief(FinitePOMDP(**ARRAYS), [[0.5, 0.5], [0.3, 0.7], [0.5, 0.5]], [0, 1, 0], [0, 2, 2])
    np.testing.assert_allclose(beliefs, [[0.36 / 0.58, 0.22 / 0.58], [0, 1], [0.45, 0.55]])


def test_tabular_imports_no_torch():
    code = "import sys, sise_lightning.tabular; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
