"""The report of a comparison."""

from collections.abc import Iterator

import pandas as pd

from sise_lightning.analysis.comparison import Comparison
from sise_lightning.analysis.comparison_plots import plot_curves, plot_scores
from sise_lightning.analysis.page import (
    format_interval,
    format_number,
    render_document,
    render_figure,
    render_panel,
    render_table,
)


def format_summary(comparison: Comparison) -> pd.DataFrame:
    """`Comparison.summary` as short texts."""
    return pd.DataFrame(
        {
            "Task": row.env,
            "Config": row.config,
            "Sees rewards": "yes" if row.sees_rewards else "no",
            "Runs": row.runs,
            "IQM": format_number(row.iqm),
            "95% interval": format_interval(row.iqm_low, row.iqm_high),
            "Mean ± deviation": f"{format_number(row.mean)} ± {format_number(row.deviation)}",
            "Median": format_number(row.median),
            "Quartiles": format_interval(row.q1, row.q3),
            "Optimum": format_interval(row.optimal_lower, row.optimal_upper),
            "Seconds": f"{row.seconds:.1f}",
        }
        for row in comparison.summary().itertuples()
    )


def _render_result_panels(comparison: Comparison) -> Iterator[str]:
    yield render_panel(
        "Learning curves",
        "The deployed policy on fresh episodes: the interquartile mean over seeds, with its 95% bootstrap "
        "interval. Very low early values may lie below the plot.",
        render_figure(plot_curves(comparison), "Score against simulator steps for each task"),
        wide=True,
    )
    yield render_panel(
        "Final scores",
        "A dot for each seed, a line at the interquartile mean (IQM) and a box for its 95% interval; "
        "dashes mark the optimum. With fewer than about ten seeds such intervals are too narrow.",
        render_figure(plot_scores(comparison), "Final score of each seed"),
        wide=True,
    )
    yield render_panel(
        "Summary",
        "The SISE paper reports mean and deviation, the AIS paper median and quartiles. Each optimum is "
        "that of its row's own problem. Seconds are the median training time.",
        render_table(format_summary(comparison), text_columns=3),
        wide=True,
    )
    overall = comparison.overall()
    if len(overall) > 1 and overall["tasks"].max() > 1:
        rows = [
            {
                "Config": row.config,
                "Sees rewards": f"on {row.tasks_seeing_rewards} of {row.tasks} tasks",
                "Runs": row.runs,
                "IQM": f"{row.iqm:.3f}",
                "95% interval": format_interval(round(row.iqm_low, 3), round(row.iqm_high, 3)),
            }
            for row in overall.itertuples()
        ]
        yield render_panel(
            "All tasks together",
            "On each task the worst run of this comparison counts 0 and the best 1, so these figures only "
            "rank its configs. The bootstrap resamples seeds within each task.",
            render_table(pd.DataFrame(rows), text_columns=2),
            wide=True,
        )


def render_comparison_page(comparison: Comparison) -> str:
    comparison = comparison.redact_labels_and_errors()
    panels = list(_render_result_panels(comparison)) if comparison.runs else []
    missing, cautions = comparison.missing(), comparison.cautions()
    if len(missing):
        cautions.append(f"Runs missing from every figure: {len(missing)}. They are listed at the end.")
        panels.append(
            render_panel(
                "Missing runs",
                "The same command resumes those that failed or did not finish, and prints every error.",
                render_table(missing, 4),
                wide=True,
            )
        )
    key_values = {
        "Tasks": str(len({entry.env for entry in comparison.entries})),
        "Configs": str(len({entry.config for entry in comparison.entries})),
        "Finished runs": f"{len(comparison.runs):,} of {len(comparison.runs) + len(missing):,}",
    }
    title = comparison.path.resolve().name
    return render_document(
        title, "A comparison of configs over tasks and seeds", key_values, cautions, "\n".join(panels)
    )
