"""Trains the runs of a comparison in worker processes, locally or on Ray."""

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed, parallel_config

from sise_lightning.analysis.pooling import is_scored, open_run
from sise_lightning.config.loading import make_config
from sise_lightning.envs.gym_registry import export_specs, import_specs
from sise_lightning.runs.run import MANIFEST
from sise_lightning.utils.errors import InputError, describe_error
from sise_lightning.utils.imports import freeze_imported_objects

BACKENDS = ("local", "ray")


class CallerState(NamedTuple):
    """What the calling script defined. A worker does not run that script."""

    process_id: int
    gym_specs: dict[str, bytes]
    main_attributes: dict[str, Any]

    @classmethod
    def capture(cls, env_names: Iterable[str]) -> CallerState:
        targets = (name.partition(":") for name in env_names)
        names = {attribute.partition(".")[0] for module, _, attribute in targets if module == "__main__"}
        return cls(os.getpid(), export_specs(), {name: vars(sys.modules["__main__"])[name] for name in names})

    def restore(self) -> None:
        if os.getpid() != self.process_id:
            import_specs(self.gym_specs)
            vars(sys.modules["__main__"]).update(self.main_attributes)


class Job(NamedTuple):
    settings: dict[str, Any]
    run_directory: Path
    plan_path: Path
    caller_state: CallerState


def configure_backend(name: str, job_count: int) -> AbstractContextManager[Any]:
    if name == "local":
        return parallel_config("loky", n_jobs=job_count, inner_max_num_threads=1)
    try:
        import ray
        from ray.util.joblib import register_ray
    except ImportError as error:
        raise InputError("The backend 'ray' needs Ray, which this package's extra [ray] installs.") from error
    if not ray.is_initialized():
        try:
            ray.init(address=os.environ.get("RAY_ADDRESS", "auto"))  # joins a cluster, and never starts one
        except ConnectionError as error:
            raise InputError(
                "Found no Ray cluster. Start one with `ray start`, or set RAY_ADDRESS."
            ) from error
    register_ray()
    return parallel_config("ray", n_jobs=job_count)


def _is_complete(job: Job) -> bool:
    run = open_run(job.run_directory)
    return run is not None and is_scored(run)


def _run_job(job: Job) -> tuple[Path, str | None]:
    """Runs in a worker. Returns the run directory, and the error if the run failed."""
    with nullcontext() if os.getpid() == job.caller_state.process_id else freeze_imported_objects():
        from sise_lightning.api.fit import fit

    directory = job.run_directory
    if not job.plan_path.exists():
        return directory, f"A worker cannot see '{job.plan_path.parent}'. Put it on shared storage."
    try:
        job.caller_state.restore()
        # The settings are this command's, so a stored config can only be refused, never acted on.
        config, resume = make_config(None, job.settings), (directory / MANIFEST).exists()
        fit(config.env, config=config, out=directory, resume=resume, progress=False, report=False)
    except Exception as error:
        return directory, describe_error(error)
    return directory, None if _is_complete(job) else "It has no score. Resume it with --episodes above 0."


def run_jobs(jobs: list[Job], is_streaming: bool) -> Iterator[tuple[Path, str | None]]:
    """Each job's directory and error. If a worker dies, the jobs that had started are resumed one by one."""
    pending = {job.run_directory: job for job in jobs}
    try:
        pool = Parallel(batch_size=1, return_as="generator_unordered" if is_streaming else "list")
        for directory, error in pool(delayed(_run_job)(job) for job in jobs):
            del pending[directory]
            yield directory, error
    except BrokenExecutor:
        yield from ((directory, None) for directory, job in pending.items() if _is_complete(job))
        jobs = [job for job in pending.values() if not _is_complete(job)]
        if len(jobs) == 1:
            yield jobs[0].run_directory, "Its process died: it crashed, or ran out of memory."
            return
        jobs.sort(key=lambda job: not job.run_directory.exists())
        started_count = max(1, sum(job.run_directory.exists() for job in jobs))
        for batch in (*([job] for job in jobs[:started_count]), jobs[started_count:]):
            yield from run_jobs(batch, is_streaming)
