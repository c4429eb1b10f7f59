"""`report`: one self-contained HTML file for a run or a comparison."""

from os import PathLike
from pathlib import Path
from typing import Any

from sise_lightning.analysis.comparison import Comparison
from sise_lightning.analysis.comparison_page import render_comparison_page
from sise_lightning.analysis.comparison_plan import PLAN
from sise_lightning.analysis.run_page import render_run_page
from sise_lightning.runs.run import REPORT, as_run
from sise_lightning.runs.storage import create_directory, write_atomically
from sise_lightning.utils.errors import InputError


def report(source: str | PathLike[str], out: str | PathLike[str] | None = None, env: Any = None) -> Path:
    """Writes the report to `out`, by default `report.html` in the directory `source`, and returns its path.

    `env` is for a run that has no measurements yet and whose environment must be named again.
    """
    directory = Path(source).expanduser()
    path = directory / REPORT if out is None else Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):  # so that a mistyped --out overwrites no other file
        raise InputError(f"The report's name must end in .html, but is '{path}'.")
    if not (directory / PLAN).exists():
        page = render_run_page(as_run(source), env)
    elif env is None:
        page = render_comparison_page(Comparison(directory))
    else:
        raise InputError(f"'{directory}' is a comparison, whose report needs no --env.")
    create_directory(path.parent)
    write_atomically(path, page)
    return path
