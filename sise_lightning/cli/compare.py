"""The command `compare`."""

import json
from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import ENV_HELP, Command, Result


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--envs", metavar="ENV", nargs="+", default=["tiger"], help=f"each {ENV_HELP} (default: tiger)"
    )
    parser.add_argument(
        "--configs", metavar="CONFIG", nargs="+", default=["default"], help="presets, YAML files, or default"
    )
    parser.add_argument(
        "--seeds", metavar="N", type=int, default=5, help="how many, from seed 0 (default: 5)"
    )
    parser.add_argument(
        "--jobs", metavar="N", type=int, default=1, help="runs at a time; -1 is one per core (default: 1)"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="a new directory, or one to resume (default: one under runs/)"
    )
    parser.add_argument("--backend", default="local", help="local or ray (default: local)")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.analysis.comparison_page import format_summary
    from sise_lightning.api.compare import compare
    from sise_lightning.runs.run import REPORT

    options = {name: getattr(arguments, name) for name in ("seeds", "jobs", "out", "backend")}
    options |= {"progress": not arguments.json} | arguments.settings
    comparison = compare(arguments.envs, arguments.configs, **options)
    missing, cautions, page = comparison.missing(), comparison.cautions(), str(comparison.path / REPORT)
    tables = {"summary": comparison.summary(), "overall": comparison.overall(), "missing": missing}
    value = {"comparison": str(comparison.path), "report": page, "cautions": cautions}
    value |= {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
    lines = [format_summary(comparison).to_string(index=False)] if comparison.runs else []
    lines += [f"Caution: {text}" for text in cautions]
    lines += [
        f"Missing: {run.config} on {run.env}, seed {run.seed}. {run.reason}" for run in missing.itertuples()
    ]
    return Result(value, "\n".join([*lines, f"Report in {page}"]), 1 if len(missing) else 0)


COMMAND = Command(
    "Train several configs on several tasks with several seeds.",
    _add_arguments,
    _run_command,
    "Any other setting, such as --steps 50000, applies to every run.",
)
