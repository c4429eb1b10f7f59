"""The tasks of the `held-out` suite, each with a reference rule. Never tune the learner on them.

A rule is created for each episode. Like an agent, it sees only observations and its own actions.
"""

from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from benchmarks.control.tasks import EpisodicEnv


class Rule(Protocol):
    def select_action(self, observation: Any) -> Any: ...


class CarFollowing(EpisodicEnv):
    """Keep a gap of 20 m to a vehicle whose acceleration drifts. Only the gap is observed, with noise.

    The throttle acts after `DELAY` steps of 0.25 s. A step costs the gap's absolute error and the effort.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))
    episode_length = 100
    TARGET_GAP, TIME_STEP, MAX_ACCELERATION, DELAY = 20.0, 0.25, 3.0, 3

    def _observe(self) -> np.ndarray:
        return np.array([self.gap + 0.05 * self.np_random.normal()], np.float32)

    def start_episode(self) -> np.ndarray:
        self.gap, self.relative_speed = self.np_random.uniform([16, -1], [24, 1])
        self.lead_acceleration, self.pending_throttles = 0.0, [0.0] * self.DELAY
        return self._observe()

    def apply_action(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        self.pending_throttles.append(float(action[0]))
        throttle = self.pending_throttles.pop(0)
        self.lead_acceleration = 0.9 * self.lead_acceleration + 0.15 * self.np_random.normal()
        drag = 0.1 * self.relative_speed
        self.relative_speed += self.TIME_STEP * (
            self.lead_acceleration - self.MAX_ACCELERATION * throttle - drag
        )
        self.gap += self.TIME_STEP * self.relative_speed
        if not 0 <= self.gap <= 2 * self.TARGET_GAP:
            self.gap, self.relative_speed = min(max(self.gap, 0), 2 * self.TARGET_GAP), 0.0
        return self._observe(), -abs(self.gap - self.TARGET_GAP) - 0.5 * throttle**2, False


class CarFollowingRule:
    """A PD controller."""

    GAP_GAIN, SPEED_GAIN = 0.14, 0.36

    def __init__(self) -> None:
        self.previous_gap: float | None = None

    def select_action(self, observation: np.ndarray) -> np.ndarray:
        gap = float(observation[0])
        speed = 0.0 if self.previous_gap is None else (gap - self.previous_gap) / CarFollowing.TIME_STEP
        self.previous_gap = gap
        throttle = self.GAP_GAIN * (gap - CarFollowing.TARGET_GAP) + self.SPEED_GAIN * speed
        return np.array([min(max(throttle, -1), 1)], np.float32)


class ChannelAccess(EpisodicEnv):
    """Four radio channels, each a hidden Markov chain that is free or occupied.

    Action: the channel to transmit on, the channel to sense, and a low or high bit rate.
    Observation: whether the first channel was free, and a noisy reading of the second.
    """

    CHANNEL_COUNT, FREE_RATE, OCCUPY_RATE, SENSOR_ACCURACY = 4, 0.04, 0.08, 0.9
    FREE_PROBABILITY = FREE_RATE / (FREE_RATE + OCCUPY_RATE)
    REWARDS = ((0.0, 0.5), (-1.5, 1.5))  # by bit rate, then by whether the channel is free
    observation_space, action_space = MultiBinary(2), MultiDiscrete([CHANNEL_COUNT, CHANNEL_COUNT, 2])
    episode_length = 100

    def start_episode(self) -> np.ndarray:
        self.is_free = self.np_random.random(self.CHANNEL_COUNT) < self.FREE_PROBABILITY
        return np.zeros(2, np.int8)

    def apply_action(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        transmit_channel, sense_channel, bit_rate = action
        is_delivered = int(self.is_free[transmit_channel])
        reading = self.is_free[sense_channel] ^ (self.np_random.random() > self.SENSOR_ACCURACY)
        switch_rates = np.where(self.is_free, self.OCCUPY_RATE, self.FREE_RATE)
        self.is_free ^= self.np_random.random(self.CHANNEL_COUNT) < switch_rates
        return np.array([is_delivered, reading], np.int8), self.REWARDS[bit_rate][is_delivered], False


class ChannelAccessRule:
    """Filters each channel; transmits on the most probably free one, and senses the second."""

    def __init__(self) -> None:
        self.beliefs = np.full(ChannelAccess.CHANNEL_COUNT, ChannelAccess.FREE_PROBABILITY)
        self.channels: np.ndarray | None = None

    def select_action(self, observation: np.ndarray) -> np.ndarray:
        task, beliefs = ChannelAccess, self.beliefs
        if self.channels is not None:
            transmit_channel, sense_channel = self.channels
            likelihood = task.SENSOR_ACCURACY if observation[1] else 1 - task.SENSOR_ACCURACY
            joint = beliefs[sense_channel] * likelihood
            beliefs[sense_channel] = joint / (joint + (1 - beliefs[sense_channel]) * (1 - likelihood))
            beliefs[transmit_channel] = observation[0]
            beliefs[:] = beliefs * (1 - task.OCCUPY_RATE) + (1 - beliefs) * task.FREE_RATE
        self.channels = np.argsort(-beliefs)[:2]
        belief = beliefs[self.channels[0]]
        return np.array([*self.channels, np.argmax(np.dot(task.REWARDS, [1 - belief, belief]))])


class Irrigation(EpisodicEnv):
    """Three fields dry at hidden rates, faster in the heat. One of them is watered and then measured a step.

    Action: the `field`, and the `amount` of water. A step costs the squared errors of all three moistures.
    """

    FIELD_COUNT, TARGET_MOISTURE, MAX_AMOUNT = 3, 0.6, 0.5
    observation_space = Dict(heat=Box(0, 2, (1,)), moisture=Box(-np.inf, np.inf, (1,)))
    action_space = Dict(amount=Box(0, MAX_AMOUNT, (1,)), field=Discrete(FIELD_COUNT))
    episode_length = 60

    def _observe(self, field: int) -> dict[str, np.ndarray]:
        reading = self.moistures[field] + 0.02 * self.np_random.normal()
        return {"heat": np.array([self.heat], np.float32), "moisture": np.array([reading], np.float32)}

    def start_episode(self) -> dict[str, np.ndarray]:
        self.moistures = self.np_random.uniform(0.3, 0.8, self.FIELD_COUNT)
        self.drying_rates = self.np_random.uniform(0.01, 0.07, self.FIELD_COUNT)
        self.heat = self.np_random.uniform(0.5, 1.5)
        return self._observe(0)

    def apply_action(self, action: dict[str, Any]) -> tuple[dict[str, np.ndarray], float, bool]:
        self.moistures[action["field"]] += action["amount"][0]
        self.moistures = (self.moistures - self.heat * self.drying_rates).clip(0, 1)
        self.heat = min(max(1 + 0.9 * (self.heat - 1) + 0.12 * self.np_random.normal(), 0), 2)
        cost = 10 * np.square(self.moistures - self.TARGET_MOISTURE).sum()
        return self._observe(action["field"]), -cost, False


class IrrigationRule:
    """Extrapolates each field's last reading at the mean drying rate, and refills the driest."""

    MEAN_DRYING_RATE = 0.04

    def __init__(self) -> None:
        self.estimates, self.field = np.full(Irrigation.FIELD_COUNT, 0.55), 0

    def select_action(self, observation: dict[str, np.ndarray]) -> dict[str, Any]:
        self.estimates[self.field] = observation["moisture"][0]
        drying = self.MEAN_DRYING_RATE * observation["heat"][0]
        self.estimates -= drying
        self.field = int(self.estimates.argmin())
        # One step's drying above the target centres the error over the three steps until the next visit.
        deficit = Irrigation.TARGET_MOISTURE + drying - self.estimates[self.field]
        amount = np.array([min(max(deficit, 0), Irrigation.MAX_AMOUNT)], np.float32)
        return {"amount": amount, "field": self.field}


class JobDispatch(EpisodicEnv):
    """A job arrives at each step, and goes to an idle server or is rejected. Two of four servers are faulty.

    A job ends after a random time, and then earns 1 or, if it failed, -2. Each server is observed as idle,
    busy, just succeeded or just failed. `action_masks` excludes the busy servers; choosing one anyway loses
    the job and costs 1.
    """

    SERVER_COUNT, COMPLETION_RATE, FAILURE_RATES = 4, 0.5, (0.05, 0.05, 0.8, 0.8)
    IDLE, BUSY, SUCCEEDED, FAILED = range(4)
    REJECT = SERVER_COUNT
    observation_space, action_space = MultiDiscrete([4] * SERVER_COUNT), Discrete(SERVER_COUNT + 1)
    episode_length = 60

    def action_masks(self) -> np.ndarray:
        return np.append(~self.is_busy, True)

    def start_episode(self) -> np.ndarray:
        self.failure_rates = self.np_random.permutation(self.FAILURE_RATES)
        self.is_busy = np.zeros(self.SERVER_COUNT, bool)
        return np.full(self.SERVER_COUNT, self.IDLE)

    def apply_action(self, action: int) -> tuple[np.ndarray, float, bool]:
        is_illegal = action != self.REJECT and self.is_busy[action]
        if action != self.REJECT:
            self.is_busy[action] = True
        completion_draws, failure_draws = self.np_random.random((2, self.SERVER_COUNT))
        has_ended = self.is_busy & (completion_draws < self.COMPLETION_RATE)
        has_failed = has_ended & (failure_draws < self.failure_rates)
        self.is_busy &= ~has_ended
        statuses = self.BUSY * self.is_busy + self.SUCCEEDED * has_ended + has_failed
        return statuses, has_ended.sum() - 3 * has_failed.sum() - is_illegal, False


class JobDispatchRule:
    """Chooses the idle server with the most successes net of failures, unless that count is negative."""

    def __init__(self) -> None:
        self.net_successes = np.zeros(JobDispatch.SERVER_COUNT)

    def select_action(self, observation: np.ndarray) -> int:
        self.net_successes += observation == JobDispatch.SUCCEEDED
        self.net_successes -= observation == JobDispatch.FAILED
        scores = np.where(observation == JobDispatch.BUSY, -np.inf, self.net_successes)
        return int(scores.argmax()) if scores.max() >= 0 else JobDispatch.REJECT
