"""The report of one run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from sise_lightning.analysis import plots, tables
from sise_lightning.analysis.measurements import measure
from sise_lightning.analysis.page import (
    format_interval,
    format_number,
    render_details,
    render_document,
    render_figure,
    render_panel,
    render_table,
)
from sise_lightning.analysis.redaction import redact_error, redact_settings
from sise_lightning.analysis.style import SCORE_NAMES
from sise_lightning.config.migrations import METHOD_SECTIONS
from sise_lightning.config.plugins import get_kind_name
from sise_lightning.config.yaml_format import dump_yaml
from sise_lightning.runs.run import Run
from sise_lightning.utils.errors import InputError

ERROR_NAMES = {
    "epsilon": "ε: reward",
    "delta_observation": "δ: observation, TV",
    "delta_tv": "δ: state, TV",
    "delta_wasserstein": "δ: state, Wasserstein",
}


def _format_headline(run: Run) -> dict[str, str]:
    summary, key_values = run.summary, {}
    if "score" in summary:
        score, error = summary["score"], summary[f"{summary['score']}_se"]
        name = f"{SCORE_NAMES[score].capitalize()}, {summary['episodes']:,} episodes"
        key_values[name] = format_number(summary[score]) + ("" if error is None else f" ± {error:.2g}")
        if summary["optimal"]:
            key_values["Optimum"] = format_interval(summary["optimal"]["lower"], summary["optimal"]["upper"])
            step_limit = summary.get("horizon", run.config.step_limit)
            key_values["Horizon"] = f"{step_limit:,} steps" if step_limit else "infinite"
    # The metrics of an unfinished extension go beyond the agent that was scored.
    last = summary if "seconds" in summary else run.metrics.iloc[-1]
    return key_values | {
        "Simulator steps": format_number(last["steps"]),
        "Training time": f"{last['seconds']:,.1f} s",
        "Memory reads rewards": "yes" if run.config.observe_reward else "no",
    }


def _render_training_panels(run: Run) -> Iterator[str]:
    yield render_panel(
        "Learning curve",
        "The policy as it would have been deployed, on fresh episodes; the last point is the closing "
        "evaluation. Very low early values may lie below the plot.",
        render_figure(plots.plot_learning_curve(run), "Score against simulator steps"),
    )
    if len(tables.losses(run).columns):
        yield render_panel(
            "Fitting losses",
            "Lower is better, but the data change as the policy does, and a loss includes the noise of the "
            "task itself: it need not fall steadily, and does not tend to 0.",
            render_figure(plots.plot_losses(run), "Losses against simulator steps"),
        )


def _render_state_panels(measurements: dict[str, Any]) -> Iterator[str]:
    yield render_panel(
        "What the state predicts",
        f"Sample estimates on the held-out third of {measurements['steps']:,} fresh steps. A good state "
        "beats the current observation, and gains little from more history. Noise keeps even a "
        "perfect state below 1.",
        render_figure(plots.plot_prediction(measurements), "Variance explained by four predictors"),
    )
    if any(row["state"] is not None for row in measurements["retention"]):
        yield render_panel(
            "What the memory retains",
            "How well a linear read-out recovers an earlier observation. The gap between the lines is "
            "memory. A state needs to keep only what predicts the future, so forgetting is not an error.",
            render_figure(plots.plot_retention(measurements), "Share recovered against lag"),
        )
    if measurements["densities"]:
        yield render_panel(
            "Predicted against observed densities",
            "Held-out steps, split in three by the value that the state predicts. Dots at the bars' tops "
            "mean that a kernel density on the state is calibrated; panels that differ mean that it is "
            "informative.",
            render_figure(plots.plot_densities(measurements), "Predicted and observed histograms"),
            wide=True,
        )


def _format_error(value: float) -> str:
    return f"{value if value > 1e-9 else 0:.3g}"


def _render_belief_panels(measurements: dict[str, Any]) -> Iterator[str]:
    r_squared = measurements["belief_explained"]
    overall = (
        "" if r_squared is None else f" Over all hidden states it explains {r_squared:.1%} of the variance."
    )
    yield render_panel(
        "The learned state against the true belief",
        "Each dot is a held-out history. On the diagonal, a small regression on the state gives the exact "
        f"belief, which the agent never saw.{overall}",
        render_figure(plots.plot_belief(measurements), "Read-out against exact belief"),
    )
    errors = tables.errors(measurements)
    columns = {"cells": errors["cells"]} | {
        label: errors[name].map(_format_error) + " (" + errors[f"{name}_mean"].map(_format_error) + ")"
        for name, label in ERROR_NAMES.items()
    }
    yield render_panel(
        "How far from an information state",
        f"Errors in predicting the next step (AIS Def. 2) over {measurements['histories']:,} sampled "
        "histories and every action: the largest, and the mean in brackets. 0 is exact. States are first "
        "grouped into cells; the last column shows what that alone costs. "
        "Total variation (TV) runs from 0 to 2, and is "
        "high for a state with many cells close together. Wasserstein distance is in each state's own units.",
        render_table(pd.DataFrame(columns).T.rename_axis(index="").reset_index()),
    )
    rows = [
        {
            "Theorem": f"3: {row.horizon:g} steps, undiscounted"
            if row.theorem == 3
            else f"5: infinite horizon, discount {row.discount:g}",
            "State": row.state,
            "Value by its dynamic program": format_number(row.estimate),
            "Optimal value": format_interval(row.optimal_lower, row.optimal_upper),
            "Error made, at least": _format_error(row.error),
            "Bound, total variation": format_number(row.bound_tv and round(row.bound_tv, 6)),
            "Bound, Wasserstein": format_number(row.bound_wasserstein and round(row.bound_wasserstein, 6)),
        }
        for row in tables.bounds(measurements).reset_index().itertuples()
    ]
    yield render_panel(
        "Value bounds",
        "Planning on a state's cells estimates the optimal value, and the AIS theorems bound that "
        "estimate's error by ε and δ. The bounds use sample maxima, so they are estimates too; they add up "
        "worst cases and are usually far above the error. They say nothing of the agent's own return.",
        render_table(pd.DataFrame(rows), text_columns=2),
        wide=True,
    )


def render_run_page(run: Run, env: Any = None) -> str:
    config, settings, panels = run.config, run.config.model_dump(), list(_render_training_panels(run))
    try:
        measurements = measure(run, env)
    except InputError as error:
        if env is not None:
            raise
        cautions = [f"The state was not measured. {redact_error(str(error), settings)}"]
    else:
        cautions = measurements["notes"]
        if "prediction" in measurements:
            panels += _render_state_panels(measurements)
        if "belief" in measurements:
            panels += _render_belief_panels(measurements)
    if run.learner == "legacy":
        settings |= run.legacy_sections
    elif run.learner == "both":
        cautions = [
            *cautions,
            "The replaced default learner began this run, and the current one continued it.",
        ]
    kinds = [f"{name} {get_kind_name(settings[name].get('kind'))}" for name in METHOD_SECTIONS]
    subtitle = ", ".join([f"Run {run.path.resolve().name}: seed {config.seed}", *kinds])
    body = "\n".join([*panels, render_details("Settings", dump_yaml(redact_settings(settings)))])
    return render_document(config.env, subtitle, _format_headline(run), cautions, body)
