"""The command `check`."""

from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import ENV_HELP, Command, Result
from sise_lightning.cli.env_args import ENV_ARGS_HELP, get_env_args


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.envs.checker import check_env

    faults = check_env(arguments.env, get_env_args(arguments))
    lines = [f"{number}. {fault.problem}\n   Fix: {fault.fix}" for number, fault in enumerate(faults, 1)]
    value = {
        "env": arguments.env,
        "faults": [{"problem": fault.problem, "fix": fault.fix} for fault in faults],
    }
    return Result(value, "\n".join(lines) or f"No faults found in {arguments.env}.", 2 if faults else 0)


COMMAND = Command(
    "List every fault of an environment, each with its fix.", _add_arguments, _run_command, ENV_ARGS_HELP
)
