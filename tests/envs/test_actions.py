"""Action masks and mixed action spaces."""

import gymnasium
import numpy as np
import pytest
import torch
from envs.toy_envs import Counter, Shop, assert_masks_match_observations, open_env
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torchrl.envs import check_env_specs

from sise_lightning.envs.checker import check_env
from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.utils.errors import InputError

MIXED_SPACE = Dict(
    [
        ("speed", Box(2, 4, (2,))),
        ("gear", Discrete(3, start=-1)),
        ("extras", Tuple([MultiBinary(1), MultiDiscrete([2, 4])])),
    ]
)


class ShopWithMethod(Shop):
    def sample_stock(self):
        return super().sample_stock()[0], {}

    def action_masks(self):
        return self.mask.astype(bool).tolist()


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("factory", [Shop, lambda: gymnasium.Wrapper(ShopWithMethod())])
def test_mask_belongs_to_the_current_observation(factory, mode):
    assert_masks_match_observations(
        open_env(SyncVectorEnv([factory] * 3, autoreset_mode=mode) if mode else factory, 3)
    )


def test_checker_and_torchrl_respect_masks():
    assert check_env(Shop) == []
    assert open_env(Shop).rollout(3)["next", "terminated"][:, -1].all()


@pytest.mark.parametrize(
    "mask", [[0, 1, 1, 0, 0], (np.int8([0, 1]), [True, False, False]), torch.tensor([0.0, 1, 1, 0, 0])]
)
def test_flat_and_nested_masks(mask):
    assert ActionCodec(MultiDiscrete([2, 3])).encode_mask(mask).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 1], "3 entries; expected 5"),
        ([1, 1, 0, 0, 0], "no legal option for component 1"),
        (([1, 1, 1], [1, 1]), r"components have \[3, 2\]"),
        ([1, 0.5, 1, 1, np.nan], "only 0 and 1"),
        ("11111", "expected an array"),
    ],
)
def test_bad_mask_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        ActionCodec(MultiDiscrete([2, 3])).encode_mask(mask)


def test_samples_are_uniform_over_the_legal_options():
    codec = ActionCodec(Tuple([Discrete(4), Box(0, 1, (1,)), Discrete(3)]))
    mask = torch.from_numpy(codec.encode_mask(([0, 1, 0, 1], None, [1, 0, 0]))).expand(4000, -1)
    rows = codec.sample(4000, mask, torch.Generator().manual_seed(0))
    assert (rows[:, 0].long().bincount() / 4000).tolist() == pytest.approx([0, 0.5, 0, 0.5], abs=0.03)
    assert set(rows[:, 0].tolist()) == {1, 3} and (rows[:, 1] == 0).all()
    assert -1 <= rows[:, 2].min() < -0.99 and 0.99 < rows[:, 2].max() <= 1
    assert set(codec.sample(4000)[:, 1].tolist()) == {0, 1, 2}


def test_mixed_row_holds_indices_then_numbers():
    codec = ActionCodec(MIXED_SPACE)
    assert (codec.choices, codec.continuous_size, codec.components) == ([3, 2, 2, 4], 2, 6)
    assert codec.dtype == torch.float32 and not codec.continuous
    (action,) = codec.decode_batch(np.float32([[0, 1, 0, 3, -1, 0.5]]))
    assert action in MIXED_SPACE and action["gear"] == -1 and action["speed"].tolist() == [2, 3.5]
    assert [part.tolist() for part in action["extras"]] == [[1], [0, 3]]
    assert codec.encode(action).tolist() == [0, 1, 0, 3, -1, 0.5]
    for change in ({"gear": 2}, {"gear": 0.5}, {"speed": [2, 5]}, {"speed": [2]}, {"extras": ()}):
        with pytest.raises(InputError, match="The action"):
            codec.encode(action | change)
    assert ActionCodec(Tuple([Discrete(2), Discrete(3)])).dtype == torch.int64


class RecordsActions(Counter):
    def __init__(self, space, actions, info=None):
        super().__init__()
        self.action_space, self.actions, self.info = space, actions, info or {}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


@pytest.mark.parametrize("is_vector", [False, True])
def test_env_receives_values_of_its_mixed_space(is_vector):
    def make_recorder():
        return RecordsActions(MIXED_SPACE, actions)

    actions = []
    check_env_specs(open_env(SyncVectorEnv([make_recorder] * 2) if is_vector else make_recorder))
    assert actions and all(action in MIXED_SPACE for action in actions)


def test_actions_and_masks_follow_the_key_order_of_the_trained_space():
    pairs, actions = [("a", Discrete(2)), ("b", Discrete(3))], []
    info = {"action_mask": [0, 0, 1, 1, 0]}
    env = open_env(lambda: RecordsActions(Dict(pairs[::-1]), actions, info), 1, action_space=Dict(pairs))
    env.restart()
    assert env.action_mask.int().tolist() == [[1, 0, 0, 0, 1]]
    env.advance(torch.tensor([[0, 2]]))
    assert actions == [{"a": 0, "b": 2}]
