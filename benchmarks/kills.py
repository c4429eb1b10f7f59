"""Kills runs at random moments and resumes them: `python benchmarks/kills.py [KILLS]`. Needs fork.

A run is killed again and again until it ends. It must then equal an uninterrupted one.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from sise_lightning import Run, fit
from sise_lightning.runs.storage import load_tensors

# Many short rounds, each with a checkpoint, so that kills often interrupt a write.
SETTINGS = {"steps": 2000, "episodes": 0, "schedule.batch": 100, "trainer.checkpoint_seconds": 0}


def train_or_resume(run_directory: Path) -> Run:
    return fit(
        "tiger",
        config="ais-paper",
        out=run_directory,
        resume=run_directory.exists(),
        progress=False,
        **SETTINGS,
    )


def get_untimed_metrics(run: Run) -> list[dict[str, float]]:
    return [row.dropna().to_dict() for _, row in run.metrics.filter(regex="^(?!.*seconds)").iterrows()]


def train_and_kill(run_directory: Path, seconds: float) -> bool:
    process = multiprocessing.get_context("fork").Process(target=train_or_resume, args=(run_directory,))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), "the run did not resume"
    return process.exitcode == -9


def check_killed_run(run_directory: Path, reference_run: Run) -> str:
    """Checks the rows up to the checkpoint, and returns when the kill occurred."""
    if not (run_directory / "checkpoint.pt").exists():
        return "before the first checkpoint"
    rows = len(load_tensors(run_directory / "checkpoint.pt")["metrics"])
    assert get_untimed_metrics(Run(run_directory))[:rows] == get_untimed_metrics(reference_run)[:rows]
    return "in a write" if any(run_directory.glob(".*.partial")) else "between writes"


def main(kill_count: int) -> None:
    rng, kill_counts, run_count = random.Random(0), Counter[str](), 0
    with tempfile.TemporaryDirectory() as name:
        train_or_resume(Path(name, "imports"))
        start_time = time.monotonic()
        reference_run = train_or_resume(Path(name, "reference"))
        duration = time.monotonic() - start_time
        while kill_counts.total() < kill_count:
            run_count += 1
            run_directory = Path(name, str(run_count))
            while kill_counts.total() < kill_count and train_and_kill(
                run_directory, rng.uniform(0, 0.7 * duration)
            ):
                kill_counts[check_killed_run(run_directory, reference_run)] += 1
            run = train_or_resume(run_directory)
            assert get_untimed_metrics(run) == get_untimed_metrics(reference_run)
            torch.testing.assert_close(
                run.agent.state_dict(), reference_run.agent.state_dict(), rtol=0, atol=0
            )
    print(f"{kill_count} kills in {run_count} runs, all equal to the uninterrupted run: {dict(kill_counts)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
