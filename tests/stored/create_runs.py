"""Writes the stored runs of the current format. Run it from the repository's root."""

import json
from pathlib import Path

import numpy as np

import sise_lightning
from sise_lightning.runs.locking import LOCK
from sise_lightning.runs.run import FORMAT

SMALL_DEFAULT = {"memory.units": 8, "memory.delays": 1, "control.hidden": 8, "control.effort": 0.2}
RUNS = {
    "default-tiger": {"env": "tiger", **SMALL_DEFAULT},
    "default-light-dark": {"env": "light-dark", "observe_reward": True, **SMALL_DEFAULT},
    "ais-paper": {"env": "cartpole-no-velocity", "config": "ais-paper"},
}


def record_episode(agent):
    """The agent's responses to seeded inputs, which later releases must reproduce."""
    agent.observation_space.seed(0)
    state, steps = agent.initial_state(), []
    for reward in np.random.default_rng(0).integers(-1, 2, 20).tolist():
        observation = np.asarray(agent.observation_space.sample()).clip(-3, 3).tolist()
        action, state = agent.act(observation, state, reward=reward)
        steps.append({"observation": observation, "reward": reward, "action": np.asarray(action).tolist()})
    return {"steps": steps, "last_state": agent.information_state(state)[0].tolist()}


if __name__ == "__main__":
    for name, settings in RUNS.items():
        directory = Path("tests/stored", f"format-{FORMAT}", name)
        run = sise_lightning.fit(
            out=directory, steps=1000, episodes=2, progress=False, report=False, **settings
        )
        (directory / "episode.json").write_text(json.dumps(record_episode(run.agent)) + "\n")
        (directory / LOCK).unlink(missing_ok=True)
