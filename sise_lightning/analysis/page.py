"""The pieces of a self-contained HTML page. Every argument but `body` is redacted and escaped."""

import base64
import html
import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from sise_lightning.analysis.redaction import redact_text

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
CSS = """
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 72rem; padding: 2rem 1.25rem; background: #f5f7f9; color: #1f2429;
       font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 1.8rem; } h2 { margin: 0 0 .25rem; font-size: 1.05rem; }
p { margin: 0 0 .75rem; color: #525c66; font-size: .9rem; }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 1rem; }
section, dl div { background: #fff; border: 1px solid #dfe4e9; border-radius: 8px; padding: 1rem 1.25rem; }
section { min-width: 0; overflow-x: auto; } .wide { grid-column: 1 / -1; }
img { display: block; max-width: 100%; margin: auto; }
dl { display: flex; flex-wrap: wrap; gap: 1rem; margin: 1rem 0; }
dl div { flex: 1 1 9rem; padding: .7rem 1.25rem; }
dt { color: #525c66; font-size: .85rem; } dd { margin: 0; font-size: 1.35rem; font-weight: 600; }
table { width: 100%; border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #e8ecef; text-align: right; white-space: nowrap; }
th { color: #525c66; font-weight: 600; white-space: normal; vertical-align: bottom; }
.text { text-align: left; } td.text:last-child { white-space: normal; }
.caution { padding: .6rem 1rem; border-left: 4px solid #e69f00; background: #fff6e0; color: #1f2429; }
summary { cursor: pointer; font-weight: 600; } pre { font-size: .85rem; overflow-x: auto; }
"""


def _escape_text(text: str) -> str:
    return html.escape(redact_text(text))


def format_number(value: Any) -> str:
    """Four significant digits, without an exponent where that is as short."""
    if value is None or np.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def format_interval(lower: Any, upper: Any) -> str:
    return (
        format_number(lower)
        if format_number(lower) == format_number(upper)
        else f"{format_number(lower)} to {format_number(upper)}"
    )


def render_figure(figure: Figure, description: str) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings(), rc_context({"svg.hashsalt": "repeatable"}):
        warnings.filterwarnings("ignore", "Glyph")  # the tables beside the plot spell such names out
        # With a layout engine, `savefig` would draw the figure twice.
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(image, format="svg", metadata={"Date": None})
    source = base64.b64encode(image.getvalue()).decode()
    width = round(108 * figure.get_figwidth())
    return f'<img alt="{_escape_text(description)}" width="{width}" src="data:image/svg+xml;base64,{source}">'


def render_table(frame: pd.DataFrame, text_columns: int = 1) -> str:
    """The first `text_columns` are aligned as text, the others as numbers."""

    def render_row(tag: str, cells: Iterable[Any]) -> str:
        start_tags = [f'<{tag} class="text">'] * text_columns + [f"<{tag}>"] * len(frame.columns)
        return "".join(
            f"{start_tag}{_escape_text(str(cell))}</{tag}>"
            for start_tag, cell in zip(start_tags, cells, strict=False)
        )

    lines = [
        render_row("th", frame.columns),
        *(render_row("td", row) for row in frame.itertuples(index=False)),
    ]
    return "<table>" + "".join(f"<tr>{cells}</tr>" for cells in lines) + "</table>"


def render_panel(title: str, caption: str, body: str, wide: bool = False) -> str:
    class_attribute = ' class="wide"' if wide else ""
    header = f"<h2>{_escape_text(title)}</h2><p>{_escape_text(caption)}</p>"
    return f"<section{class_attribute}>{header}{body}</section>"


def render_details(title: str, text: str) -> str:
    body = f"<summary>{_escape_text(title)}</summary><pre>{_escape_text(text)}</pre>"
    return f'<section class="wide"><details>{body}</details></section>'


def render_document(
    title: str, subtitle: str, key_values: Mapping[str, str], cautions: Iterable[str], body: str
) -> str:
    cards = "".join(
        f"<div><dt>{_escape_text(name)}</dt><dd>{_escape_text(text)}</dd></div>"
        for name, text in key_values.items()
    )
    notes = "".join(f'<p class="caution">{_escape_text(text)}</p>' for text in cautions)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">
<title>{_escape_text(title)}</title><style>{CSS}</style></head>
<body><h1>{_escape_text(title)}</h1><p>{_escape_text(subtitle)}</p><dl>{cards}</dl>{notes}
<main>{body}</main></body></html>
"""
