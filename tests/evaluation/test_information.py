import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from env_plugins.tiger import tiger
from sise_lightning.agent import Agent
from sise_lightning.envs.registry import make_env
from sise_lightning.evaluation.compressions import Evidence, agent_memory
from sise_lightning.evaluation.information import measure_prediction, measure_retention
from sise_lightning.evaluation.traces import flatten_steps, record_trace
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.policy import Policy
from sise_lightning.models.window import Window


class Echo(gymnasium.Env):
    """Observations are random signs. The reward is the observation from two steps earlier."""

    def __init__(self, width, action_space):
        self.observation_space, self.action_space = Box(-9, 9, (width,), np.float64), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.history = [0, 0]
        return self.sample_observation(), {}

    def sample_observation(self):
        self.history.append(self.np_random.choice([-1.0, 1.0]))
        return np.full(self.observation_space.shape, self.history[-1])

    def step(self, action):
        reward = self.history[-3]
        return self.sample_observation(), reward, False, False, {}


class FirstAction(Policy):
    def __init__(self, actions):
        super().__init__()
        self.actions = actions

    def forward(self, states, action_mask=None):
        return states.new_zeros(len(states), self.actions.components, dtype=self.actions.dtype)


def create_trace(source, window, length=120, timeout=60, **options):
    env = make_env(source, 24, np.random.SeedSequence(0), **options)
    encoder = Encoder(env.task.observations, env.task.actions, env.task.observe_reward)
    agent = Agent(encoder, Window(encoder.size, window), FirstAction(env.task.actions))
    return record_trace(agent, env, 24, length, timeout, torch.Generator().manual_seed(0)), agent


@pytest.mark.parametrize(
    ("width", "actions", "window"),
    [(1, Discrete(2), 3), (1, Box(-1, 1, (2,)), 1), (100, MultiDiscrete([5, 5]), 3)],
)
def test_reward_prediction_needs_two_steps_of_history(width, actions, window):
    trace, agent = create_trace(lambda: Echo(width, actions), window, step_limit=40)
    action_only, memoryless, state, history = (
        row["reward"] for row in measure_prediction(trace, agent)["prediction"]
    )
    assert max(action_only, memoryless) < 0.05
    assert state > 0.95 if window == 3 else state < 0.05
    assert history > 0.9


def test_window_retains_exactly_its_length():
    table = pd.DataFrame(
        measure_retention(create_trace(lambda: Echo(1, Discrete(2)), 3, step_limit=40)[0])
    ).set_index("lag")
    # The input's change column reaches one step further than its observation.
    assert table.loc[:3, "state"].min() > 0.99 and table.loc[4:, "state"].max() < 0.05
    assert table.loc[0, "observation"] > 0.99 and table.loc[1:, "observation"].max() < 0.05


def test_densities_are_calibrated_distributions_that_depend_on_the_state():
    table = pd.DataFrame(
        measure_prediction(*create_trace(lambda: Echo(1, Discrete(2)), 3, step_limit=40))["densities"]
    )
    sums = table.groupby(["outcome", "third"])[["predicted", "observed"]].sum()
    assert sums.to_numpy() == pytest.approx(1, abs=1e-4)
    assert (table["predicted"] - table["observed"]).abs().max() < 0.1
    probabilities = table.query("outcome == 'reward' and value == 1").set_index("third")["predicted"]
    assert probabilities[1] < 0.01 and probabilities[3] > 0.99


@pytest.mark.parametrize("observe_reward", [False, True])
def test_replayed_states_equal_the_agents_states(observe_reward):
    trace, agent = create_trace(tiger, 3, length=20, observe_reward=observe_reward)
    evidence = Evidence.of(tiger(), observe_reward)
    memory = agent_memory(agent, evidence)
    observations = evidence.index(trace.next_observation.argmax(-1), trace.reward)
    np.testing.assert_array_equal(
        memory.replay(trace.action[..., 0], observations)[:, : memory.size], flatten_steps(trace.state)
    )


def test_recording_stops_at_the_timeout():
    assert len(create_trace(tiger, 1, timeout=-1)[0].step_count) == 1
