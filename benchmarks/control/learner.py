"""Trains a variant of the learner, and scores the agent that it saved."""

import time
from contextlib import closing
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.control.gym_envs import create_gym_factory
from benchmarks.control.methods import LEARNERS
from benchmarks.control.records import Job, Record
from benchmarks.control.scoring import Evaluator
from sise_lightning.api.fit import fit
from sise_lightning.runs.run import load

IMPORT_STATEMENT = "import sise_lightning.api.fit"
_QUIET_SETTINGS: dict[str, Any] = {"episodes": 0, "progress": False, "report": False}


@cache
def _warm_up() -> None:
    """Triggers the libraries' lazy imports, which are not training time."""
    with TemporaryDirectory() as run_directory:
        fit("tiger", steps=1000, out=run_directory, control={"effort": 0.1}, **_QUIET_SETTINGS)


def run_job(job: Job) -> Record:
    _warm_up()
    env = create_gym_factory(job.problem.env) if job.is_timed else job.problem.env
    settings = _QUIET_SETTINGS | LEARNERS[job.method]
    with TemporaryDirectory() as run_directory:
        start_time = time.process_time()
        run = fit(env, steps=job.budget, seed=job.seed, out=run_directory, **settings)
        seconds = time.process_time() - start_time
        step_count, agent = run.summary["steps"], load(run_directory)
    with closing(Evaluator(job.problem, job.seed)) as evaluator:
        return {"score": evaluator.score_agent(agent), "steps": step_count, "seconds": seconds}
