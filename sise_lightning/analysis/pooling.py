"""Decides which runs of a comparison are comparable, so that their scores may be pooled."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sise_lightning.analysis.comparison_plan import Entry
from sise_lightning.analysis.tables import SCORES
from sise_lightning.config.loading import find_differences
from sise_lightning.config.yaml_format import dump_yaml
from sise_lightning.runs.run import Run
from sise_lightning.utils.errors import InputError

type RunKey = tuple[str, str, int]  # task label, config label, seed

_PLANNED_SETTINGS = ("env", "steps", "discount")
_FREE_SETTINGS = ("seed", "episodes", "workers", "trainer")


class Pool(NamedTuple):
    runs: dict[RunKey, Run]
    exclusions: dict[RunKey, str]  # why a run that exists can neither be pooled nor be resumed


def open_run(directory: Path) -> Run | None:
    """None unless `directory` holds a run with a readable config."""
    with suppress(InputError):
        run = Run(directory)
        return run if run.config else None
    return None


def is_scored(run: Run) -> bool:
    """Whether `run` has finished, and its summary holds the numbers that the tables read."""
    try:
        summary = run.summary
        optimal = summary["optimal"] or {"lower": 0, "upper": 0}
        numbers = [summary[key] for key in (*SCORES, "steps", "seconds")] + [
            optimal["lower"],
            optimal["upper"],
        ]
        return run.is_finished and summary["score"] in SCORES and all(map(math.isfinite, numbers))
    except KeyError, TypeError, OverflowError:
        return False


def get_source_key(run: Run) -> str:
    """Equal for runs that made their env from the same name and arguments."""
    return dump_yaml([run.config.env, run.config.env_args, run.config.discount])


def _compare_with_plan(run: Run, entry: Entry, seed: int) -> str | None:
    planned = {name: entry.settings.get(name) for name in _PLANNED_SETTINGS} | {"seed": seed}
    for name, expected in planned.items():
        if expected is not None and getattr(run.config, name) != expected:
            return f"its {name} is {getattr(run.config, name)!r}, but the comparison planned {expected!r}"
    if run.learner == "both":
        return "it was trained partly by the replaced default learner"
    if run.learner == "legacy" and not is_scored(run):
        return "it was started by the replaced default learner, which cannot finish it"
    return None


def _compare_with_seed(run: Run, reference: Run) -> str | None:
    if run.legacy_sections != reference.legacy_sections:
        return f"its learner differs from that of seed {reference.config.seed}"
    for name, _, _ in find_differences(reference.config, run.config):
        if (section := name.partition(".")[0]) not in _FREE_SETTINGS:
            name = section if section == "env_args" else name
            return f"its {name} differs from that of seed {reference.config.seed}"
    # Bounds on one optimum overlap. This also tells problems apart in runs without a fingerprint.
    if all(optima := [run.summary["optimal"], reference.summary["optimal"]]):
        lower, upper = max(bounds["lower"] for bounds in optima), min(bounds["upper"] for bounds in optima)
        if lower - upper > 1e-9 * max(1, abs(upper)):
            return (
                f"its optimum differs from that of seed {reference.config.seed}, so the problem has changed"
            )
    return None


def pool_runs(planned: Iterable[tuple[Entry, int, Path]]) -> Pool:
    """The first scored run of an entry sets its settings, and the first of a task its problem."""
    pool = Pool({}, {})
    references: dict[tuple[str, str], Run] = {}
    fingerprints: dict[tuple[str, str], str] = {}
    for entry, seed, directory in planned:
        if (run := open_run(directory)) is None:
            continue
        difference = _compare_with_plan(run, entry, seed)
        if difference is None:
            if not is_scored(run):
                continue
            if run.fingerprint and run.fingerprint != fingerprints.setdefault(
                (entry.env, get_source_key(run)), run.fingerprint
            ):
                difference = "it was trained on another version of the problem"
            else:
                difference = _compare_with_seed(run, references.setdefault((entry.env, entry.config), run))
        if difference is None:
            pool.runs[entry.env, entry.config, seed] = run
        else:
            pool.exclusions[entry.env, entry.config, seed] = (
                f"Not pooled: {difference}. To train this seed again, move its directory elsewhere."
            )
    return pool
