"""`Agent.as_tensordict_module` under TorchRL's own rollouts and collector, against `Agent.act`."""

import pickle
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from envs.torchrl_toy_envs import BatchedCounter
from envs.toy_envs import Shop, open_env
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from run_helpers import QUICK_DEFAULT, fit_run
from torchrl.collectors import Collector
from torchrl.data import Binary, Categorical, OneHot
from torchrl.envs import GymWrapper, InitTracker, SerialEnv, TransformedEnv, default_info_dict_reader
from torchrl.modules import get_env_transforms_from_module
from training.helpers import NoiseEnv, create_agent

import sise_lightning
from sise_lightning import InputError

SENSORS = Dict(
    lamp=Discrete(3), state=Box(0, 1, (2,)), panel=Dict(dials=MultiDiscrete([2, 3]), on=MultiBinary(2))
)
SPACES = {
    "discrete": (Discrete(3), Discrete(4)),
    "dict-observation": (MultiDiscrete([2, 3]), SENSORS),
    "continuous": (Box(2, 6, (2,)), Box(0, 1, (2, 2))),
    "dict-action": (Dict(force=Box(-3, 3, (1,)), gear=Discrete(3)), Discrete(2)),
}


class Recorder(gymnasium.Wrapper):
    """Asserts that each action is the one that `agent.act` takes on the same history."""

    def __init__(self, env, agent):
        super().__init__(env)
        self.agent, self.step_count = agent, 0

    def reset(self, **options):
        self.observation, self.info = self.env.reset(**options)
        self.agent_state, self.reward = self.agent.initial_state(), None
        return deepcopy(self.observation), self.info  # TorchRL overwrites a dict

    def step(self, action):
        mask = self.info.get("action_mask")
        expected, self.agent_state = self.agent.act(self.observation, self.agent_state, self.reward, mask)
        encode = self.agent.actions.encode
        np.testing.assert_allclose(encode(action), encode(expected), atol=1e-4)
        self.observation, self.reward, *flags, self.info = self.env.step(expected)
        self.step_count += 1
        return deepcopy(self.observation), self.reward, *flags, self.info


def create_random_agent(source, **settings):
    agent = create_agent(open_env(source), **settings)[1].requires_grad_(False)
    for name, weight in agent.policy.named_parameters():
        weight.normal_(0, 0.01 if name.endswith("bias") else 0.3)
    return agent


def add_transforms(env, policy):
    return TransformedEnv(env, get_env_transforms_from_module(policy))


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("name", SPACES)
def test_rollout_takes_the_actions_of_act(name, is_categorical):
    agent = create_random_agent(partial(NoiseEnv, *SPACES[name]), observe_reward=is_categorical)
    recorder = Recorder(NoiseEnv(*SPACES[name]), agent)
    env = GymWrapper(recorder, categorical_action_encoding=is_categorical)
    policy = agent.as_tensordict_module(env if is_categorical else None)
    rollout = add_transforms(env, policy).rollout(20, policy, break_when_any_done=False)
    assert recorder.step_count == 20 and rollout["is_init"].sum() == 3
    assert env.full_action_spec.is_in(rollout[0].select(*env.action_keys))


def test_collector_resets_each_row_by_itself():
    agent, lengths = create_random_agent(NoiseEnv, observe_reward=True), (3, 5)
    recorders = [Recorder(NoiseEnv(length=length), agent) for length in lengths]
    env = SerialEnv(2, [partial(GymWrapper, recorder) for recorder in recorders])
    policy = pickle.loads(pickle.dumps(agent.as_tensordict_module()))
    collector = Collector(
        env, policy, frames_per_batch=16, total_frames=32, auto_register_policy_transforms=True
    )
    rollout = torch.cat([batch.clone() for batch in collector], 1)
    collector.shutdown()
    expected_clock = [[1 + time % length for time in range(16)] for length in lengths]
    assert rollout["agent_state", "started"][..., 0].tolist() == expected_clock
    assert rollout["information_state"].shape == (2, 16, agent.memory.size)


def test_policy_follows_the_action_mask():
    agent = create_random_agent(Shop)
    env, policy = GymWrapper(Recorder(Shop(), agent)), agent.as_tensordict_module()
    with pytest.raises(InputError, match="needs the key 'action_mask'"):
        add_transforms(env, policy).rollout(3, policy)
    env.set_info_dict_reader(default_info_dict_reader(["action_mask"], [Binary(4, dtype=torch.int8)]))
    rollout = add_transforms(env, policy).rollout(12, policy, break_when_any_done=False)
    assert ((rollout["action"] * rollout["action_mask"]).sum(-1) == 1).all()


@pytest.mark.parametrize(
    "spec", [Categorical(3), Categorical(3, (1,)), OneHot(3)], ids=["scalar", "column", "one-hot"]
)
def test_saved_agent_keeps_the_specs_and_keys_of_its_torchrl_env(spec, tmp_path):
    factory = partial(BatchedCounter, (4,), spec)
    fit_run(tmp_path, factory, observation_keys="odd", **QUICK_DEFAULT, **{"trainer.max_steps": 1})
    agent = sise_lightning.load(tmp_path)
    assert agent.observation_space == Dict(odd=Discrete(2))
    assert sise_lightning.evaluate(tmp_path, factory, episodes=4)["mean_length"] == 3.5
    env = TransformedEnv(factory(), InitTracker())
    rollout = env.rollout(6, agent.as_tensordict_module(), break_when_any_done=False)
    assert rollout["action"][:, 0].shape == env.action_spec.shape


def test_agent_of_a_built_in_task_acts_in_its_batched_env(tmp_path):
    agent = fit_run(tmp_path, "light-dark", observe_reward=False).agent
    env = TransformedEnv(open_env("light-dark"), InitTracker())
    rollout, state = env.rollout(5, agent.as_tensordict_module()), agent.initial_state(2)
    for step in rollout.unbind(1):
        _, state = agent.act_batch(step["observation"].numpy(), state)
        torch.testing.assert_close(step["action"], state.action)


def test_mismatched_env_is_refused():
    agent = create_random_agent(NoiseEnv)
    policy = agent.as_tensordict_module()
    with pytest.raises(InputError, match=r"'is_init'.*get_env_transforms_from_module"):
        GymWrapper(NoiseEnv()).rollout(3, policy)
    with pytest.raises(InputError, match="does not fit the agent's Box"):
        add_transforms(GymWrapper(NoiseEnv(observation_space=Box(0, 1, (3,)))), policy).rollout(3, policy)
    with pytest.raises(InputError, match="do not match the agent's Discrete"):
        agent.as_tensordict_module(GymWrapper(NoiseEnv(Discrete(4))))
