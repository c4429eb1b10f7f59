"""The `sise` program. Commands import what is heavy only once they run."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from sise_lightning.cli import check, compare, envs, evaluate, export, fit, report, solve
from sise_lightning.cli.command import Command, Parser, parse_settings
from sise_lightning.utils.errors import InputError, create_name_error
from sise_lightning.utils.json_format import dump_json
from sise_lightning.utils.signals import stop_on_signals

COMMANDS: dict[str, Command] = {
    "fit": fit.COMMAND,
    "evaluate": evaluate.COMMAND,
    "envs": envs.COMMAND,
    "check": check.COMMAND,
    "solve": solve.COMMAND,
    "compare": compare.COMMAND,
    "report": report.COMMAND,
    "export": export.COMMAND,
}


def _create_parser() -> Parser:
    parser = Parser(prog="sise", description="Learns an information state and a policy for a POMDP.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(
            name, help=command.summary, description=command.summary, epilog=command.settings
        )
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
    return parser


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, from Python, C or a worker process, stays out of our output."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def _run_command(argv: Sequence[str]) -> int:
    parser = _create_parser()
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise create_name_error("command", argv[0], COMMANDS)
    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(argv)
        parser.print_help()
        return 0
    command = COMMANDS[argv[0]]
    declared_arguments, other_arguments = parser.split_options(argv)
    arguments: argparse.Namespace = parser.parse_args(declared_arguments)
    if other_arguments and command.settings is None:
        raise create_name_error("option", other_arguments[0].partition("=")[0], parser.list_options(argv[0]))
    arguments.settings = parse_settings(other_arguments)
    with _redirect_stdout_to_stderr():
        result = command.run(arguments)
    print(dump_json(result.value) if arguments.json else result.text)
    return result.status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with stop_on_signals():
            return _run_command(sys.argv[1:] if argv is None else argv)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
