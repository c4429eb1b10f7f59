"""The learner never runs here: the held-out tasks must not influence it."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.control import baselines
from benchmarks.control.gym_envs import create_gym_factory
from benchmarks.control.held_out_tasks import JobDispatch
from benchmarks.control.problems import HELD_OUT, PRACTICAL
from benchmarks.control.records import Job
from benchmarks.control.tasks import TMaze
from sise_lightning.envs.spaces import ActionCodec


def get_name(problem):
    return problem.name


@pytest.mark.parametrize("problem", [*PRACTICAL, *HELD_OUT], ids=get_name)
def test_task_matches_its_spaces_and_its_action_kind(problem):
    if ":make_" in problem.env:
        pytest.importorskip("minigrid" if problem.name == "DoorKey" else "mujoco")
    with closing(create_gym_factory(problem.env)()) as env:
        actions = ActionCodec(env.action_space)
        kind = "continuous" if actions.continuous else "mixed" if actions.continuous_size else "discrete"
        assert kind == problem.action_kind
        assert env.reset(seed=0)[0] in env.observation_space
        assert all(env.step(env.action_space.sample())[0] in env.observation_space for _ in range(5))


@pytest.mark.parametrize("problem", HELD_OUT, ids=get_name)
def test_rule_beats_random_policy_and_needs_memory(problem):
    class MemorylessRule:
        def select_action(self, observation):
            return problem.create_rule().select_action(observation)

    def compute_score(method, **changes):
        job = Job("held-out", replace(problem, episode_count=10, **changes), method, 1, 0)
        return baselines.run_job(job)["score"]

    rule_score, random_score = compute_score("rule"), compute_score("random")
    assert rule_score > random_score
    assert rule_score - compute_score("rule", create_rule=MemorylessRule) > 0.2 * (rule_score - random_score)


def test_dispatching_to_a_masked_server_costs_1():
    env = JobDispatch()
    env.COMPLETION_RATE = 0
    env.reset(seed=0)
    assert [env.step(2)[1] for _ in range(2)] == [0, -1]
    assert np.flatnonzero(~env.action_masks()).tolist() == [2]


@pytest.mark.parametrize("follows_cue", [True, False])
def test_t_maze_rewards_the_turn_that_follows_the_cue(follows_cue):
    env = TMaze()
    cue = env.reset(seed=0)[0]
    assert [env.step(0)[:3] for _ in range(30)] == [(2, 0, False)] * 29 + [(3, 0, False)]
    assert env.step(2 + cue if follows_cue else 3 - cue)[1:3] == (follows_cue, True)
