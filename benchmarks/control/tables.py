"""A Markdown table for each suite, from whichever runs have finished."""

from collections.abc import Sequence
from math import inf, isfinite
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import format_table
from benchmarks.control.methods import ABLATIONS, BASELINES, LEARNERS, METHODS, PEERS, is_applicable
from benchmarks.control.problems import Problem
from benchmarks.control.records import load_records
from benchmarks.control.suites import ABLATION_REFERENCE_SUITES, SUITES

NO_RESULTS = "Not measured yet."


def format_range(values: Any, number_format: str) -> str:
    """The median, then the range. Infinity stands for a target that was never met."""
    low, middle, high = (
        format(value, number_format) if isfinite(value) else "never"
        for value in (np.min(values), np.median(values), np.max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def _format_scores(runs: pd.DataFrame) -> str:
    magnitude = runs["score"].abs().max()
    return format_range(runs["score"], ".2f" if magnitude < 10 else ".1f" if magnitude < 1000 else ",.0f")


def _format_cell(runs: pd.DataFrame) -> str:
    if runs.empty:
        return "not run"
    seconds = "" if runs["method"].iloc[0] in BASELINES else f", {runs['seconds'].median():.1f} s"
    return f"{_format_scores(runs)}, n={len(runs)}{seconds}"


def _group_by(records: pd.DataFrame, *keys: str) -> list[tuple[Any, pd.DataFrame]]:
    return list(records.groupby(list(keys), sort=False))


def format_by_task(records: pd.DataFrame) -> str:
    """A row for each task, and a column for each method and budget."""
    columns = _group_by(records, "budget", "method")
    columns.sort(key=lambda column: (column[0][0], METHODS.index(column[0][1])))
    tasks = records["task"].unique()
    rows = [[task, *(_format_cell(runs[runs["task"] == task]) for _, runs in columns)] for task in tasks]
    if records["best"].notna().all() and len(tasks) > 1:
        medians = [runs.groupby("task")["score"].median() for _, runs in columns]
        rows.append(["**Mean of medians**", *(f"{each.mean():.3f}, {len(each)} tasks" for each in medians)])
        rows.append(["**Worst seed**", *(f"{runs['score'].min():.2f}" for _, runs in columns)])
    return format_table(["Task", *(f"{method}, {budget:,} steps" for (budget, method), _ in columns)], rows)


def format_by_budget(records: pd.DataFrame) -> str:
    """A row for each task and budget, and a column for each method."""
    methods = [method for method in METHODS if method in set(records["method"])]
    suite = SUITES[records["suite"].iloc[0]]
    inapplicable_cells = {
        (problem.name, method)
        for problem in (*suite.problems, *(Problem(name, name) for name in suite.file_names))
        for method in methods
        if not is_applicable(method, problem)
    }
    rows = []
    for (task,), task_runs in _group_by(records, "task"):
        for budget, runs in task_runs.groupby("budget"):
            cells = [
                "n/a"
                if (task, method) in inapplicable_cells
                else _format_cell(runs[runs["method"] == method])
                for method in methods
            ]
            rows.append([task, f"{budget:,}", *cells])
    return format_table(["Task", "Steps", *methods], rows)


def format_ablation(records: pd.DataFrame) -> str:
    """A row for each variant, task and budget that has results, beside the default method's."""
    defaults = records[records["method"] == "default"]
    rows = []
    for method in ABLATIONS:
        for (task, budget), runs in _group_by(records[records["method"] == method], "task", "budget"):
            default_runs = defaults[(defaults["task"] == task) & (defaults["budget"] == budget)]
            rows.append([method, task, f"{budget:,}", _format_cell(runs), _format_cell(default_runs)])
    return format_table(["Variant", "Task", "Steps", "Its score", "The default's"], rows)


def select_runs_at_target(runs: pd.DataFrame) -> pd.DataFrame:
    """One method's runs on one task, with the steps and seconds that the target took, or infinity.

    The learner's are those of the smallest budget whose median meets it. A peer's runs each stopped at it.
    """
    if runs["method"].iloc[0] in LEARNERS:
        groups = [group.assign(steps=budget) for budget, group in runs.groupby("budget")]
        passing = [group for group in groups if group["score"].median() >= group["target"].iloc[0]]
        return passing[0] if passing else groups[-1].assign(steps=inf, seconds=inf)
    is_missed = runs["score"] < runs["target"]
    return runs.assign(
        steps=np.where(is_missed, inf, runs["steps"]), seconds=np.where(is_missed, inf, runs["seconds"])
    )


def _format_mean_ratio(ratios: Sequence[float]) -> str:
    """The geometric mean, which is defined only if both methods met every target."""
    is_defined = all(0 < ratio < inf for ratio in ratios)
    return f"{geometric_mean(ratios):.2f}" if is_defined else "a target was missed"


def format_targets(records: pd.DataFrame) -> str:
    rows, costs = [], {}
    for (task, method), all_runs in _group_by(records, "task", "method"):
        runs = select_runs_at_target(all_runs)
        total_seconds = runs["seconds"] + runs["import_seconds"]
        costs[task, method] = [
            float(cost.median()) for cost in (runs["steps"], runs["seconds"], total_seconds)
        ]
        steps = format_range(runs["steps"], ",.0f").replace("never", f"over {runs['budget'].max():,}")
        name = f"{task}, {runs['target'].iloc[0]:g}"
        times = [format_range(runs["seconds"], ".2f"), format_range(total_seconds, ".1f")]
        rows.append([name, method, str(len(runs)), _format_scores(runs), steps, *times])
    header = ["Task, target", "Method", "Seeds", "Score", "Steps", "Training, s", "With imports, s"]
    text = format_table(header, rows)

    rows = []
    for peer in PEERS:
        ratios = {
            task: [cost / default for cost, default in zip(peer_costs, costs[task, "default"], strict=True)]
            for (task, method), peer_costs in costs.items()
            if method == peer and (task, "default") in costs
        }
        rows += [[peer, task, *(_format_mean_ratio([ratio]) for ratio in ratios[task])] for task in ratios]
        if len(ratios) > 1:
            means = map(_format_mean_ratio, zip(*ratios.values(), strict=True))
            rows.append([peer, f"**Geometric mean of {len(ratios)}**", *means])
    if not rows:
        return text
    header = ["Peer", "Task", "Steps", "Training time", "With imports"]
    return f"{text}\n\nThe peer's median over ours; below 1 the peer wins.\n\n{format_table(header, rows)}"


def format_scaling(records: pd.DataFrame) -> str:
    rows = []
    for (task, method), task_runs in _group_by(records, "task", "method"):
        base_seconds = task_runs.groupby("budget")["seconds"].median().iloc[0]
        for budget, runs in task_runs.groupby("budget"):
            times = [format_range(runs["seconds"], ".1f"), f"{runs['seconds'].median() / base_seconds:.1f}"]
            rows.append([task, method, f"{budget:,}", str(len(runs)), _format_scores(runs), *times])
    return format_table(["Task", "Method", "Steps", "Seeds", "Score", "Training, s", "Time ratio"], rows)


def format_generated(records: pd.DataFrame) -> str:
    """Also lists where the planner's bounds differ, since a score above 1 is possible there."""
    bounds = records.groupby("task", sort=False)[["best", "bound"]].first()
    loose_bounds = bounds.query("bound - best > 0.02 * abs(best)")
    listing = "; ".join(
        f"{task}, {best:.3g} to {bound:.3g}" for task, best, bound in loose_bounds.itertuples()
    )
    note = f"\n\nThe planner's bounds are over 2% apart on: {listing}." if listing else ""
    return format_by_task(records) + note


_FORMATTERS = {
    "targets": format_targets,
    "scaling": format_scaling,
    "unseen": format_generated,
    "ablation": format_ablation,
    **dict.fromkeys(("quick", "practical", "held-out", "light-dark"), format_by_budget),
}


def format_suite(suite: str, output_directory: Path, first_seed: int = 0) -> str:
    records = load_records(output_directory, suite, first_seed)
    if records.empty:
        return NO_RESULTS
    if suite == "ablation":
        references = (load_records(output_directory, name, first_seed) for name in ABLATION_REFERENCE_SUITES)
        records = pd.concat([records, *references])
    return _FORMATTERS.get(suite, format_by_task)(records)
