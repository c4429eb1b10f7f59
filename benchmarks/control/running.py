"""Runs the jobs whose results the output directory does not hold yet."""

import json
import resource
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.control.methods import LEARNERS, PEERS
from benchmarks.control.problems import Problem
from benchmarks.control.records import Job, read_record
from sise_lightning.runs.storage import write_atomically
from sise_lightning.tabular import FinitePOMDP, solve
from sise_lightning.utils.errors import describe_error

PLANNING_SECONDS = 5.0


@cache
def _measure_import_seconds(statement: str) -> float:
    """CPU time of a new interpreter that only runs `statement`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", statement], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_job(output_directory: Path, job: Job) -> bool:
    """Whether the job succeeded. A failure is printed, so that it does not stop the other jobs."""
    name = f"{job.suite}, {job.problem.name}, {job.method}, {job.budget:,} steps, seed {job.seed}"
    module_name = "learner" if job.method in LEARNERS else "peers" if job.method in PEERS else "baselines"
    try:
        module = import_module(f"benchmarks.control.{module_name}")
        record = module.run_job(job)
        if job.is_timed:
            record["import_seconds"] = _measure_import_seconds(module.IMPORT_STATEMENT)
        job.save_record(output_directory, record)
    except Exception as error:
        print(f"{name} failed: {describe_error(error)}", file=sys.stderr, flush=True)
        return False
    print(
        f"{name}: {record['score']:.3f} after {record['steps']:,} steps and {record['seconds']:.1f} s",
        file=sys.stderr,
        flush=True,
    )
    return True


def add_optimum(problem: Problem, output_directory: Path) -> Problem:
    """A generated model is solved once, so that all its runs are scored against one value."""
    if not isinstance(problem.env, FinitePOMDP):
        return problem
    path = output_directory / "optima" / f"{problem.name}.json"
    if not path.is_file():
        bounds = solve(problem.env, seconds=PLANNING_SECONDS)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps({"best": bounds.lower, "bound": bounds.upper}))
    return replace(problem, **read_record(path))


@dataclass
class Runner:
    """Without an `executor`, jobs run in this process."""

    output_directory: Path
    executor: Executor | None = None
    repeat_finished: bool = False
    failed_jobs: list[Job] = field(default_factory=list)

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        if self.repeat_finished:
            for job in jobs:
                job.get_path(self.output_directory).unlink(missing_ok=True)
        pending_jobs = [job for job in jobs if not job.get_path(self.output_directory).is_file()]
        map_jobs = self.executor.map if self.executor else map
        results = map_jobs(partial(run_job, self.output_directory), pending_jobs)
        self.failed_jobs += [
            job for job, succeeded in zip(pending_jobs, results, strict=True) if not succeeded
        ]

    def run_until_target(self, jobs: Sequence[Job]) -> None:
        """Runs budgets in ascending order, until a method's median score on a task meets the target."""
        while jobs:
            budget = min(job.budget for job in jobs)
            current_jobs = [job for job in jobs if job.budget == budget]
            self.run_jobs(current_jobs)
            paths: dict[tuple[str, str], list[Path]] = {}
            for job in current_jobs:
                paths.setdefault((job.method, job.problem.name), []).append(
                    job.get_path(self.output_directory)
                )
            finished = {key for key, seed_paths in paths.items() if _is_last_budget(seed_paths)}
            jobs = [
                job for job in jobs if job.budget > budget and (job.method, job.problem.name) not in finished
            ]


def _is_last_budget(paths: Sequence[Path]) -> bool:
    """Whether a seed failed, or the median score meets the target."""
    if not all(path.is_file() for path in paths):
        return True
    records = [read_record(path) for path in paths]
    return median(record["score"] for record in records) >= records[0]["target"]
