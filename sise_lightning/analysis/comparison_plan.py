"""The plan of a comparison directory: which runs it should hold, and where. It is untrusted input."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sise_lightning.config.migrations import migrate_settings
from sise_lightning.config.yaml_format import dump_yaml, load_yaml
from sise_lightning.runs.storage import read_json, write_atomically
from sise_lightning.utils.errors import InputError

PLAN, FORMAT = "comparison.json", 2
MAX_SEEDS, MAX_RUNS = 10_000, 1_000_000
MAX_PLAN_SIZE = 64_000_000


def _get_directory_name(label: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", label).strip(".")[-100:] or "_"


class Entry(NamedTuple):
    """One config on one task. `env` and `config` are labels."""

    env: str
    config: str
    seeds: int
    settings: dict[str, Any]

    def get_run_directory(self, seed: int) -> Path:
        """Relative to the comparison directory."""
        return Path(_get_directory_name(self.env), _get_directory_name(self.config), f"seed-{seed}")


def get_error_file(run_directory: Path) -> Path:
    return run_directory.with_suffix(".error")


def has_symlink(root: Path, path: Path) -> bool:
    """Whether `path`, or a directory between `root` and it, is a symbolic link."""
    relative_path = path.relative_to(root)
    return any((root / part).is_symlink() for part in (relative_path, *relative_path.parents[:-1]))


def _parse_entry(stored: dict[str, Any]) -> Entry:
    settings = stored["settings"]
    if isinstance(settings, str):  # format 1 holds JSON, which loses the types of env_args
        settings = load_yaml(settings, is_stored=True)
    entry = Entry(stored["env"], stored["config"], stored["seeds"], settings)
    if list(map(type, entry)) != [str, str, int, dict] or not 0 <= entry.seeds <= MAX_SEEDS:
        raise ValueError(f"an entry needs two labels, up to {MAX_SEEDS:,} seeds and a mapping of settings")
    (entry.env + entry.config).encode()  # rejects lone surrogates
    return entry._replace(settings=migrate_settings(settings))


def read_plan(directory: Path) -> list[Entry]:
    path = directory / PLAN
    if not path.exists():
        raise InputError(f"'{directory}' is not a comparison: it has no {PLAN}.")
    plan = read_json(path, max_size=MAX_PLAN_SIZE)
    try:
        if plan["format"] > FORMAT:
            raise ValueError(f"it has format {plan['format']}, and this release reads up to {FORMAT}")
        entries = [_parse_entry(stored) for stored in plan["entries"]]
        if sum(entry.seeds for entry in entries) > MAX_RUNS:
            raise ValueError(f"it plans more than {MAX_RUNS:,} runs")
        if len({entry.get_run_directory(0) for entry in entries}) < len(entries):
            raise ValueError("two entries share a directory")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read '{path}': {error}.") from error
    return entries


def write_plan(directory: Path, entries: Iterable[Entry]) -> None:
    stored = [entry._asdict() | {"settings": dump_yaml(entry.settings)} for entry in entries]
    write_atomically(directory / PLAN, json.dumps({"format": FORMAT, "entries": stored}, indent=2))
