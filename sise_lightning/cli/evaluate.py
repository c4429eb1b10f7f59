"""The command `evaluate`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from sise_lightning.cli.command import ENV_HELP, Command, Result
from sise_lightning.utils.imports import freeze_imported_objects


def describe_score(result: dict[str, Any]) -> str:
    lines = []
    for key, label in (("return", "Return"), ("discounted_return", f"Discounted ({result['discount']:g})")):
        error = result[f"{key}_se"]
        line = f"{label:<18} {result[key]:.4g}" + ("" if error is None else f" ± {error:.2g}")
        if key == result["score"] and result["optimal"]:
            lower, upper = (f"{result['optimal'][bound]:.4g}" for bound in ("lower", "upper"))
            line += f"   optimum {lower}" + ("" if lower == upper else f" to {upper}")
            if "horizon" in result:  # summaries of earlier releases lack it
                line += f" over {result['horizon']:,} steps" if result["horizon"] else " with no step limit"
        lines.append(line)
    suffix = f", {result['cut_episodes']} cut unfinished" if result["cut_episodes"] else ""
    lines.append(
        f"{'Episodes':<18} {result['episodes']:,} of {result['mean_length']:g} steps on average{suffix}"
    )
    return "\n".join(lines)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a directory that fit wrote")
    parser.add_argument("--env", help=f"{ENV_HELP} (default: the run's)")
    parser.add_argument("--episodes", metavar="N", type=int, help="(default: as in the run)")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.runs.run import Run

    run = Run(arguments.run)

    with freeze_imported_objects():
        from sise_lightning.api.evaluate import evaluate

    result = evaluate(run, arguments.env, arguments.episodes, arguments.seed)
    return Result(result, describe_score(result))


COMMAND = Command("Score a saved agent on fresh episodes.", _add_arguments, _run_command)
