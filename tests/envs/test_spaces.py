import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from sise_lightning.envs.space_data import space_from_data, space_to_data
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.utils.errors import InputError

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
discrete = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    shapes.filter(len).map(MultiBinary),
    st.builds(
        lambda shape, start: MultiDiscrete(
            np.arange(np.prod(shape)).reshape(shape) + 2, start=np.full(shape, start)
        ),
        shapes.filter(len),
        st.integers(-3, 3),
    ),
)
boxes = st.builds(Box, st.just(0), st.just(9), shapes, st.sampled_from([np.float32, np.float64, np.uint8]))
nested = st.recursive(
    discrete | boxes,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda subspaces: Dict(list(zip("zam", subspaces, strict=False)))
        )
    ),
    max_leaves=5,
)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick
@given(nested)
def test_rows_match_gymnasium_flatten_before_and_after_saving(space):
    space.seed(0)
    values = [space.sample() for _ in range(3)]
    expected = np.array([gymnasium.spaces.flatten(space, value) for value in values])
    saved = space_from_data(json.loads(json.dumps(space_to_data(space), sort_keys=True)))
    assert saved == space
    for codec in ObservationCodec(space), ObservationCodec(saved):
        np.testing.assert_array_equal(codec.encode_batch(values), expected)
        np.testing.assert_array_equal(codec.encode(values[0]), expected[0])
        grouped = [column for group in codec.categorical for column in range(codec.size)[group]]
        assert sorted(grouped + codec.continuous) == list(range(codec.size))
        assert all((expected[:, group].sum(1) == 1).all() for group in codec.categorical)


def test_composite_observation_does_not_depend_on_key_order():
    codec = ObservationCodec(
        Dict(a=Tuple([Discrete(3), Discrete(2)]), b=MultiDiscrete([2, 4]), c=Box(-1, 1, (2,)))
    )
    value = {"a": (2, 0), "b": [1, 3], "c": [0.5, -0.5]}
    for form in value, dict(reversed(value.items())):
        assert codec.encode(form).tolist() == [0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1, 0.5, -0.5]


@pytest.mark.parametrize(
    ("space", "value"),
    [(Box(-np.inf, np.inf, (1,), np.float64), 1e9 + 1e-3), (Box(0, 2**40, (1,), np.int64), 2**40 - 1)],
)
def test_float64_and_int64_values_are_exact(space, value):
    codec = ObservationCodec(space)
    assert (codec.dtype, codec.encode([value]).item()) == (torch.float64, value)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Discrete(3), 3, "expected 0 to 2, got 3"),
        (Discrete(3), -1, "expected 0 to 2"),
        (Discrete(3), 1.5, "integers"),
        (Discrete(3), float("nan"), "integers"),
        (Discrete(3), "1", "expected numbers"),
        (MultiDiscrete([2, 2]), [2, 0], r"got \[2, 0\]"),
        (Box(0, 1, (2,)), 0.5, r"shape \(2,\), got \(\)"),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(2, 3\)"),
        (Box(0, 1, (1,)), None, "expected numbers"),
        (Dict(a=Discrete(2), b=Box(0, 1, (2,))), {"a": 0, "b": [0, np.inf]}, r"\['b'\] holds inf at entry 1"),
        (Dict(a=Discrete(2)), {}, r"\['a'\] is missing"),
    ],
)
def test_values_that_do_not_fit_are_refused(space, value, message):
    codec = ObservationCodec(space)
    with pytest.raises(InputError, match=message):
        codec.encode(value)
    with pytest.raises(InputError, match=message):
        codec.encode_batch([value])


@pytest.mark.parametrize(
    ("codec", "space", "message"),
    [
        (ObservationCodec, Dict(name=Text(5)), r"\['name'\] has a Text"),
        (ObservationCodec, Sequence(Discrete(2)), "Sequence"),
        (ObservationCodec, Discrete(10**12), "100,000"),
        (ObservationCodec, Tuple([]), "takes 0 numbers"),
        (ActionCodec, Box(0, np.inf, (1,)), "unbounded Box"),
        (ActionCodec, Box(0, 5, (1,), np.int64), "Box of int64"),
        (ActionCodec, Text(5), "Text"),
        (ActionCodec, Discrete(10**12), "100,000"),
    ],
)
def test_unsupported_spaces_are_refused_by_name(codec, space, message):
    with pytest.raises(InputError, match=message):
        codec(space)


@quick
@given(discrete)
def test_discrete_actions_span_their_space(space):
    codec = ActionCodec(space)
    lowest, highest = codec.decode(np.zeros(codec.components, int)), codec.decode(np.array(codec.choices) - 1)
    assert lowest in space and highest in space
    assert np.ravel(highest - lowest + 1).tolist() == codec.choices


def test_continuous_actions_stay_within_bounds():
    space = Box(np.float32([0, -5, 0.1]), np.float32([1, -3, 0.1]))
    actions = ActionCodec(space).decode_batch(np.float32([[100] * 3, [-100] * 3, [0.5] * 3]))
    np.testing.assert_array_equal(actions, np.float32([[1, -3, 0.1], [0, -5, 0.1], [0.75, -3.5, 0.1]]))
    assert all(action in space for action in actions)
