import threading

import gymnasium
import pytest
import torch
from envs.toy_envs import (
    Counter,
    Variant,
    assert_three_step_episodes,
    collect_rollout,
    create_constant_action,
    open_env,
)
from gymnasium.wrappers import TransformReward

from sise_lightning.envs.checker import check_env
from sise_lightning.envs.errors import EnvError


@pytest.fixture
def exclusive_class():
    class Exclusive(Counter):
        """Only one instance can be open, and a closed one cannot step."""

        open_instance = None

        def __init__(self):
            if Exclusive.open_instance is not None:
                raise RuntimeError("the device is in use")
            super().__init__()
            Exclusive.open_instance = self

        def step(self, action):
            assert Exclusive.open_instance is self
            return super().step(action)

        def close(self):
            Exclusive.open_instance = None

    return Exclusive


def test_exclusive_class_opens_one_instance_at_a_time(exclusive_class):
    assert_three_step_episodes(env := open_env(exclusive_class, 1))
    with pytest.raises(EnvError, match="closed"):
        env.restart()
    assert check_env(exclusive_class) == []
    with pytest.raises(EnvError, match=r"in use.*set num_envs to 1"):
        open_env(exclusive_class, 2)
    assert exclusive_class.open_instance is None


@pytest.mark.parametrize("num_envs", [1, 4])
def test_exclusive_instance_is_used_alone_and_stays_open(exclusive_class, num_envs):
    instance = exclusive_class()
    for source in (instance, lambda: instance, lambda: gymnasium.Wrapper(instance)):
        assert_three_step_episodes(env := open_env(source, num_envs, workers=2))
        assert env.num_envs == 1 and exclusive_class.open_instance is instance


def test_plain_instance_is_copied_with_its_changes():
    instances = [Variant()]
    instances[0].value = 7
    for source in (instances[0], lambda: instances[0]):
        env = open_env(source, 3)
        before, _, reward, *_ = collect_rollout(env, [create_constant_action(env)] * 2)
        assert reward.tolist() == [[7] * 3] * 2 and before[1].tolist() == [[1]] * 3
    assert open_env(gymnasium.make("CartPole-v1"), 3).num_envs == 3


def test_instance_with_a_lock_or_a_closure_over_itself_is_used_alone():
    locked, inner = Counter(), Counter()
    locked.lock = threading.Lock()
    assert open_env(locked, 3).num_envs == 1
    assert open_env(TransformReward(inner, lambda _: inner.count[0]), 3).num_envs == 1


def test_mujoco_instance_keeps_its_gravity():
    pytest.importorskip("mujoco")
    instance = gymnasium.make("Hopper-v5", reset_noise_scale=0)
    instance.unwrapped.model.opt.gravity[2] = 5
    env = open_env(instance, 4)
    vertical_velocity = collect_rollout(env, [create_constant_action(env)] * 2)[1][..., 6]
    assert torch.all(vertical_velocity > 0)
