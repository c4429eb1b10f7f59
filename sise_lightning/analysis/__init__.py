"""Tables (DataFrames), plots (matplotlib figures) and reports. Once a run is measured, none needs torch."""

from sise_lightning.analysis.comparison import Comparison
from sise_lightning.analysis.comparison_plots import plot_curves, plot_scores
from sise_lightning.analysis.measurements import measure
from sise_lightning.analysis.plots import (
    plot_belief,
    plot_densities,
    plot_learning_curve,
    plot_losses,
    plot_prediction,
    plot_retention,
)
from sise_lightning.analysis.reports import report
from sise_lightning.analysis.statistics import iqm, iqm_interval
from sise_lightning.analysis.tables import (
    belief,
    bounds,
    densities,
    errors,
    learning_curve,
    losses,
    prediction,
    retention,
)

__all__ = [
    "Comparison",
    "belief",
    "bounds",
    "densities",
    "errors",
    "iqm",
    "iqm_interval",
    "learning_curve",
    "losses",
    "measure",
    "plot_belief",
    "plot_curves",
    "plot_densities",
    "plot_learning_curve",
    "plot_losses",
    "plot_prediction",
    "plot_retention",
    "plot_scores",
    "prediction",
    "report",
    "retention",
]
