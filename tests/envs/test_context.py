import random

import numpy as np
import pytest
import torch
from envs.toy_envs import Counter, GlobalRandom, collect_rollout, create_constant_action, open_env
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv

from sise_lightning.envs.dynamics import Dynamics
from sise_lightning.envs.simulator import Task
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.utils.isolation import isolate_torch_state, use_default_dtype


def seed_globals(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draw_globals():
    return random.random(), np.random.normal(), torch.rand(()).item()


class SeedsGlobals(GlobalRandom):
    def __init__(self):
        super().__init__()
        seed_globals(3)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            seed_globals(seed)
        return super().reset(seed=seed)


@pytest.mark.parametrize("factory", [GlobalRandom, SeedsGlobals, lambda: SyncVectorEnv([GlobalRandom] * 2)])
def test_env_and_caller_do_not_share_global_generators(factory):
    def run_interleaved(caller_seed, env_seed):
        seed_globals(caller_seed)
        env, draws, rewards = open_env(factory, seed=env_seed), [], []
        for _ in range(3):
            rewards += collect_rollout(env, [create_constant_action(env)])[2].ravel().tolist()
            draws.append(draw_globals())
        return draws, rewards

    draws, rewards = run_interleaved(1, 0)
    seed_globals(1)
    assert draws == [draw_globals() for _ in range(3)]
    assert rewards == run_interleaved(2, 0)[1]
    assert len({*rewards, *run_interleaved(1, 1)[1]}) == 12


@pytest.mark.parametrize("source", [GlobalRandom, "gym:Pendulum-v1", "light-dark"])
def test_reseed_determines_later_episodes(source):
    rollouts = []
    for env in (open_env(source, seed=0), open_env(source, seed=1)):
        collect_rollout(env, [create_constant_action(env)] * 2)
        env.reseed(np.random.SeedSequence(9))
        rollouts.append(collect_rollout(env, [create_constant_action(env)] * 4)[2])
    assert torch.equal(*rollouts) and env.step_count == 12


@pytest.mark.parametrize("generator_class", [np.random.default_rng, np.random.RandomState, random.Random])
def test_copies_with_a_privately_seeded_generator_are_independent(generator_class):
    class PrivateSeed(Counter):
        def __init__(self):
            super().__init__()
            self.generator = generator_class(7)

        def reset(self, *, seed=None, options=None):
            return [self.generator.random()], {}

    assert len(open_env(PrivateSeed, 4).restart().unique()) == 4
    assert torch.equal(open_env(PrivateSeed).restart(), open_env(PrivateSeed).restart())


def multiply_matrices(weight):
    return (weight @ torch.ones(1, 1)).ravel()


class MatmulEnv(Counter):
    def __init__(self):
        super().__init__()
        self.weight = torch.tensor([[1001.3]])

    def step(self, action):
        return self.count, multiply_matrices(self.weight), False, False, {}


class MatmulDynamics(Dynamics):
    task = Task(ObservationCodec(Box(0, 1, (1,))), ActionCodec(Discrete(2)))

    def __init__(self):
        self.weight = torch.tensor([[1001.3]])

    def start(self, count, generator):
        return torch.zeros(count, 1), torch.zeros(count, 1)

    def step(self, state, action, generator):
        return state, state, multiply_matrices(self.weight).expand(len(state)), None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("factory", [MatmulEnv, MatmulDynamics])
def test_env_runs_outside_autocast_with_the_callers_dtype(factory, dtype):
    with use_default_dtype(dtype), isolate_torch_state(), torch.autocast("cpu", torch.bfloat16):
        env = open_env(factory)
        before, after, reward, *_ = collect_rollout(env, [create_constant_action(env)])
    assert before.dtype == after.dtype == reward.dtype == torch.float32
    assert reward.ravel().tolist() == pytest.approx([1001.3] * 2)
