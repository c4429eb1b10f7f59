import numpy as np
import pytest
from envs.toy_envs import Counter
from gymnasium.spaces import Box, Text

from sise_lightning.envs.checker import check_env
from sise_lightning.utils.errors import InputError


@pytest.mark.parametrize("env", ["tiger", "light-dark", "gym:FrozenLake-v1", Counter])
def test_valid_envs_have_no_fault(env):
    assert check_env(env) == []


def test_every_fault_is_listed_once_with_a_fix():
    class ManyFaults(Counter):
        def __init__(self):
            super().__init__(edit=lambda *_: ([np.nan], "one", None, False, {}))
            self.action_space = Box(-np.inf, np.inf, (1,))
            self.metadata = {"discount": 95, "step_limit": 0}

        def reset(self):
            return [-1.0], {}

    expected = [
        "unbounded",
        "discount",
        "step_limit",
        "seed",
        "outside its Box",
        "holds nan",
        "reward",
        "terminated",
    ]
    faults = check_env(ManyFaults)
    assert len(faults) == len(expected)
    assert all(words in fault.problem and fault.fix for words, fault in zip(expected, faults, strict=True))


class TextObservation(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = Text(3)


@pytest.mark.parametrize(
    ("env", "problem", "fix"),
    [
        (
            lambda: Counter(
                edit=lambda observation, _, *rest: (observation, np.random.default_rng().random(), *rest)
            ),
            "same seed",
            "np_random",
        ),
        (lambda: Counter(length=np.inf), "No episode ended", "step_limit"),
        (lambda: Counter(edit=lambda *result: result[:4]), "step must return", "truncated"),
        (lambda: Counter(edit=lambda *_: {}["key"]), "KeyError", "action_space"),
        (TextObservation, "Text", "wrapper"),
        (lambda: None, "The env is None", "return a Gymnasium env"),
        ("no_such_module:make", "No module named", "install"),
    ],
)
def test_single_faults(env, problem, fix):
    (fault,) = check_env(env)
    assert problem in fault.problem and fix in fault.fix


def test_unknown_name_is_bad_input():
    with pytest.raises(InputError, match="Closest match: 'tiger'"):
        check_env("tigr")
