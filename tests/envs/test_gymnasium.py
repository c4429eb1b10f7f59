import itertools

import gymnasium
import numpy as np
import popgym  # noqa: F401
import pytest
import torch
from envs.toy_envs import (
    Counter,
    assert_three_step_episodes,
    collect_rollout,
    create_constant_action,
    open_env,
    sample_actions,
)
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.registry import make_env

POPGYM_EASY = [name for name in gymnasium.registry if name.startswith("popgym-") and "Easy" in name]


@pytest.mark.parametrize(
    "edit",
    [
        None,
        lambda observation, reward, terminated, *rest: (
            observation,
            np.float32(reward),
            np.bool_(terminated),
            *rest,
        ),
        lambda observation, reward, terminated, *rest: (
            observation,
            np.array([reward]),
            np.array([terminated]),
            *rest,
        ),
        lambda observation, reward, terminated, *rest: (observation.tolist(), 1, int(terminated), *rest),
        lambda observation, reward, terminated, *rest: [
            torch.tensor(observation),
            torch.tensor(reward),
            terminated,
            *rest,
        ],
        lambda observation, *rest: (float(observation[0]), *rest),
    ],
)
def test_results_in_any_numeric_form(edit):
    assert_three_step_episodes(open_env(lambda: Counter(edit=edit)))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda observation, *rest: ([np.nan], *rest), "observation holds nan"),
        (lambda observation, *rest: ([1, 2], *rest), r"observation .* shape \(1,\), got \(2,\)"),
        (lambda observation, reward, *rest: (observation, np.inf, *rest), "reward is inf"),
        (lambda observation, reward, *rest: (observation, np.nan, *rest), "reward is nan"),
        (lambda observation, reward, *rest: (observation, 1e39, *rest), "reward is 1e"),
        (lambda observation, reward, *rest: (observation, None, *rest), "reward must be one number"),
        (lambda *result: result[:4], "step must return"),
        (lambda *result: 1 / 0, r"ZeroDivisionError.*test_gymnasium.py, line"),
    ],
)
def test_bad_step_names_the_env_the_step_and_the_field(edit, message):
    edits = iter([None, lambda *result: edit(*result) if result[0] == 7 else result])
    env = open_env(lambda: Counter(99, next(edits)))
    with pytest.raises(EnvError, match=f"^Env 1, step 7 of its episode: .*{message}"):
        collect_rollout(env, [create_constant_action(env)] * 7)


@pytest.mark.parametrize(("result", "message"), [(([np.nan], {}), "holds nan"), (np.zeros(2), "must return")])
def test_bad_reset_is_named(result, message):
    class BadReset(Counter):
        def reset(self, **_):
            return result

    with pytest.raises(EnvError, match=f"^Env 0, reset: .*{message}"):
        open_env(BadReset).restart()


@pytest.mark.parametrize(
    "space",
    [
        Box(np.float32([0, -5]), np.float32([1, -3])),
        MultiDiscrete([3, 3], start=[-1, 4]),
        Discrete(2, start=7),
    ],
)
def test_env_gets_actions_of_its_own_space(space):
    class Strict(Counter):
        def __init__(self):
            super().__init__()
            self.action_space = space

        def step(self, action):
            received.append(action)
            return super().step(action)

    received = []
    env = open_env(Strict)
    collect_rollout(env, sample_actions(env, 100) * (100 if env.task.actions.continuous else 1))
    assert len(received) == 200 and all(action in space for action in received)


class RandomStart(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return [self.np_random.random()], {}


def test_no_two_copies_ranks_or_runs_share_random_numbers():
    def draw_starts(seed):
        envs = [make_env(RandomStart, 4, child) for child in np.random.SeedSequence(seed).spawn(3)]
        return [number for env in envs for _ in range(2) for number in env.restart().ravel().tolist()]

    assert len(set(draw_starts(0) + draw_starts(1))) == 48
    assert draw_starts(0) == draw_starts(0)


def test_declarations_and_overrides():
    def make_declaring_env():
        env = Counter()
        env.metadata = {"discount": 0.9, "step_limit": 2, "observe_reward": True, "score": "discounted"}
        return env

    task = open_env(make_declaring_env).task
    assert (task.discount, task.step_limit, task.observe_reward, task.score) == (0.9, 2, True, "discounted")
    task = open_env(make_declaring_env, step_limit=5, observe_reward=False).task
    assert (task.step_limit, task.observe_reward) == (5, False)
    assert open_env("gym:Pendulum-v1").task.step_limit == 200
    longer = open_env("gym:Pendulum-v1", 1, step_limit=210)
    assert collect_rollout(longer, [create_constant_action(longer)] * 210)[4].ravel().nonzero().tolist() == [
        [209]
    ]


@pytest.mark.parametrize("env_id", [*POPGYM_EASY, "Pendulum-v1", "FrozenLake-v1"])
def test_public_envs_step(env_id):
    env = open_env(f"gym:popgym:{env_id}")
    before, after, *_ = collect_rollout(env, sample_actions(env, 120))
    assert before.shape == after.shape == (120, 2, gymnasium.spaces.flatdim(env.task.observations.space))


def test_copies_are_closed_when_a_later_one_fails():
    class FailsOnThirdCopy(Counter):
        def __init__(self):
            super().__init__()
            if next(numbers) == 2:
                raise OSError("no licence left")

        def close(self):
            closed.add(self)

    numbers, closed = itertools.count(), set()
    with pytest.raises(EnvError, match="no licence left"):
        open_env(FailsOnThirdCopy, 3)
    assert len(closed) == 2
