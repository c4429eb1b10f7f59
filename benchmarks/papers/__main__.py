"""Figure 1 of the SISE paper, Figure 2 of the AIS paper, or the collapse of the state of AIS.

    python -m benchmarks.papers sise --jobs 4
    python -m benchmarks.papers ais --methods tuned

Runs in --out are resumed. The plot and the table in docs/reproduction.md show all of them.
"""

import argparse
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks import DOCS_DIRECTORY, positive_int, rewrite_section
from benchmarks.papers.collapse import StateProbe, format_collapse_table, plot_collapse
from benchmarks.papers.figures import EXPERIMENTS
from benchmarks.papers.results import compute_optima, format_results, plot_curves
from benchmarks.papers.runs import FIRST_SEED, get_method_directory, load_results, train_run
from sise_lightning.utils.errors import InputError, create_name_error


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.papers", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument(
        "--methods",
        nargs="*",
        metavar="NAME",
        help="printed, tuned, or a method such as AIS. Default: all. With no name, only redraw",
    )
    parser.add_argument(
        "--tasks", nargs="+", metavar="NAME", help="default: all, but only tiger for printed SISE"
    )
    parser.add_argument(
        "--seeds",
        type=positive_int,
        help=f"number of seeds, from {FIRST_SEED}. Default: 3, but 1 for printed SISE",
    )
    parser.add_argument("--steps", type=positive_int, help="overrides the budget of every trained method")
    parser.add_argument("--jobs", type=positive_int, default=1)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/papers"), help="contains a directory for each experiment"
    )
    parser.add_argument(
        "--docs", type=Path, default=DOCS_DIRECTORY, help="the directory that contains reproduction.md"
    )
    return parser.parse_args(argv)


def _check_names(kind: str, names: Sequence[str] | None, known_names: Collection[str]) -> None:
    for name in names or ():
        if name not in known_names:
            raise create_name_error(kind, name, known_names)


def _train_runs(arguments: argparse.Namespace, output_directory: Path) -> None:
    experiment = EXPERIMENTS[arguments.experiment]
    selectors = {method: {method.name, method.variant, method.label} for method in experiment.methods}
    _check_names("method", arguments.methods, set().union(*selectors.values()))
    _check_names("task", arguments.tasks, experiment.tasks)
    budget = {"steps": arguments.steps} if arguments.steps else {}
    Parallel(arguments.jobs)(
        delayed(train_run)(
            get_method_directory(output_directory, method, task),
            experiment.tasks[task] | method.settings | budget,
            FIRST_SEED + index,
            [StateProbe()] if arguments.experiment == "collapse" else [],
        )
        for method, names in selectors.items()
        if arguments.methods is None or names & set(arguments.methods)
        for task in arguments.tasks or method.tasks or experiment.tasks
        for index in range(arguments.seeds or method.seed_count)
    )


def _write_results(name: str, output_directory: Path, docs_directory: Path) -> None:
    experiment = EXPERIMENTS[name]
    if not (results := load_results(experiment, output_directory)):
        raise InputError(f"'{output_directory}' contains no finished run.")
    if name == "collapse":
        table, figure = format_collapse_table(results), plot_collapse(experiment, results)
    else:
        optima = compute_optima(experiment)
        table, figure = format_results(experiment, results, optima), plot_curves(experiment, results, optima)
    print(table)
    rewrite_section(docs_directory / "reproduction.md", name, table)
    (docs_directory / "images").mkdir(exist_ok=True)
    figure.savefig(docs_directory / "images" / f"papers-{name}.png", dpi=110)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(argv)
    output_directory = arguments.out / arguments.experiment
    try:
        _train_runs(arguments, output_directory)
        _write_results(arguments.experiment, output_directory, arguments.docs)
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
