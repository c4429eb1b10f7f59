import numpy as np
import pytest
import torch
from envs.toy_envs import Counter, open_env
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import Compose, InitTracker, StepCounter, TensorDictPrimer, TransformedEnv
from training.helpers import create_agent

from sise_lightning.agent import AgentState
from sise_lightning.data.collector import RolloutCollector


@torch.no_grad()
def create_random_agent(env, preset=None, **settings):
    agent = create_agent(env, preset, **settings)[1].requires_grad_(False)
    for weight in agent.parameters():
        weight.add_(0.3 * torch.randn_like(weight))  # so that no input is ignored
    return agent


@pytest.mark.parametrize("preset", [None, "ais-paper", "rpg"])
def test_memory_is_cleared_only_by_its_own_reset(preset):
    lengths = iter([3, 5])
    env, single_env = open_env(lambda: Counter(next(lengths))), open_env(lambda: Counter(5), num_envs=1)
    agent = create_random_agent(env, preset, observe_reward=True)

    def collect_states(env, rollout_lengths):
        recorded_states = []

        def select_action(states, action_mask):
            recorded_states.append(states)
            return torch.ones(len(states), 1, dtype=torch.long)

        collector = RolloutCollector(env, agent, select_action, env.num_envs)
        for length in rollout_lengths:
            collector.rollout(length)
        return torch.stack(recorded_states, 1)

    (episode_states,) = collect_states(single_env, [5])
    assert torch.pdist(episode_states).min() > 1e-3
    expected = torch.stack([episode_states[:3].repeat(5, 1), episode_states.repeat(3, 1)])
    torch.testing.assert_close(collect_states(env, [4, 4, 4, 3]), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["tiger", "cartpole-no-velocity", "light-dark"])
def test_rollouts_equal_those_of_the_stock_collector(name):
    env, stock_env = (open_env(name, num_envs=3, step_limit=17) for _ in range(2))
    agent = create_random_agent(env)
    state_keys = [f"previous_{name}" for name in AgentState._fields]

    def run_policy(observation, *state):
        state = agent.forward(AgentState(*state), observation, state[-1])
        return state.action, state.memory[:, : agent.memory.recurrent_size], *state

    specs = (Unbounded(part.shape, dtype=part.dtype) for part in agent.initial_state(3))
    primer = TensorDictPrimer(Composite(dict(zip(state_keys, specs, strict=True)), shape=(3,)))
    policy = TensorDictModule(
        run_policy, ["observation", *state_keys], ["action", "state", *(("next", key) for key in state_keys)]
    )
    transformed_env = TransformedEnv(stock_env, Compose(InitTracker(), StepCounter(), primer))
    stock_collector = Collector(transformed_env, policy, frames_per_batch=60, total_frames=120)
    collector = RolloutCollector(env, agent, agent.policy, frames_per_batch=60)
    # The stock collector has already stepped its env, to infer the shapes.
    stock_env.reseed(np.random.SeedSequence(5))
    stock_collector.reset()
    collector.set_seed(5)
    for expected, rollout in zip(stock_collector, collector.iterator(), strict=False):
        assert rollout["next", "done"].any() and rollout.pop("is_valid").all()
        for key in rollout.keys(include_nested=True, leaves_only=True):
            assert torch.equal(rollout[key], expected[key]), key
