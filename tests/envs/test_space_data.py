import enum
import io

import numpy as np
import pytest
import torch
from envs.toy_envs import Counter, open_env
from gymnasium.spaces import Box, Dict, Discrete

import sise_lightning
from sise_lightning.envs.space_data import space_from_data, space_to_data
from sise_lightning.utils.errors import InputError


class Sensors(Counter):
    """Shows each key's index in `keys`, whatever the order of the space."""

    def __init__(self, keys=("left", "right"), order=1):
        super().__init__(edit=lambda _, *rest: (self.values, *rest))
        self.values = {key: index for index, key in enumerate(keys)}
        self.observation_space = Dict([(key, Discrete(2)) for key in keys[::order]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.values, {}


@pytest.mark.parametrize(
    "keys",
    [
        tuple(np.array(["left", "right"])),
        tuple(np.arange(2)),
        tuple(enum.StrEnum("Side", ["left", "right"])),
        tuple(enum.IntEnum("Side", ["left", "right"])),
        ((np.str_("arm"), np.int8(0)), ("arm", 1)),
    ],
)
def test_keys_are_stored_as_plain_data(keys):
    space, file = Sensors(keys).observation_space, io.BytesIO()
    torch.save(space_to_data(space), file)
    file.seek(0)
    loaded_space = space_from_data(torch.load(file, weights_only=True))
    assert open_env(lambda: Sensors(keys), 1, observation_space=loaded_space).restart().tolist() == [
        [1, 0, 0, 1]
    ]


def test_key_without_a_plain_form_is_refused_on_opening():
    with pytest.raises(InputError, match=r"Side\.left.*cannot be stored"):
        open_env(lambda: Sensors(tuple(enum.Enum("Side", ["left", "right"]))))


def test_run_with_numpy_keys_loads(tmp_path):
    keys = tuple(np.array(["left", "right"]))
    sise_lightning.fit(
        lambda: Sensors(keys),
        steps=1000,
        episodes=0,
        control={"effort": 0.1},
        out=tmp_path / "run",
        progress=False,
    )
    agent = sise_lightning.load(tmp_path / "run")
    assert agent.act(Sensors(keys).values, agent.initial_state())[0] in (0, 1)


def test_observations_follow_the_key_order_of_the_trained_space():
    trained_space = Sensors().observation_space
    assert open_env(lambda: Sensors(order=-1), 1).restart().tolist() == [[0, 1, 1, 0]]
    env = open_env(lambda: Sensors(order=-1), 1, observation_space=trained_space)
    assert env.restart().tolist() == [[1, 0, 0, 1]]


@pytest.mark.parametrize("source", [Sensors, "tiger"])
@pytest.mark.parametrize("name", ["observation", "action"])
def test_another_space_is_refused(source, name):
    with pytest.raises(InputError, match=f"trained for the {name} space Box"):
        open_env(source, **{f"{name}_space": Box(0, 1, (4,))})
