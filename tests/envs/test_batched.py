import io

import numpy as np
import pytest
import torch
from envs.toy_envs import (
    Counter,
    are_equal,
    collect_rollout,
    create_constant_action,
    open_env,
    sample_actions,
)
from torchrl.collectors import Collector
from torchrl.envs import check_env_specs

from sise_lightning.utils.errors import InputError

KINDS = ["tiger", "cartpole", "light-dark"]
ALL_KINDS = [*KINDS, "gym:Pendulum-v1", "gym:FrozenLake-v1"]


@pytest.mark.parametrize("name", ALL_KINDS)
def test_stock_collector_matches_the_fast_path(name):
    check_env_specs(open_env(name, 3))
    collector = Collector(open_env(name, 3, step_limit=15), None, frames_per_batch=120, total_frames=120)
    collector.env.reseed(np.random.SeedSequence(0))
    collector.reset()
    rollout = next(iter(collector)).transpose(0, 1)
    collector.shutdown()
    fast = open_env(name, 3, step_limit=15)
    fast.reseed(np.random.SeedSequence(0))
    after = rollout["next"]
    flat = [after[key].squeeze(-1) for key in ("reward", "terminated", "truncated")]
    assert after["done"].any()
    assert are_equal(
        collect_rollout(fast, rollout["action"]), [rollout["observation"], after["observation"], *flat]
    )


@pytest.mark.parametrize("name", ["tiger", lambda: Counter(length=99)])
def test_each_row_has_its_own_step_limit(name):
    env = open_env(name, step_limit=3)
    env.restart()
    first = env.advance(create_constant_action(env))
    saved_observation = first.observation.clone()
    observation = env.restart(torch.tensor([True, False]))
    assert torch.equal(observation[1], saved_observation[1]) and not torch.equal(
        observation[0], saved_observation[0]
    )
    assert env.advance(create_constant_action(env)).truncated.tolist() == [False, False]
    last = env.advance(create_constant_action(env))
    assert (last.truncated.tolist(), last.terminated.tolist()) == ([False, True], [False, False])
    env.restart(last.truncated)
    assert env.advance(create_constant_action(env)).truncated.tolist() == [True, False]
    assert torch.equal(first.observation, saved_observation)


@pytest.mark.parametrize("name", ALL_KINDS)
def test_episodes_depend_on_the_seed_and_not_on_autocast(name):
    actions = sample_actions(open_env(name, 4), 30)
    first = collect_rollout(open_env(name, 4), actions)
    with torch.autocast("cpu", torch.bfloat16):
        assert are_equal(first, collect_rollout(open_env(name, 4), actions))
    assert not are_equal(first, collect_rollout(open_env(name, 4, seed=1), actions))


@pytest.mark.parametrize("name", KINDS)
def test_snapshot_continues_exactly(name):
    env, other = open_env(name, 4, step_limit=7), open_env(name, 4, seed=9, step_limit=7)
    env.track_history()
    actions = sample_actions(env, 7)
    collect_rollout(env, actions[:3])
    file = io.BytesIO()
    torch.save(env.snapshot(), file)
    file.seek(0)
    other.restore(torch.load(file, weights_only=True))
    for action in actions[3:]:
        assert are_equal(env.branch(action, 5), other.branch(action, 5))
        assert are_equal(step := env.advance(action), other.advance(action))
    assert step.truncated.all() and torch.equal(env.restart(), other.restart())
    with pytest.raises(InputError, match="4 envs, not 2"):
        open_env(name, 2).restore(env.snapshot())


@pytest.mark.parametrize("name", KINDS)
def test_branching_does_not_change_the_episodes(name):
    plain, branched = open_env(name, 3, step_limit=4), open_env(name, 3, step_limit=4)
    plain.restart(), branched.restart()
    branched.track_history()
    for action in sample_actions(plain, 4):
        with torch.autocast("cpu", torch.bfloat16):
            draws = branched.branch(action, 6)
        assert are_equal(step := plain.advance(action), branched.advance(action))
        assert [column.shape for column in draws] == [(3, 6, *column.shape[1:]) for column in step]
        assert [column.dtype for column in draws] == [column.dtype for column in step]
        assert torch.equal(draws.truncated[:, 0], step.truncated)


def test_gymnasium_env_is_neither_saved_nor_branched():
    env = open_env(Counter)
    assert env.snapshot() is None
    with pytest.raises(InputError, match="cannot be branched"):
        env.track_history()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", KINDS)
def test_built_in_tasks_stay_on_the_gpu(name):
    env = open_env(name, 4, step_limit=3, device="cuda")
    env.track_history()
    actions = sample_actions(env, 5)
    assert all(column.is_cuda for column in [*collect_rollout(env, actions), *env.branch(actions[0], 2)])
