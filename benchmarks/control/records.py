"""A benchmark run, and the JSON file that holds its result."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.control.methods import METHODS
from benchmarks.control.problems import Problem
from sise_lightning.runs.storage import write_atomically
from sise_lightning.utils.errors import InputError

type Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    suite: str
    problem: Problem
    method: str
    budget: int
    seed: int

    @property
    def is_timed(self) -> bool:
        """Whether every method trains on the same Gymnasium env, and a peer stops at the target."""
        return self.suite == "targets"

    def get_path(self, output_directory: Path) -> Path:
        name = f"{self.budget}-seed-{self.seed}.json"
        return output_directory / self.suite / self.method / self.problem.name / name

    def save_record(self, output_directory: Path, measurements: Record) -> None:
        problem, path = self.problem, self.get_path(output_directory)
        record = {
            "suite": self.suite,
            "task": problem.name,
            "method": self.method,
            "budget": self.budget,
            "seed": self.seed,
            "target": problem.target,
            "best": problem.best,
            "bound": problem.bound,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(record | measurements))


def read_record(path: Path) -> Record:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"'{path}' is not valid JSON. Delete it to repeat that run.") from error


def load_records(output_directory: Path, suite: str, first_seed: int = 0) -> pd.DataFrame:
    """A row for each finished run from `first_seed` on, sorted by task, method, budget and seed."""
    paths = (path for method in METHODS for path in (output_directory / suite / method).glob("*/*.json"))
    records = [record for record in map(read_record, paths) if record["seed"] >= first_seed]
    records.sort(
        key=lambda run: (run["task"].lower(), METHODS.index(run["method"]), run["budget"], run["seed"])
    )
    return pd.DataFrame(records)
