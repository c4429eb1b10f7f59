"""CPU microseconds for one `act` of a loaded agent: `python benchmarks/acting.py`."""

import statistics
import tempfile
import time

import sise_lightning

CALLS, REPEATS = 2000, 7
CASES = (
    ("tiger", None),
    ("cartpole-no-velocity", None),
    ("light-dark", None),
    ("tiger", "ais-paper"),
    ("tiger", "sise-paper"),
)

if __name__ == "__main__":
    for env, preset in CASES:
        with tempfile.TemporaryDirectory() as run_directory:
            sise_lightning.fit(env, config=preset, steps=1000, episodes=0, out=run_directory, progress=False)
            agent = sise_lightning.load(run_directory)
        observation, state, microseconds = agent.observation_space.sample(), agent.initial_state(), []
        for _ in range(REPEATS):
            start_time = time.process_time()
            for _ in range(CALLS):
                _, state = agent.act(observation, state, reward=0.0)
            microseconds.append((time.process_time() - start_time) / CALLS * 1e6)
        print(
            f"{env}, {preset or 'default'}: {statistics.median(microseconds):.0f} µs "
            f"({min(microseconds):.0f} to {max(microseconds):.0f})"
        )
