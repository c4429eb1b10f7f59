"""The command `fit`."""

from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import ENV_HELP, Command, Result, parse_settings
from sise_lightning.cli.evaluate import describe_score
from sise_lightning.utils.errors import create_name_error
from sise_lightning.utils.imports import freeze_imported_objects


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--env", help=f"{ENV_HELP} (default: tiger)")
    parser.add_argument("--steps", metavar="N", help="hard budget of simulator steps (default: 20000)")
    parser.add_argument("--seed", metavar="N", help="(default: 0)")
    parser.add_argument("--out", metavar="DIR", help="a new or empty directory (default: one under runs/)")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out; --steps may change")
    parser.add_argument("--config", metavar="NAME_OR_FILE", help="a preset or a YAML file")
    parser.add_argument("--episodes", metavar="N", help="fresh episodes that score the agent; 0 skips that")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.config.loading import list_setting_names, make_config

    given = {name: getattr(arguments, name) for name in ("steps", "seed", "episodes")}
    settings = parse_settings([f"--{name}={text}" for name, text in given.items() if text is not None])
    settings |= arguments.settings
    # Bad input fails here, before the slow imports.
    if not arguments.resume:
        make_config(arguments.config, settings)
    for name in settings.keys() & {"callbacks", "logger", "progress", "report"}:
        raise create_name_error("setting", name, list_setting_names())

    with freeze_imported_objects():
        from sise_lightning.api.fit import fit

    options = {name: getattr(arguments, name) for name in ("config", "out", "resume")}
    summary = fit(arguments.env, progress=not arguments.json, **options, **settings).summary
    lines = [f"Trained on {summary['env']} for {summary['steps']:,} steps in {summary['seconds']:.1f} s."]
    if summary["agent_steps"] + summary["selection_steps"] < summary["steps"]:
        lines.append(f"The saved agent is the earlier one, from step {summary['agent_steps']:,}.")
    if "return" in summary:
        lines.append(describe_score(summary))
    lines.append(f"Saved in {summary['run']}")
    if "report" in summary:
        lines.append(f"Report in {summary['report']}")
    return Result(summary, "\n".join(lines))


COMMAND = Command(
    "Train an agent and save it in a run directory.",
    _add_arguments,
    _run_command,
    "Any other setting is --NAME VALUE, such as --memory.units 64 or --trainer.precision bf16-mixed.",
)
