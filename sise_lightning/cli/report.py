"""The command `report`."""

from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import Command, Result


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN_OR_COMPARISON", help="a directory that fit or compare wrote")
    parser.add_argument("--out", metavar="FILE.html", help="(default: report.html in that directory)")
    parser.add_argument("--env", help="measure the state anew on this environment (default: the run's, once)")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.analysis.reports import report

    path = report(arguments.source, arguments.out, arguments.env)
    return Result({"report": str(path)}, f"Report in {path}")


COMMAND = Command("Write one HTML page about a run or a comparison.", _add_arguments, _run_command)
