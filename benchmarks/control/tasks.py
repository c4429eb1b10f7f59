"""The tasks of the `practical` suite: `sise fit --env benchmarks.control.tasks:Heating`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

type StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class EpisodicEnv(gymnasium.Env):
    """Seeds `np_random`, counts steps, and truncates an episode at `episode_length`."""

    episode_length: int | None = None

    def start_episode(self) -> Any:
        """Returns the first observation."""
        raise NotImplementedError

    def apply_action(self, action: Any) -> tuple[Any, float, bool]:
        """Returns the observation, the reward and whether the episode has terminated."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.step_count = 0
        return self.start_episode(), {}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated = self.apply_action(action)
        self.step_count += 1
        return observation, float(reward), terminated, self.step_count == self.episode_length, {}


class Heating(EpisodicEnv):
    """Two days in 15-minute steps. The wall temperature is hidden, and the heater acts after `delay` steps.

    The best PI controller of a grid returns -31; random actions return -2,127.
    """

    observation_space, action_space = Box(-50, 80, (2,)), Box(0, 1, (1,))
    episode_length = 192

    def __init__(self, delay: int = 3, loss_rate: float = 0.03) -> None:
        self.delay, self.loss_rate = delay, loss_rate

    def _get_outside_temperature(self, step_index: int) -> float:
        return self.climate + 5 * np.sin(2 * np.pi * step_index / 96 + self.phase)

    def _observe(self, step_index: int) -> np.ndarray:
        reading = self.air + 0.1 * self.np_random.normal()
        return np.array([reading, self._get_outside_temperature(step_index)], np.float32)

    def start_episode(self) -> np.ndarray:
        low, high = [19, 16, -3, 0], [22, 21, 10, 6.28]
        self.air, self.wall, self.climate, self.phase = self.np_random.uniform(low, high)
        self.pending_actions, self.disturbance = [0.4] * self.delay, 0.0
        return self._observe(0)

    def apply_action(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        self.pending_actions.append(float(action[0]))
        power, air = self.pending_actions.pop(0), self.air
        self.disturbance = 0.95 * self.disturbance + 0.02 * self.np_random.normal()
        heat_loss = self.loss_rate * (air - self._get_outside_temperature(self.step_count))
        self.air += 1.5 * power + 0.1 * (self.wall - air) - heat_loss + self.disturbance
        self.wall += 0.02 * (air - self.wall)
        return self._observe(self.step_count + 1), -((self.air - 21) ** 2 + 0.1 * power), False


class Inventory(EpisodicEnv):
    """Lost sales with a lead time. Demand has a hidden regime, and only stock and sales are observed.

    Random actions return -11,405, the best base-stock rule -1,676, and one that tracks demand -1,225.
    """

    observation_space, action_space = Box(0, np.inf, (2,)), Discrete(16)
    episode_length = 100

    def __init__(
        self, lead_time: int = 4, penalty: float = 9.0, demands: tuple[float, float] = (3.0, 8.0)
    ) -> None:
        self.lead_time, self.penalty, self.demands = lead_time, penalty, demands

    def start_episode(self) -> np.ndarray:
        self.stock, self.orders, self.regime = 10, [5] * self.lead_time, int(self.np_random.integers(2))
        return np.array([self.stock, 0], np.float32)

    def apply_action(self, action: int) -> tuple[np.ndarray, float, bool]:
        self.stock += self.orders.pop(0)
        self.orders.append(int(action))
        self.regime ^= self.np_random.random() < 0.02
        demand = self.np_random.poisson(self.demands[self.regime])
        sales = min(demand, self.stock)
        self.stock -= sales
        cost = self.stock + self.penalty * (demand - sales)
        return np.array([self.stock, sales], np.float32), -cost, False


class TMaze(EpisodicEnv):
    """A cue, a corridor, and a turn that earns 1 if it follows the cue. Without memory the return is 0.5.

    Actions: forward, back, left, right. Observations: cue left, cue right, corridor, junction.
    A step in the corridor that is not forward costs 1 / `length`.
    """

    observation_space, action_space = Discrete(4), Discrete(4)

    def __init__(self, length: int = 30) -> None:
        self.length = length

    def start_episode(self) -> int:
        self.position, self.cue = 0, int(self.np_random.integers(2))
        return self.cue

    def apply_action(self, action: int) -> tuple[int, float, bool]:
        if self.step_count == self.length:
            return 3, self.position == self.length and action == 2 + self.cue, True
        self.position = max(0, self.position + (action == 0) - (action == 1))
        return 2 + int(self.position == self.length), -float(action != 0) / self.length, False


def make_positions_only(name: str) -> gymnasium.Env:
    """The MuJoCo task `name` with every velocity hidden."""
    env: Any = gymnasium.make(name)
    size = env.unwrapped.observation_structure["qpos"]
    space = Box(-np.inf, np.inf, (size,), np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[:size], space)


def make_hopper() -> gymnasium.Env:
    return make_positions_only("Hopper-v5")


def make_half_cheetah() -> gymnasium.Env:
    return make_positions_only("HalfCheetah-v5")


def make_door_key() -> gymnasium.Env:
    """MiniGrid's DoorKey-5x5, observed as the 7 x 7 x 3 egocentric view."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))
