"""A comparison's plots, as matplotlib figures with a panel for each task."""

from itertools import cycle
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sise_lightning.analysis.comparison import Comparison
from sise_lightning.analysis.statistics import Summary
from sise_lightning.analysis.style import (
    COLORS,
    FOREGROUND,
    SCORE_NAMES,
    create_figure,
    label_x_axis,
    limit_y_axis,
    mark_optimum,
)

ComparisonLike = str | PathLike[str] | Comparison


def _open_comparison(comparison: ComparisonLike) -> Comparison:
    return comparison if isinstance(comparison, Comparison) else Comparison(comparison)


def _assign_colors(scores: pd.DataFrame) -> dict[str, str]:
    return dict(zip(scores["config"].unique(), cycle(COLORS), strict=False))


def _format_label(name: str, sees_rewards: bool) -> str:
    return f"{name} (sees rewards)" if sees_rewards else name


def _list_optima(runs: pd.DataFrame) -> list[tuple[bool, float, float]]:
    """The optimum of each problem that the runs of one task faced."""
    solved_runs = runs.dropna(subset="optimal_lower")
    problems = solved_runs.groupby(["sees_rewards", "step_limit", "discount", "env_args"], dropna=False)
    return [(key[0], group["optimal_lower"].max(), group["optimal_upper"].min()) for key, group in problems]


def _add_shared_legend(figure: Figure, all_axes: list[Axes]) -> None:
    lines = {str(line.get_label()): line for axes in all_axes for line in axes.lines}
    if lines:
        labels = sorted(lines, key=lambda label: label.startswith("optimum"))
        columns = max(2, min(3, len(all_axes)) + 1)
        figure.legend([lines[label] for label in labels], labels, loc="outside lower center", ncols=columns)


def plot_curves(
    comparison: ComparisonLike, summary: Summary = "iqm", against: str = "steps", score: str | None = None
) -> Figure:
    """`summary` is "iqm" (with its 95% interval), "mean" (and deviation) or "median" (and quartiles)."""
    comparison = _open_comparison(comparison)
    scores, curves = comparison.scores(score), comparison.curves(summary, against, score)
    tasks, colors = scores.groupby("env", sort=False), _assign_colors(scores)
    with create_figure(tasks.ngroups, size=(max(3.4, min(7, 10 / max(1, tasks.ngroups))), 3.5)) as (
        figure,
        all_axes,
    ):
        for axes, (env, runs) in zip(all_axes, tasks, strict=True):
            task_curves = curves[curves["env"] == env]
            for config, curve in task_curves.groupby("config", sort=False):
                observes_rewards = runs.loc[runs["config"] == config, "sees_rewards"].any()
                line_style: dict[str, Any] = {
                    "color": colors[config],
                    "linestyle": "-." if observes_rewards else "-",
                }
                marker = "o" if len(curve) < 3 else ""
                axes.plot(
                    curve[against],
                    curve["centre"],
                    marker=marker,
                    label=_format_label(config, observes_rewards),
                    **line_style,
                )
                axes.fill_between(
                    curve[against], curve["low"], curve["high"], color=line_style["color"], alpha=0.15, lw=0
                )
            optima = _list_optima(runs)
            for observes_rewards, lower, upper in optima:
                mark_optimum(
                    axes,
                    lower,
                    upper,
                    _format_label("optimum", observes_rewards),
                    ":" if observes_rewards else "--",
                )
            final_scores = np.r_[
                task_curves.groupby("config")["centre"].last(), [lower for _, lower, _ in optima]
            ]
            limit_y_axis(axes, task_curves[["low", "centre", "high"]].to_numpy().ravel(), final_scores)
            label_x_axis(axes, against)
            axes.set(title=env, ylabel=SCORE_NAMES[runs["scored_by"].iloc[0]])
        _add_shared_legend(figure, all_axes)
    return figure


def plot_scores(comparison: ComparisonLike, score: str | None = None) -> Figure:
    """Every seed's final score, with the interquartile mean and its 95% interval."""
    comparison = _open_comparison(comparison)
    scores, summary = comparison.scores(score), comparison.summary(score)
    tasks, colors = scores.groupby("env", sort=False), _assign_colors(scores)
    with create_figure(tasks.ngroups, columns=2, size=(5, 0.9 + 0.35 * len(colors))) as (figure, all_axes):
        for axes, (env, runs) in zip(all_axes, tasks, strict=True):
            axes.use_sticky_edges = False
            rows = list(summary[summary["env"] == env].itertuples())
            for position, row in enumerate(rows):
                seed_scores, color = runs.loc[runs["config"] == row.config, "score"], colors[row.config]
                axes.barh(position, row.iqm_high - row.iqm_low, 0.5, row.iqm_low, color=color, alpha=0.25)
                axes.vlines(row.iqm, position - 0.3, position + 0.3, color=color, linewidth=2)
                axes.plot(
                    seed_scores,
                    np.full(len(seed_scores), position),
                    "o",
                    color=color,
                    alpha=0.6,
                    markeredgewidth=0,
                )
            for observes_rewards, lower, _ in _list_optima(runs):
                axes.axvline(
                    lower, color=FOREGROUND, linestyle=":" if observes_rewards else "--", linewidth=1
                )
            axes.set_yticks(range(len(rows)), [_format_label(row.config, row.sees_rewards) for row in rows])
            axes.set(title=env, xlabel=SCORE_NAMES[runs["scored_by"].iloc[0]], ylim=(len(rows) - 0.4, -0.6))
            axes.grid(False, axis="y")
    return figure
