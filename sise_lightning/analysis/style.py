"""What all plots share. Figures are made without pyplot, so they need no display and leave nothing open."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# The Okabe-Ito colours, which stay distinct under colour blindness.
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
PRIMARY, SECONDARY, MUTED, FOREGROUND = COLORS[0], COLORS[1], "#9aa3ad", "#30363d"
SCORE_NAMES = {"return": "return", "discounted_return": "discounted return"}
AXIS_NAMES = {"steps": "simulator steps", "episodes": "training episodes", "seconds": "seconds of training"}
STYLE = {
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#eceff2",
    "legend.frameon": False,
    "lines.markersize": 4,
    "text.parse_math": False,  # a $ in a user's label is a $
    "xtick.color": FOREGROUND,
    "ytick.color": FOREGROUND,
}


class Plot(Figure):
    """A matplotlib figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@contextmanager
def create_figure(
    panel_count: int = 1, columns: int = 3, size: tuple[float, float] = (4.8, 3.1)
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure with `panel_count` axes of `size` inches each, in our style while the block lasts."""
    columns = max(1, min(columns, panel_count))
    row_count = max(1, -(-panel_count // columns))
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Plot(figsize=(size[0] * columns, size[1] * row_count), layout="constrained")
        yield figure, [figure.add_subplot(row_count, columns, index + 1) for index in range(panel_count)]


def label_x_axis(axes: Axes, against: str = "steps") -> None:
    axes.set_xlabel(AXIS_NAMES[against])
    axes.set_xlim(left=0)
    if against != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def mark_optimum(
    axes: Axes, lower: float, upper: float, label: str = "optimum", line_style: str = "--"
) -> None:
    axes.axhline(lower, color=FOREGROUND, linestyle=line_style, linewidth=1, label=label)
    axes.axhspan(lower, upper, color=MUTED, alpha=0.25, linewidth=0)


def limit_y_axis(axes: Axes, values: np.ndarray, required: np.ndarray) -> None:
    """Cuts off a few very bad early `values` that would flatten the rest. `required` always stays in view."""
    values, required = values[np.isfinite(values)], required[np.isfinite(required)]
    if len(values) < 4:
        return
    low, high = np.r_[np.quantile(values, 0.3), required].min(), np.r_[values, required].max()
    if high > low and values.min() < low - 3 * (high - low):
        axes.set_ylim(low - 2 * (high - low), high + 0.15 * (high - low))
