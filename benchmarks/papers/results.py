"""The table and the learning curves of a paper's figure."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import format_table
from benchmarks.papers.figures import Experiment
from benchmarks.papers.runs import Results
from sise_lightning.analysis.statistics import compute_center_and_band
from sise_lightning.analysis.style import (
    COLORS,
    SCORE_NAMES,
    create_figure,
    label_x_axis,
    limit_y_axis,
    mark_optimum,
)
from sise_lightning.analysis.tables import learning_curve
from sise_lightning.envs.registry import load_finite_model
from sise_lightning.runs.run import Run
from sise_lightning.tabular import solve
from sise_lightning.utils.errors import InputError


def compute_optima(experiment: Experiment) -> dict[str, float]:
    """The planner's value of each finite task. Discounted rewards after step 300 are negligible."""
    values = {}
    for task, settings in experiment.tasks.items():
        try:
            model = load_finite_model(settings["env"])
        except InputError:
            continue
        is_undiscounted = experiment.score == "return"
        values[task] = (
            solve(model, horizon=model.step_limit, discount=1.0) if is_undiscounted else solve(model)
        ).lower
    return values


def _summarize_curves(experiment: Experiment, runs: list[Run]) -> pd.DataFrame:
    curves = [learning_curve(run, experiment.score).set_index("steps")["score"] for run in runs]
    scores = pd.concat(curves, axis=1).sort_index().interpolate("index", limit_area="inside").dropna()
    bands = [compute_center_and_band(row, experiment.summary) for row in scores.to_numpy()]
    return pd.DataFrame(bands, scores.index, ["center", "low", "high"])


def _plot_panel(
    axes: Axes, curves: dict[str, pd.DataFrame], colors: dict[str, str], optimum: float | None
) -> None:
    for name, curve in curves.items():
        axes.plot(curve["center"], color=colors[name], marker=".", label=name)
        axes.fill_between(curve.index, curve["low"], curve["high"], color=colors[name], alpha=0.15, lw=0)
    required_values = [curve["center"].iloc[-1] for curve in curves.values()]
    if optimum is not None:
        mark_optimum(axes, optimum, optimum, "planner")
        required_values.append(optimum)
    values = [value for curve in curves.values() for value in curve.to_numpy().ravel()]
    limit_y_axis(axes, np.array(values), np.array(required_values))
    label_x_axis(axes)


def plot_curves(experiment: Experiment, results: Results, optima: dict[str, float]) -> Figure:
    """A row of panels for each variant, and a column for each task."""
    colors = dict(zip(dict.fromkeys(method.name for method in experiment.methods), COLORS, strict=False))
    panel_keys = [(variant, task) for variant in experiment.plotted_variants for task in experiment.tasks]
    with create_figure(len(panel_keys), size=(3.6, 3.0)) as (figure, panels):
        for axes, (variant, task) in zip(panels, panel_keys, strict=True):
            curves = {
                method.name: _summarize_curves(experiment, runs)
                for (method, run_task), runs in results.items()
                if (method.variant, run_task) == (variant, task)
            }
            _plot_panel(axes, curves, colors, optima.get(task))
            axes.set(title=f"{task}, {variant} settings", ylabel=SCORE_NAMES[experiment.score])
        lines = {str(line.get_label()): line for axes in panels for line in axes.lines}
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=max(1, len(lines)))
    return figure


def _format_cell(experiment: Experiment, runs: list[Run]) -> str:
    if not runs:
        return "not run"
    scores = np.array([run.summary[experiment.score] for run in runs])
    center, low, high = compute_center_and_band(scores, experiment.summary)
    number_format = ".1f" if abs(center) >= 10 else ".2f"
    if len(runs) == 1:
        return f"{center:{number_format}}"
    if experiment.summary == "mean":
        return f"{center:{number_format}} ± {high - center:{number_format}}"
    return f"{center:{number_format}} ({low:{number_format}} to {high:{number_format}})"


def _format_distinct(values: list[int]) -> str:
    return " or ".join(f"{value:,}" for value in sorted(set(values)))


def format_results(experiment: Experiment, results: Results, optima: dict[str, float]) -> str:
    rows = []
    for method in experiment.methods:
        task_runs = [results.get((method, task), []) for task in experiment.tasks]
        if any(task_runs):
            budgets = _format_distinct([run.config.steps for runs in task_runs for run in runs])
            seed_counts = _format_distinct([len(runs) for runs in task_runs if runs])
            cells = [_format_cell(experiment, runs) for runs in task_runs]
            rows.append([method.label, budgets, seed_counts, *cells])
    optimum_cells = [f"{optima[task]:.2f}" if task in optima else "" for task in experiment.tasks]
    rows.append(["planner", "", "", *optimum_cells])
    return format_table(["Method", "Steps", "Seeds", *experiment.tasks], rows)
