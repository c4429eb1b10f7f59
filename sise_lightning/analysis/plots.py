"""A run's plots, as matplotlib figures."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from sise_lightning.analysis import tables
from sise_lightning.analysis.measurements import RunLike
from sise_lightning.analysis.redaction import redact_text
from sise_lightning.analysis.style import (
    COLORS,
    FOREGROUND,
    MUTED,
    PRIMARY,
    SCORE_NAMES,
    SECONDARY,
    create_figure,
    label_x_axis,
    limit_y_axis,
    mark_optimum,
)
from sise_lightning.runs.run import as_run

TERCILE_NAMES = {1: "lowest third", 2: "middle third", 3: "highest third"}


def plot_learning_curve(run: RunLike) -> Figure:
    """The score against steps, with the optimum where it is known."""
    run = as_run(run)
    curve, score = tables.learning_curve(run), run.summary.get("score", "return")
    optimal = run.summary.get("optimal")
    other_returns = run.metrics.set_index("steps").filter(regex=f"(?<!deployed)(?<!discounted)_{score}$")
    if len(curve) > 1:  # exploration lowers these returns so far that they would flatten the curve
        other_returns = other_returns.drop(columns=f"train_{score}", errors="ignore")
    with create_figure() as (figure, [axes]):
        if len(curve):
            axes.plot(curve["steps"], curve["score"], "o-", color=PRIMARY, label="deployed policy", zorder=3)
        for (name, returns), color in zip(other_returns.items(), cycle([MUTED, *COLORS[1:]])):
            axes.plot(returns.dropna(), color=color, label=name.replace("_", " "))
        if optimal:
            mark_optimum(axes, optimal["lower"], optimal["upper"])
        required = np.r_[curve["score"].iloc[-1:], [optimal["lower"]] if optimal else []]
        limit_y_axis(axes, curve["score"].to_numpy(), required)
        label_x_axis(axes)
        axes.set_ylabel(SCORE_NAMES[score])
        if axes.lines:
            axes.legend(loc="lower right")
    return figure


def plot_losses(run: RunLike) -> Figure:
    """A panel for each column of `losses`."""
    table = tables.losses(run)
    panel_count = len(table.columns)
    with create_figure(panel_count, columns=1, size=(4.8, max(1.4, 3.1 / max(1, panel_count)))) as (
        figure,
        all_axes,
    ):
        for axes, name in zip(all_axes, table.columns, strict=True):
            axes.plot(table[name].dropna(), color=PRIMARY, marker="o" if table[name].count() < 30 else "")
            axes.set_ylabel(name.replace("_", " "))
            label_x_axis(axes)
            axes.label_outer()
    return figure


def plot_prediction(run: tables.Measured) -> Figure:
    """`prediction` as bars."""
    table = tables.prediction(run)
    colors = [PRIMARY if name == "learned state" else MUTED for name in table.index]
    with create_figure(2, columns=1, size=(4.8, 1.55)) as (figure, all_axes):
        for axes, name, title in zip(all_axes, table.columns, ("reward", "next observation"), strict=True):
            r_squared_values = table[name]
            bars = axes.barh(table.index, r_squared_values.clip(lower=0).fillna(0), color=colors)
            axes.bar_label(
                bars,
                ["constant" if np.isnan(r_squared) else f"{r_squared:.3f}" for r_squared in r_squared_values],
                padding=3,
            )
            axes.set(title=f"{title}: variance explained", xlim=(0, 1.15), xticks=[0, 0.5, 1])
            axes.grid(False, axis="y")
            axes.invert_yaxis()
    return figure


def plot_densities(run: tables.Measured) -> Figure:
    """`densities` beside the observed histograms."""
    table = tables.densities(run)
    groups = list(table.groupby(["outcome", "third"], sort=False)) if len(table) else []
    with create_figure(len(groups), size=(3.3, 1.8)) as (figure, all_axes):
        for axes, ((outcome, tercile), part) in zip(all_axes, groups, strict=True):
            positions, tick_interval = np.arange(len(part)), -(-len(part) // 4)
            axes.bar(positions, part["observed"], color=MUTED, label="observed")
            axes.plot(positions, part["predicted"], "o", color=SECONDARY, label="predicted", clip_on=False)
            axes.set_xticks(
                positions[::tick_interval], [f"{value:.3g}" for value in part["value"].iloc[::tick_interval]]
            )
            max_probability = table.loc[table["outcome"] == outcome, ["observed", "predicted"]].max(axis=None)
            axes.set(
                xlabel=outcome, ylim=(0, 1.08 * max_probability), ylabel="probability" if tercile == 1 else ""
            )
            axes.grid(False, axis="x")
        for axes, title in zip(all_axes, TERCILE_NAMES.values(), strict=False):
            axes.set_title(title)
        if groups:
            figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def plot_retention(run: tables.Measured) -> Figure:
    """`retention` against the lag."""
    table = tables.retention(run).clip(lower=0)
    positions = np.arange(len(table))
    with create_figure() as (figure, [axes]):
        axes.plot(positions, table["state"], "o-", color=PRIMARY, label="from the learned state", zorder=3)
        axes.plot(positions, table["observation"], "o-", color=MUTED, label="from the current observation")
        axes.set_xticks(positions, table.index)
        axes.set(xlabel="steps ago", ylabel="share of that observation recovered", ylim=(-0.03, 1.03))
        axes.legend()
    return figure


def plot_belief(run: tables.Measured) -> Figure:
    """The read-out against the exact belief."""
    table = tables.belief(run)
    with create_figure() as (figure, [axes]):
        axes.axline((0, 0), (1, 1), color=FOREGROUND, linestyle="--", linewidth=1)
        axes.plot(
            table["exact"], table["read_out"], "o", color=PRIMARY, alpha=0.3, markeredgewidth=0, markersize=5
        )
        axes.set_xlabel(f"exact probability of hidden state '{redact_text(table['hidden_state'].iloc[0])}'")
        axes.set_ylabel("read out of the learned state")
    return figure
