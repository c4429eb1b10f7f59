"""The tables of a comparison directory."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sise_lightning.analysis.comparison_plan import Entry, get_error_file, has_symlink, read_plan
from sise_lightning.analysis.pooling import RunKey, pool_runs
from sise_lightning.analysis.redaction import redact_error, redact_labels
from sise_lightning.analysis.statistics import Summary, compute_center_and_band, iqm_interval
from sise_lightning.analysis.tables import SCORES, learning_curve
from sise_lightning.config.yaml_format import dump_yaml
from sise_lightning.runs.storage import read_file
from sise_lightning.utils.errors import InputError, create_name_error

AXES = ("steps", "episodes", "seconds")
CURVE_POINTS = 60
MAX_ERROR_SIZE, MAX_ERROR_LENGTH = 1_000_000, 2000
# Where runs of one task differ in one of these, their scores do not measure the same thing.
CONDITIONS = {
    "sees_rewards": "whether the memory reads rewards, which can reveal the hidden state",
    "step_limit": "the length of an episode",
    "discount": "the discount of the score",
    "env_args": "the environment's arguments",
    "budget": "the budget of steps",
}
COLUMNS = ["env", "config", "seed", "score", "scored_by", *SCORES, "optimal_lower", "optimal_upper"]
COLUMNS += ["steps", "seconds", *CONDITIONS, "run"]


class Comparison:
    """Its tables hold the finished runs that are comparable. Each takes a `score`, by default the task's.

    Attributes:
        runs: the pooled runs, by task label, config label and seed.
        exclusions: for each run that differs from the plan or from the other seeds, the difference.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.entries = read_plan(self.path)
        self.runs, self.exclusions = pool_runs(self.list_planned_runs())
        self._unfinished = {
            key: (self._read_error(directory), entry.settings)
            for entry, seed, directory in self.list_planned_runs()
            if (key := (entry.env, entry.config, seed)) not in self.runs and key not in self.exclusions
        }

    def __repr__(self) -> str:
        return f"Comparison({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def list_planned_runs(self) -> Iterator[tuple[Entry, int, Path]]:
        for entry in self.entries:
            for seed in range(entry.seeds):
                yield entry, seed, self.path / entry.get_run_directory(seed)

    def _read_error(self, run_directory: Path) -> str | None:
        path = get_error_file(run_directory)
        with suppress(InputError):
            if not has_symlink(self.path, path):  # a link would copy any local file into the report
                return read_file(path, max_size=MAX_ERROR_SIZE).decode(errors="replace")[:MAX_ERROR_LENGTH]
        return None

    def redact_labels_and_errors(self) -> Self:
        """A copy for the report: its labels hold no absolute paths, and its errors no argument values."""
        envs = redact_labels(entry.env for entry in self.entries)
        configs = redact_labels(entry.config for entry in self.entries)

        def redact_keys[Value](table: dict[RunKey, Value]) -> dict[RunKey, Value]:
            return {(envs[env], configs[config], seed): value for (env, config, seed), value in table.items()}

        redacted = copy.copy(self)
        redacted.runs, redacted.exclusions = redact_keys(self.runs), redact_keys(self.exclusions)
        redacted._unfinished = {
            key: (error and redact_error(error, settings), settings)
            for key, (error, settings) in redact_keys(self._unfinished).items()
        }
        return redacted

    def missing(self) -> pd.DataFrame:
        """The runs that have not finished or are not pooled, each with the reason."""
        reasons = {key: error or "Not finished." for key, (error, _) in self._unfinished.items()}
        rows = [(*key, reason) for key, reason in (reasons | self.exclusions).items()]
        return pd.DataFrame(rows, columns=["env", "config", "seed", "reason"])

    def scores(self, score: str | None = None) -> pd.DataFrame:
        """A row for each run."""
        if score not in (None, *SCORES):
            raise create_name_error("score", str(score), SCORES)
        rows = []
        for (env, config, seed), run in self.runs.items():
            summary, settings = run.summary, run.config
            scored_by = score or summary["score"]
            optimal = (scored_by == summary["score"] and summary["optimal"]) or {}
            # Without a step limit, the discount also sets how many steps of a finite POMDP are summed.
            depends_on_discount = scored_by == "discounted_return" or (
                summary["optimal"] and not settings.step_limit
            )
            rows.append(
                summary
                | {"env": env, "config": config, "seed": seed, "run": str(run.path)}
                | {"score": summary[scored_by], "scored_by": scored_by}
                | {f"optimal_{side}": optimal.get(side, np.nan) for side in ("lower", "upper")}
                | {
                    "sees_rewards": bool(settings.observe_reward),
                    "step_limit": settings.step_limit,
                    "discount": settings.discount if depends_on_discount else 1.0,
                    "env_args": dump_yaml(dict(sorted(settings.env_args.items()))).strip(),
                    "budget": settings.steps,
                }
            )
        return pd.DataFrame(rows, columns=COLUMNS)

    def summary(self, score: str | None = None) -> pd.DataFrame:
        """A row for each task and config: the IQM with its 95% interval, and the two papers' summaries."""
        rows = []
        for (env, config), runs in self.scores(score).groupby(["env", "config"], sort=False):
            values, first = runs["score"].to_numpy(), runs.iloc[0]
            rows.append(
                {"env": env, "config": config, "sees_rewards": bool(first["sees_rewards"]), "runs": len(runs)}
                | dict(zip(("iqm", "iqm_low", "iqm_high"), iqm_interval([values]), strict=True))
                | {"mean": values.mean(), "deviation": runs["score"].std()}
                | dict(zip(("median", "q1", "q3"), compute_center_and_band(values, "median"), strict=True))
                | {"optimal_lower": runs["optimal_lower"].max(), "optimal_upper": runs["optimal_upper"].min()}
                | {"scored_by": first["scored_by"], "seconds": runs["seconds"].median()}
            )
        return pd.DataFrame(rows)

    def overall(self, score: str | None = None) -> pd.DataFrame:
        """A row for each config, over the tasks that all share. On each, the worst run is 0, the best 1."""
        scores = self.scores(score)
        is_shared = scores.groupby("env")["config"].transform("nunique") == scores["config"].nunique()
        scores = scores[is_shared].astype({"score": float})
        worst, best = (scores.groupby("env")["score"].transform(statistic) for statistic in ("min", "max"))
        scores = scores.assign(score=((scores["score"] - worst) / (best - worst)).fillna(1.0))
        rows = []
        for config, runs in scores.groupby("config", sort=False):
            tasks = [task["score"] for _, task in runs.groupby("env")]
            observing_task_count = runs.loc[runs["sees_rewards"], "env"].nunique()
            rows.append(
                {
                    "config": config,
                    "tasks": len(tasks),
                    "tasks_seeing_rewards": observing_task_count,
                    "runs": len(runs),
                }
                | dict(zip(("iqm", "iqm_low", "iqm_high"), iqm_interval(tasks), strict=True))
            )
        return pd.DataFrame(rows)

    def cautions(self, score: str | None = None) -> list[str]:
        """A sentence for each way in which the configs were not trained on the same problem."""
        tasks = defaultdict(list)
        for env, runs in self.scores(score).groupby("env", sort=False):
            for condition, description in CONDITIONS.items():
                groups = runs.groupby(condition, sort=False, dropna=False)["config"].unique()
                if len(groups) > 1:
                    if condition == "env_args":  # the values may be secret
                        groups.index = [f"set {number + 1}" for number in range(len(groups))]
                    variants = "; ".join(f"{value} for {', '.join(names)}" for value, names in groups.items())
                    tasks[f"configs differ in {description}: {variants}."].append(env)
        return [f"On {', '.join(envs)}, {difference}" for difference, envs in tasks.items()]

    def curves(
        self, summary: Summary = "iqm", against: str = "steps", score: str | None = None
    ) -> pd.DataFrame:
        """Learning curves summarised over seeds, as `centre`, `low` and `high`, where every seed has one."""
        if against not in AXES:
            raise create_name_error("axis", against, AXES)
        grouped: dict[tuple[str, str], list[pd.DataFrame]] = {}
        for (env, config, _), run in self.runs.items():
            grouped.setdefault((env, config), []).append(learning_curve(run, score))
        rows = []
        for (env, config), curves in grouped.items():
            positions = np.unique(np.concatenate([curve[against] for curve in curves]))
            start = max(curve[against].iloc[0] for curve in curves)
            end = max(start, min(curve[against].iloc[-1] for curve in curves))
            positions = positions[(positions >= start) & (positions <= end)]
            positions = np.linspace(start, end, CURVE_POINTS) if len(positions) > CURVE_POINTS else positions
            values = np.array([np.interp(positions, curve[against], curve["score"]) for curve in curves])
            rows += [
                (env, config, position, *compute_center_and_band(column, summary))
                for position, column in zip(positions, values.T, strict=True)
            ]
        return pd.DataFrame(rows, columns=["env", "config", against, "centre", "low", "high"])
