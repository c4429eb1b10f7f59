"""Scores against steps and against training time, for the tasks with a target."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from benchmarks.control.methods import PEERS
from sise_lightning.analysis.style import COLORS, create_figure, mark_optimum

AXIS_LABELS = {"steps": "simulator steps", "seconds": "CPU seconds of training"}
METHOD_COLOURS = dict(zip(("default", *PEERS), COLORS, strict=False))


def _plot_method(axes: Axes, method: str, runs: pd.DataFrame, x_column: str) -> None:
    colour = METHOD_COLOURS.get(method, "grey")
    if method in PEERS:
        for curve in map(np.array, runs["curve"]):
            x_values = curve[:, list(AXIS_LABELS).index(x_column)]
            axes.plot(x_values, curve[:, 2], color=colour, lw=0.8, alpha=0.7, label=f"{method}: each seed")
        return
    by_budget = runs.groupby("budget")
    x_values, scores = by_budget[x_column].median(), by_budget["score"]
    label = f"{method}: a run for each budget, median and range"
    axes.plot(x_values, scores.median(), "o-", color=colour, label=label, zorder=3)
    axes.fill_between(x_values, scores.min(), scores.max(), color=colour, alpha=0.15, lw=0)


def plot_curves(records: pd.DataFrame) -> Figure:
    tasks = list(records.groupby("task", sort=False))
    with create_figure(2 * len(tasks), columns=len(tasks), size=(max(3.6, 8 / len(tasks)), 2.9)) as (
        figure,
        panels,
    ):
        for axes, (x_column, (task, task_runs)) in zip(panels, product(AXIS_LABELS, tasks), strict=True):
            for method, runs in task_runs.groupby("method", sort=False):
                _plot_method(axes, str(method), runs, x_column)
            target = task_runs["target"].iloc[0]
            mark_optimum(axes, target, target, "target")
            # An untrained policy on Tiger loses hundreds, which would compress the rest of the axis.
            low, high = axes.get_ylim()
            axes.set(xscale="log", xlabel=AXIS_LABELS[x_column], ylabel="return", title=task)
            axes.set_ylim(max(low, -3 * abs(target)), min(high, 1.4 * abs(target)))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if x_column == "steps" else "{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        lines = {str(line.get_label()): line for axes in panels for line in axes.lines}
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(4, len(tasks) + 1))
    return figure
