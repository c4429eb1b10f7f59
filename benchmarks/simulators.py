"""Steps per second of CPU time, resets included: `python benchmarks/simulators.py`."""

import statistics
import time
from collections.abc import Callable
from itertools import product

import gymnasium
import numpy as np
import torch

from sise_lightning.envs.registry import make_env

REPEATS = 5
CALLS = 200
BUILT_IN = ("tiger", "grid-4x4", "cartpole-no-velocity", "light-dark")
GYMNASIUM = ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "popgym:popgym-RepeatPreviousEasy-v0")


def measure_speeds(run_steps: Callable[[], None], num_envs: int) -> list[float]:
    run_steps()
    seconds = []
    for _ in range(REPEATS):
        start_time = time.process_time()
        run_steps()
        seconds.append(time.process_time() - start_time)
    return [CALLS * num_envs / duration for duration in seconds]


def measure_batched_env(name: str, num_envs: int) -> list[float]:
    env = make_env(name, num_envs, np.random.SeedSequence(0))
    actions = env.action_spec.rand((CALLS,)).unbind()
    env.restart()

    def run_steps() -> None:
        for action in actions:
            step = env.advance(action)
            done = step.terminated | step.truncated
            if done.any():
                env.restart(done)

    return measure_speeds(run_steps, num_envs)


def measure_sync_vector_env(env_id: str, num_envs: int) -> list[float]:
    env = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make(env_id, disable_env_checker=True)] * num_envs
    )
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(CALLS)]
    env.reset(seed=0)

    def run_steps() -> None:
        for action in actions:
            env.step(action)

    return measure_speeds(run_steps, num_envs)


def format_speeds(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"Steps per second: median (range) of {REPEATS} runs")
    for name in BUILT_IN:
        print(
            f"{name}: batch 8 {format_speeds(measure_batched_env(name, 8))}; "
            f"batch 256 {format_speeds(measure_batched_env(name, 256))}"
        )
    for env_id, num_envs in product(GYMNASIUM, (2, 8, 64)):
        adapter, vector = (
            measure_batched_env(f"gym:{env_id}", num_envs),
            measure_sync_vector_env(env_id, num_envs),
        )
        ratio = statistics.median(adapter) / statistics.median(vector)
        print(
            f"{env_id}, batch {num_envs}: {format_speeds(adapter)}; "
            f"SyncVectorEnv {format_speeds(vector)}; ratio {ratio:.2f}"
        )


if __name__ == "__main__":
    main()
