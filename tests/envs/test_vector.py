from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from envs.toy_envs import (
    Variant,
    assert_three_step_episodes,
    collect_rollout,
    create_constant_action,
    open_env,
)
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers import vector as vector_wrappers

from sise_lightning.envs.errors import EnvError


@pytest.mark.parametrize("wrap", [lambda env: env, VectorWrapper, vector_wrappers.DictInfoToList])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_row_and_step_is_used_in_any_autoreset_mode(mode, wrap):
    vector_env = SyncVectorEnv([Variant] * 8, autoreset_mode=mode)
    env = open_env(wrap(vector_env), 3)
    assert_three_step_episodes(env)
    assert env.num_envs == 8 and env.step_count == sum(vector_env.get_attr("step_calls")) == 72
    assert not vector_env.closed


@pytest.mark.parametrize("mode", AutoresetMode)
def test_rows_restart_separately_and_keep_their_limits(mode):
    factories = [partial(Variant, length=2), partial(Variant, length=9)]
    vector_env = SyncVectorEnv([lambda f=f: TimeLimit(f(), 4) for f in factories], autoreset_mode=mode)
    wrapped = vector_wrappers.TransformReward(vector_env, lambda reward: 5 * reward)
    for step_limit, expected_limit in ((None, 4), (3, 3)):
        env = open_env(wrapped, step_limit=step_limit)
        before, _, reward, *_ = collect_rollout(env, [create_constant_action(env)] * 12)
        assert before[..., 0].T.tolist() == [
            [time % length for time in range(12)] for length in (2, expected_limit)
        ]
        assert env.task.step_limit == expected_limit and (reward == 5).all()


@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_variants_and_set_attr_are_kept(vector_class):
    vector_env = vector_class([lambda value=value: TimeLimit(Variant(value), 7) for value in range(2)])
    for expected in ([0, 1], [5, 6]):
        env = open_env(vector_env, 4, workers=4)
        assert (
            collect_rollout(env, [create_constant_action(env)] * 5)[2].tolist() == [expected] * 5
            and env.task.step_limit == 7
        )
        env.close()
        vector_env.set_attr("value", [5, 6])
    vector_env.close()


def test_vector_env_from_a_callable_is_closed():
    created = []
    open_env(lambda: created.append(SyncVectorEnv([Variant] * 2)) or created[-1]).close()
    assert [env.closed for env in created] == [True]


def test_native_next_step_autoreset_is_flagged_as_padding():
    env = open_env(lambda: gymnasium.make_vec("CartPole-v1", 4))
    assert env.task.step_limit == 500 and not env.supports_partial_reset
    observation, is_first, padding_count = env.restart(), torch.ones(4, dtype=torch.bool), 0
    for _ in range(40):
        step = env.advance(create_constant_action(env))
        is_real = torch.ones_like(is_first) if env.padding_rows is None else ~env.padding_rows
        padding_count += int((~is_real).sum())
        assert torch.equal(step.reward, is_real.float()) and step.terminated[~is_real].all()
        assert (observation[is_first & is_real].abs() <= 0.05).all()
        assert (step.observation[step.terminated & is_real][:, 2] > 0.2).all()
        observation, is_first = env.restart(step.terminated), step.terminated
    assert padding_count > 0
    env.restart(), env.advance(create_constant_action(env))
    with pytest.raises(EnvError, match="mid-episode"):
        env.restart(torch.tensor([True, False, False, False]))


def test_wrapper_with_its_own_reset_is_never_reset_partially():
    class FullResetOnly(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return self.env.reset(seed=seed)

    factories = [partial(Variant, length=2), partial(Variant, length=9)]
    env = open_env(
        FullResetOnly(SyncVectorEnv(factories, autoreset_mode=AutoresetMode.SAME_STEP)), step_limit=3
    )
    before, *_, truncated = collect_rollout(env, [create_constant_action(env)] * 6)
    assert before[..., 0].T.tolist() == [[0, 1, 0] * 2, [0, 1, 2] * 2] and truncated[2].all()


def test_bad_value_names_its_row():
    env = open_env(SyncVectorEnv([Variant, partial(Variant, np.nan)]))
    with pytest.raises(EnvError, match="Env 1, step 1 of its episode: The reward is nan"):
        collect_rollout(env, [create_constant_action(env)])
