"""Measures a run's information state, and stores the results in the run directory as plain data."""

import json
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Any

from sise_lightning.runs.run import AGENT, MEASUREMENTS, Run, as_run
from sise_lightning.runs.storage import hash_file, read_json, write_atomically
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.json_format import dump_json

if TYPE_CHECKING:
    from sise_lightning.envs.batched import BatchedEnv

VERSION = 1
MAX_FILE_SIZE = 10_000_000

type RunLike = str | PathLike[str] | Run


def _compute_cache_key(run: Run) -> str:
    """Changes with the agent, so that the measurements of an earlier one are never shown."""
    return f"{VERSION}:{hash_file(run.path / AGENT)}"


def _read_measurements(run: Run) -> dict[str, Any] | None:
    cache_key = _compute_cache_key(run)
    with suppress(InputError, KeyError, TypeError):
        stored = read_json(run.path / MEASUREMENTS, max_size=MAX_FILE_SIZE)
        if stored["stamp"] == cache_key and all(isinstance(note, str) for note in stored["notes"]):
            return stored
    return None


def _measure_on_env(run: Run, env: BatchedEnv, should_save: bool) -> dict[str, Any]:
    from sise_lightning.evaluation.state_quality import measure_state

    assert run.config.discount is not None
    measurements = {"stamp": _compute_cache_key(run)} | measure_state(
        run.agent, env, run.config.discount, run.config.seed
    )
    text = dump_json(measurements)
    if should_save:
        with suppress(InputError):  # a read-only run is measured each time
            write_atomically(run.path / MEASUREMENTS, text)
    return json.loads(text)


def save_measurements(run: Run, env: BatchedEnv) -> int:
    """Measures `run` on its opened `env`, which stays open. Returns the number of simulator steps."""
    return _measure_on_env(run, env, should_save=True)["simulator_steps"]


def measure(run: RunLike, env: Any = None) -> dict[str, Any]:
    """Every measurement of the run's state, as plain data. They are taken once, on fresh episodes, and saved.

    Pass `env` where `evaluate` would need it. They are then taken anew, and saved only if there are none yet.
    """
    run = as_run(run)
    stored = _read_measurements(run)
    if stored is not None and env is None:
        return stored

    from sise_lightning.evaluation.run_env import has_problem_changed, open_run_env
    from sise_lightning.utils.isolation import isolate_torch_state

    with isolate_torch_state(), open_run_env(run, env) as opened_env:
        should_save = stored is None and not has_problem_changed(run, opened_env.task.model)
        return _measure_on_env(run, opened_env, should_save)
