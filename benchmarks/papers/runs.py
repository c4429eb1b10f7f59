"""Trains and opens the runs of an experiment, in `output_directory/TASK/METHOD/seed-N`."""

import re
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import Callback

from benchmarks.papers.figures import Experiment, Method, Settings
from sise_lightning.api.fit import fit
from sise_lightning.runs.run import MANIFEST, Run

FIRST_SEED = 100  # the presets were tuned on lower seeds

type Results = dict[tuple[Method, str], list[Run]]


def get_method_directory(output_directory: Path, method: Method, task: str) -> Path:
    return output_directory / task / re.sub(r"[^\w.]+", "-", method.label)


def train_run(method_directory: Path, settings: Settings, seed: int, callbacks: Sequence[Callback]) -> None:
    """Resumes an existing run, which refuses changed settings."""
    run_directory = method_directory / f"seed-{seed}"
    is_started = (run_directory / MANIFEST).exists()
    options: Settings = {"out": run_directory, "resume": is_started, "progress": False, "report": False}
    fit(seed=seed, callbacks=callbacks, **options, **settings)


def load_results(experiment: Experiment, output_directory: Path) -> Results:
    """The evaluated runs of each method and task that has any."""
    results: Results = {}
    for method in experiment.methods:
        for task in experiment.tasks:
            for manifest in sorted(
                get_method_directory(output_directory, method, task).glob(f"*/{MANIFEST}")
            ):
                if experiment.score in (run := Run(manifest.parent)).summary:
                    results.setdefault((method, task), []).append(run)
    return results
