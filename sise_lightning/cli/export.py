"""The command `export`."""

from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import Command, Result
from sise_lightning.utils.imports import freeze_imported_objects


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a directory that fit wrote")
    parser.add_argument("--out", metavar="FILE.onnx", help="(default: agent.onnx in the run)")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.runs.run import Run

    run = Run(arguments.run)

    with freeze_imported_objects():
        from sise_lightning.api.export import export

    written = export(run, arguments.out)
    lines = [f"Saved in {written['file']}"]
    for side in ("input", "output"):
        for name, tensor in written[f"{side}s"].items():
            lines.append(f"{side:<7} {name:<12} {tensor['dtype']} [{', '.join(map(str, tensor['shape']))}]")
    return Result(written, "\n".join(lines))


COMMAND = Command("Write a saved agent as one ONNX step.", _add_arguments, _run_command)
