"""Small runs, faults to inject into them, and comparisons of their files."""

import os
import signal
import time
from contextlib import suppress

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from lightning.pytorch import Callback

import sise_lightning
from sise_lightning.config.loading import make_config
from sise_lightning.runs.agent_builder import build_agent
from sise_lightning.runs.storage import load_tensors
from sise_lightning.training.defaults import resolve_config
from sise_lightning.training.preflight import adapt_config

LOW_EFFORT = {"control.effort": 0.06}
PRESETS = {
    None: LOW_EFFORT,
    "random-reservoir": LOW_EFFORT,
    "memoryless": LOW_EFFORT,
    "ais-paper": {},
    "ais-observation": {},
    "rpg": {},
    "sise-paper": {"schedule.alternations": 2, "objective.most_passes": 1, "control.decay_updates": 9},
}
QUIET = {"episodes": 0, "progress": False, "report": False}


def fit(out, env="tiger", preset="ais-paper", **settings):
    # A user's controller has no `effort`.
    settings = (
        {"steps": 1000}
        | QUIET
        | ({} if isinstance(settings.get("control"), type) else PRESETS[preset])
        | settings
    )
    return sise_lightning.fit(env, config=preset, out=out, **settings)


def resume(out, env=None, **settings):
    return sise_lightning.fit(env, out=out, resume=True, **QUIET | settings)


class RoundHook(Callback):
    """Calls `function` during the round `round_index`, after its first cycle."""

    def __init__(self, round_index, function):
        self.round_index, self.function = round_index, function

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        if (trainer.current_epoch, batch_index) == (self.round_index, 0):
            self.function()


class ModuleCapture(Callback):
    def on_train_end(self, trainer, module):
        self.trainer, self.module = trainer, module


def fit_and_interrupt(out, *arguments, round_count=2, **settings):
    """A run that got SIGINT after `round_count` whole rounds."""
    hook = RoundHook(round_count, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        fit(out, *arguments, callbacks=hook, **settings)
    return out


def create_agent(env, preset=None, **settings):
    """A resolved config, and its untrained agent."""
    torch.manual_seed(0)
    task = env.task
    config = adapt_config(resolve_config(make_config(preset, settings), task), env)
    return config, build_agent(config, task.observations, task.actions, task.has_action_mask)


def read_checkpoint(run):
    return load_tensors(sise_lightning.Run(run).path / "checkpoint.pt")


def assert_identical(first_run, second_run):
    """Compares weights, optimizers, the replay buffer, generators, and every metric that is not a time."""
    checkpoints, contents = [read_checkpoint(run) for run in (first_run, second_run)], []
    for checkpoint in checkpoints:
        contents.append(
            {
                "weights": checkpoint["weights"],
                "agent": checkpoint["agent"]["weights"],
                "cycle_count": checkpoint["cycle_count"],
                "buffer": checkpoint["schedule"].get("buffer", {}),
                "generators": [state["generators"] for state in checkpoint["rank_states"]],
                "moments": [
                    each["state"] for phase in checkpoint["optimizers"] for each in phase["optimizers"]
                ],
                "scalers": [phase["scalers"] for phase in checkpoint["optimizers"]],
            }
        )
    torch.testing.assert_close(*contents, rtol=0, atol=0)
    tables = [
        sise_lightning.Run(run).metrics.filter(regex="^(?!.*seconds)") for run in (first_run, second_run)
    ]
    assert tables[0].equals(tables[1])


def get_child_processes():
    """Without multiprocessing's resource trackers, which start with the first lock and end at exit."""
    children = set(psutil.Process().children(recursive=True))
    for child in list(children):
        with suppress(psutil.Error):
            if "resource_tracker" in " ".join(child.cmdline()):
                children.remove(child)
    return children


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cue(gymnasium.Env):
    """Shows 19 or 21, then 20 four times. The last action earns 1 if it names the first observation."""

    observation_space, action_space = Box(0, 40, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = int(self.np_random.integers(2)), 0
        return np.float32([19 + 2 * self.cue]), {}

    def step(self, action):
        self.age += 1
        return np.float32([20]), float(self.age == 5 and action == self.cue), self.age == 5, False, {}


class SeedRecorder(Cue):
    """Appends a number from its own generator to `path` at the first step of each episode."""

    def __init__(self, path):
        self.path = path

    def step(self, action):
        if self.age == 0:
            with self.path.open("a") as file:
                print(os.getpid(), self.np_random.integers(2**62), file=file)
        return super().step(action)


class NoiseEnv(gymnasium.Env):
    """Random observations and rewards. Asserts that each action is in its space and, with a mask, legal."""

    def __init__(self, action_space=None, observation_space=None, length=7, has_mask=False):
        self.action_space = Discrete(3) if action_space is None else action_space
        self.observation_space = Box(0, 1, (2,)) if observation_space is None else observation_space
        self.length, self.has_mask = length, has_mask

    def _observe(self):
        self.illegal_action = int(self.np_random.integers(3))
        info = {"action_mask": np.arange(3) != self.illegal_action} if self.has_mask else {}
        return self.observation_space.sample(), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._observe()

    def step(self, action):
        assert action in self.action_space and not (self.has_mask and action == self.illegal_action)
        self.age += 1
        observation, info = self._observe()
        return observation, self.np_random.normal(), self.age == self.length, False, info


def record_actions(agent, env, episode_count):
    """The actions of each of some seeded episodes."""
    episodes = []
    for seed in range(episode_count):
        observation, state, actions, done = env.reset(seed=seed)[0], agent.initial_state(), [], False
        while not done:
            action, state = agent.act(observation, state)
            observation, _, done, _, _ = env.step(action)
            actions.append(action)
        episodes.append(actions)
    return episodes
