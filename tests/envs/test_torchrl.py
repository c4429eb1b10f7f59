import gymnasium
import pytest
import torch
from envs.torchrl_toy_envs import BatchedCounter
from envs.toy_envs import Variant, collect_rollout, create_constant_action, open_env
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torchrl.data import (
    Binary,
    Bounded,
    MultiCategorical,
    MultiOneHot,
    OneHot,
)
from torchrl.envs import (
    GymEnv,
    GymWrapper,
    PendulumEnv,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    VecNormV2,
)
from training.helpers import NoiseEnv

from sise_lightning.envs.checker import check_env
from sise_lightning.envs.errors import EnvError
from sise_lightning.utils.errors import InputError


@pytest.mark.parametrize(("batch", "lengths"), [((), [2, 2, 2]), ((2,), [2, 3]), ((2, 2), [2, 3, 4, 5])])
def test_batched_env_keeps_its_rows(batch, lengths):
    env = open_env(lambda: BatchedCounter(batch), 3)
    before, after, reward, terminated, truncated = collect_rollout(
        env, [torch.arange(env.num_envs)[:, None] % 3] * 12
    )
    assert before[..., 0].T.tolist() == [[time % length for time in range(12)] for length in lengths]
    assert torch.equal(after[..., 0], before[..., 0] + 1) and torch.equal(after[..., 2], after[..., 0] % 2)
    assert torch.equal(terminated, after[..., 0] == torch.tensor(lengths)) and not truncated.any()
    assert reward.tolist() == [[0, 1, 2, 0][: len(lengths)]] * 12 and env.task.discount == 0.5


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("spec", "reward"),
    [
        (OneHot(3), 2),
        (MultiOneHot([2, 3]), 6),
        (MultiCategorical([2, 3]), 3),
        (Binary(2), 3),
        (Bounded(0, 4, (2,)), 12),
    ],
)
def test_action_specs(spec, reward, batch):
    env = open_env(lambda: BatchedCounter(batch, spec))
    assert collect_rollout(env, [create_constant_action(env, 1)])[2].tolist() == [[reward] * 2]


def test_step_counter_truncates_and_is_not_observed():
    env = open_env(lambda: TransformedEnv(GymEnv("Pendulum-v1"), StepCounter(3)))
    before, _, _, terminated, truncated = collect_rollout(env, [create_constant_action(env)] * 4)
    assert truncated[:, 0].tolist() == [False, False, True, False] and not terminated.any()
    assert before.shape == (4, 2, 3) and not torch.equal(before[0, 0], before[0, 1])


def test_making_an_env_leaves_the_global_generator_seeded_as_it_was():
    torch.manual_seed(5)
    open_env(lambda: GymEnv("Pendulum-v1"))
    assert torch.initial_seed() == 5


def test_stateless_env_steps():
    env = open_env(PendulumEnv)
    assert (collect_rollout(env, [create_constant_action(env, 1)] * 3)[2] < 0).all()


def test_bad_reward_is_named_in_training_and_by_the_checker():
    env = open_env(BatchedCounter, args={"scale": torch.inf})
    with pytest.raises(EnvError, match="Env 0, step 1 of its episode: The reward is inf"):
        collect_rollout(env, [create_constant_action(env, 1)])
    assert "reward" in check_env(BatchedCounter, {"scale": torch.inf})[0].problem


@pytest.mark.parametrize("is_batched", [False, True])
def test_done_under_another_truncated_key_ends_the_episode(is_batched):
    def make_pendulum():
        return TransformedEnv(GymEnv("Pendulum-v1"), StepCounter(3, truncated_key="timeout"))

    env = open_env(SerialEnv(2, make_pendulum) if is_batched else make_pendulum)
    assert (
        collect_rollout(env, [create_constant_action(env)] * 6)[4].T.tolist()
        == [[False, False, True] * 2] * 2
    )


def test_serial_env_restarts_rows_separately():
    env = open_env(lambda: SerialEnv(2, lambda: GymEnv("CartPole-v1")), 5)
    before, after, _, terminated, _ = collect_rollout(
        env, [torch.tensor([[0], [step % 3 // 2]]) for step in range(30)]
    )
    assert env.num_envs == 2 and (terminated[:, 0] != terminated[:, 1]).any()
    assert (before[1:][terminated[:-1]].abs() <= 0.05).all()
    assert torch.equal(before[1:][~terminated[:-1]], after[:-1][~terminated[:-1]])
    env.close()


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize("has_step_counter", [False, True])
def test_wrapped_vector_env_keeps_a_step_limit(mode, has_step_counter):
    vector_env = SyncVectorEnv([lambda: Variant(length=2), lambda: Variant(length=9)], autoreset_mode=mode)
    source = GymWrapper(vector_env)
    env = (
        open_env(TransformedEnv(source, StepCounter(3)))
        if has_step_counter
        else open_env(source, step_limit=3)
    )
    before, after, _, _, truncated = collect_rollout(env, [create_constant_action(env)] * 9)
    assert before[:, 1, 0].tolist() == [0, 1, 2] * 3 and torch.equal(after, before + 1)
    assert truncated[:, 1].tolist() == [False, False, True] * 3


def test_tuple_observation():
    env = open_env(lambda: GymEnv("Blackjack-v1"))
    assert env.task.observations.space == gymnasium.make("Blackjack-v1").observation_space
    assert collect_rollout(env, [create_constant_action(env)] * 3)[3].all()


def test_env_that_seeds_torch_is_reproducible():
    class SeedsTorch(BatchedCounter):
        def _set_seed(self, seed):
            torch.manual_seed(seed)

        def _step(self, tensordict):
            return super()._step(tensordict).set("reward", torch.rand(1))

    rewards = []
    for caller_seed in (1, 2):
        state = torch.manual_seed(caller_seed).get_state()
        env = open_env(SeedsTorch)
        rewards.append(collect_rollout(env, [create_constant_action(env)] * 3)[2])
        assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(*rewards) and len(rewards[0].unique()) == 6


@pytest.mark.parametrize("is_batched", [False, True])
def test_vecnorm_is_refused(is_batched):
    def make_normalized():
        return TransformedEnv(GymEnv("Pendulum-v1"), VecNormV2(["observation"]))

    with pytest.raises(EnvError, match="wrapped in VecNormV2"):
        open_env(SerialEnv(2, make_normalized) if is_batched else make_normalized)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_action_mask_is_not_observed(batch):
    class Masked(BatchedCounter):
        def __init__(self):
            super().__init__(batch)
            self.observation_spec["action_mask"] = Binary(3, (*batch, 3), dtype=torch.bool)

        def _observe(self, count):
            return super()._observe(count).set("action_mask", count != torch.arange(3))

    env = open_env(Masked)
    assert env.restart().shape == (2, 3) and env.action_mask.tolist() == [[False, True, True]] * 2
    env.advance(create_constant_action(env, 1))
    assert env.action_mask.tolist() == [[True, False, True]] * 2


def test_observation_keys_select_and_order_the_columns():
    def make_pendulum():
        return TransformedEnv(GymEnv("Pendulum-v1"), StepCounter(5))

    env = open_env(make_pendulum, observation_keys=["step_count", "observation"])
    observations = collect_rollout(env, [create_constant_action(env)] * 3)[0]
    assert observations.shape == (3, 2, 4) and observations[:, 1, 0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="Closest match: 'step_count'"):
        open_env(make_pendulum, observation_keys=["stepcount"])


def test_observation_keys_reach_nested_entries():
    space = Dict(arm=Dict(angle=Box(0, 1, (1,)), goal=Box(0, 1, (3,))), lamp=Discrete(2))
    env = open_env(lambda: GymWrapper(NoiseEnv(observation_space=space)), observation_keys=["arm.angle"])
    assert env.restart().shape == (2, 1)


@pytest.mark.parametrize("source", ["tiger", Variant])
def test_observation_keys_need_a_torchrl_env(source):
    with pytest.raises(InputError, match="this env is not one"):
        open_env(source, observation_keys=["observation"])
