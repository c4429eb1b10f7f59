"""Environments, model files and a scripted agent with known scores."""

import signal
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete

# Keeping is worth 1 / (1 - 0.99 * 0.995) = 66.8896, and 52.06 over 100 steps. Selling is worth 50.
KEEP_OR_SELL = """discount: 0.99
values: reward
states: held gone
actions: keep sell
observations: nothing
start: held
T: keep 0.995 0.005 0 1
T: sell : * : gone 1
O: * : * : nothing 1
R: keep : held : * : * 1
R: sell : held : * : * 50
"""
# Two absorbing states. The matching action earns 1, so the optimum is 2 if the first state is observed.
MATCHING_MDP = "discount: 0.5 values: reward states: 2 actions: 2 T: * identity R: 0:0:* 1 R: 1:1:* 1"


class ScriptedState(NamedTuple):
    action: torch.Tensor
    started: torch.Tensor


class ScriptedAgent:
    """Takes `action`, or else the index of the largest observation column."""

    def __init__(self, action=None, observe_reward=False):
        self.action, self.observe_reward = action, observe_reward

    def initial_state(self, batch_size):
        return ScriptedState(torch.zeros(batch_size, 1, dtype=torch.long), torch.zeros(batch_size, 1))

    def forward(self, state, observation, *_, **__):
        if self.action is None:
            return state._replace(action=observation.argmax(1, keepdim=True))
        return state._replace(action=torch.full_like(state.action, self.action))

    def restart(self, state, mask):
        return state


class MatchBit(gymnasium.Env):
    """Shows a random bit at each step. The action that equals it earns 1."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def __init__(self, length=10, **unused):
        self.length = length

    def sample_bit(self):
        return int(self.np_random.integers(2))

    def get_observation(self):
        return self.bit

    def compute_reward(self, action):
        return float(action == self.bit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.bit = 0, self.sample_bit()
        return self.get_observation(), {}

    def step(self, action):
        reward = self.compute_reward(action)
        self.step_count, self.bit = self.step_count + 1, self.sample_bit()
        return self.get_observation(), reward, self.step_count == self.length, False, {}


class Deterministic(MatchBit):
    def sample_bit(self):
        return 1


class PrivateSeed(MatchBit):
    """Every copy replays one random stream, from a generator that no caller can reach to reseed."""

    def __init__(self, skipped_episodes=0, are_bits_private=True):
        super().__init__()
        noise, bits = np.random.default_rng(7), np.random.default_rng(8)
        noise.normal(size=skipped_episodes)
        bits.random(11 * skipped_episodes)
        self.sample_noise = lambda: 10 * noise.normal()
        if are_bits_private:
            self.sample_bit = lambda: int(bits.random() < 0.5)

    def compute_reward(self, action):
        return super().compute_reward(action) + (self.sample_noise() if self.step_count == 0 else 0)


class RareReward(Deterministic):
    """Its copies are independent, although 19 of 20 episodes are identical. The mean return is 1."""

    def __init__(self):
        super().__init__(length=1)

    def compute_reward(self, action):
        return 20.0 * (self.np_random.random() < 0.05)


class Exclusive(MatchBit):
    """One instance at a time can be open, and a closed one cannot step."""

    open_instance = None

    def __init__(self):
        if Exclusive.open_instance is not None:
            raise RuntimeError("the device is in use")
        super().__init__()
        Exclusive.open_instance = self

    def step(self, action):
        if Exclusive.open_instance is not self:
            raise RuntimeError("the device is closed")
        return super().step(action)

    def close(self):
        Exclusive.open_instance = None


class NamedBits(MatchBit):
    def __init__(self, keys=("bit", "inverse")):
        super().__init__()
        self.observation_space = Dict([(key, Discrete(2)) for key in keys])

    def get_observation(self):
        return {"bit": self.bit, "inverse": 1 - self.bit}


class Interrupting(MatchBit):
    """Raises SIGINT once, when the steps of all copies have used up `remaining_steps`."""

    remaining_steps = -1

    def step(self, action):
        Interrupting.remaining_steps -= 1
        if Interrupting.remaining_steps == 0:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


def raise_with_arguments(**arguments):
    raise RuntimeError(f"cannot log in with {arguments} from '/home/a user/project/settings.ini'")
