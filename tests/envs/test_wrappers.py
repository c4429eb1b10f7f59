import gymnasium
import numpy as np
import pytest
from envs.toy_envs import Counter, Variant, collect_rollout, create_constant_action, open_env
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from sise_lightning.envs.checker import check_env
from sise_lightning.envs.errors import EnvError


def get_episode_length(env):
    *_, terminated, truncated = collect_rollout(env, [create_constant_action(env)] * 30)
    return int((terminated | truncated)[:, 0].nonzero()[0]) + 1


class ThreeTrials(gymnasium.Wrapper):
    def reset(self, **kwargs):
        self.trial_count = 0
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self.trial_count += 1
            observation, info = self.env.reset()
        return observation, reward, self.trial_count == 3, False, info


def make_declaring_env(step_limit, length=99):
    env = Counter(length)
    env.metadata = {"step_limit": step_limit}
    return env


@pytest.mark.parametrize(
    "factory",
    [
        lambda: ThreeTrials(wrappers.TimeLimit(Counter(99), 4)),
        lambda: ThreeTrials(make_declaring_env(4, length=4)),
        lambda: SyncVectorEnv([lambda: ThreeTrials(make_declaring_env(4, length=4))] * 2),
        lambda: wrappers.TimeLimit(ThreeTrials(wrappers.TimeLimit(Counter(99), 5)), 12),
    ],
)
def test_outer_episode_counts(factory):
    env = open_env(factory)
    assert (
        get_episode_length(env) == get_episode_length(open_env(factory, step_limit=env.task.step_limit)) == 12
    )


@pytest.mark.parametrize(("declared", "registered"), [(20, 10), (10, 20)])
def test_declared_and_registered_limits_give_one_horizon(declared, registered, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Limited-v0", lambda: make_declaring_env(declared), max_episode_steps=registered
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = open_env("gym:Limited-v0")
    assert env.task.step_limit == get_episode_length(env) == 10
    assert get_episode_length(open_env("gym:Limited-v0", step_limit=env.task.step_limit)) == 10


def test_undeclared_settings_stay_none():
    task = open_env(Counter).task
    assert task.step_limit is None and task.discount is None and not task.has_action_mask


def make_clipped_pendulum():
    return wrappers.ClipAction(gymnasium.make("Pendulum-v1"))


@pytest.mark.parametrize(
    "factory",
    [
        make_clipped_pendulum,
        lambda: wrappers.RecordEpisodeStatistics(make_clipped_pendulum()),
        lambda: SyncVectorEnv([make_clipped_pendulum] * 2),
        lambda: wrappers.vector.ClipAction(gymnasium.make_vec("Pendulum-v1", 2)),
    ],
)
def test_clip_action_exposes_the_inner_bounds(factory):
    env = open_env(factory)
    assert env.task.actions.space == Box(-2, 2, (1,)) and env.task.step_limit == 200
    assert (collect_rollout(env, [create_constant_action(env, 1)])[2] < 0).all()


class SubtractRunningMean(gymnasium.ObservationWrapper):
    total, count = 0.0, 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class ScaleByMaximum(gymnasium.RewardWrapper):
    total = 1.0

    def reward(self, reward):
        self.total += abs(reward)
        return reward / self.total


class AddNoise(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng()

    def observation(self, observation):
        return observation + self.generator.normal() + np.random.normal() + self.np_random.normal()


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda: wrappers.NormalizeObservation(Variant()), "NormalizeObservation"),
        (lambda: wrappers.ClipReward(wrappers.NormalizeReward(Variant()), -1, 1), "NormalizeReward"),
        (lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Variant])), "NormalizeObservation"),
        (lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Variant])), "NormalizeReward"),
        (lambda: SyncVectorEnv([lambda: wrappers.NormalizeReward(Variant())]), "NormalizeReward"),
        (
            lambda: AsyncVectorEnv([lambda: wrappers.NormalizeReward(gymnasium.make("CartPole-v1"))]),
            "NormalizeReward",
        ),
        (lambda: SubtractRunningMean(Variant()), "SubtractRunningMean"),
        (lambda: ScaleByMaximum(Variant()), "ScaleByMaximum"),
    ],
)
def test_running_statistics_are_refused_by_name(factory, name):
    with pytest.raises(EnvError, match=f"wrapped in {name}"):
        open_env(factory)


def test_frozen_statistics_reach_every_copy():
    instance = wrappers.NormalizeObservation(Variant())
    instance.obs_rms.mean[:], instance.obs_rms.var[:], instance.update_running_mean = 2, 4, False
    assert open_env(instance, 3).restart().tolist() == [[-1]] * 3


@pytest.mark.parametrize("wrap", [AddNoise, lambda env: wrappers.FrameStackObservation(env, 2)])
def test_noise_and_state_within_an_episode_are_accepted(wrap):
    assert get_episode_length(open_env(lambda: wrap(Variant()))) == 3


def test_checker_reports_running_statistics():
    (fault,) = check_env(lambda: wrappers.NormalizeReward(Variant()))
    assert "NormalizeReward" in fault.problem
