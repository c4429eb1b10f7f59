"""Commands that measure the figures in the docs, and the Markdown that they write there."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sise_lightning.runs.storage import write_atomically
from sise_lightning.utils.errors import InputError

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def rewrite_section(path: Path, name: str, text: str) -> None:
    """Replaces the text between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    old_text = path.read_text("utf-8") if path.is_file() else ""
    pattern = f"{re.escape(begin)}.*?{re.escape(end)}"
    new_text, match_count = re.subn(pattern, lambda _: f"{begin}\n{text}\n{end}", old_text, flags=re.DOTALL)
    if not match_count:
        raise InputError(f"'{path}' needs the lines {begin} and {end}.")
    write_atomically(path, new_text)


def positive_int(text: str) -> int:
    """An argparse type, which argparse names in its error message."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def non_negative_int(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)
