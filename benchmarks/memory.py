"""Peak memory of whole runs, beside the estimate: `python benchmarks/memory.py [CASE ...]`. For Linux."""

import multiprocessing
import resource
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from sise_lightning import fit
from sise_lightning.training.loop import open_training_env
from sise_lightning.training.memory_estimate import LIBRARY_BYTES, estimate_memory


class Drift(gymnasium.Env):
    """A hidden walk seen through noisy sensors. An action earns 1 if it names the walk's sign."""

    def __init__(self, sensor_count: int, length: int) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (sensor_count,)), Discrete(2)
        self.metadata = {"step_limit": length}

    def _observe(self) -> np.ndarray:
        return self.np_random.normal(self.walk, 1, self.observation_space.shape).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.walk = 0.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = float(action == (self.walk > 0))
        self.walk = 0.95 * self.walk + 0.3 * self.np_random.normal()
        return self._observe(), reward, False, False, {}


# Effort sets the number of cycles, and not the size of their batches.
LOW_EFFORT = {"control.effort": 0.1}
CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "long-episodes": (partial(Drift, 4, 10_000), {"steps": 60_000, "num_envs": 4, **LOW_EFFORT}),
    "wide-observations": (partial(Drift, 1000, 100), {"steps": 30_000, **LOW_EFFORT}),
    "ten-million-steps": ("tiger", {"steps": 10_000_000}),
}


def measure_case(case: str) -> None:
    env, settings = CASES[case]
    with tempfile.TemporaryDirectory() as run_directory:
        run = fit(env, out=run_directory, episodes=0, progress=False, **settings)
        checkpoint = (run.path / "checkpoint.pt").stat().st_size
        with closing(open_training_env(run.config, env)) as envs:
            expected = estimate_memory(run.config, envs.task).total() + LIBRARY_BYTES
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{case}: peak {peak / 1e9:.2f} GB, estimate {expected / 1e9:.2f} GB, "
        f"checkpoint {checkpoint / 1e6:.0f} MB, {time.process_time():.0f} s of CPU"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        process = multiprocessing.Process(target=measure_case, args=(name,))
        process.start()
        process.join()
