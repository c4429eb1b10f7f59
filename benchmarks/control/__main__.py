"""The learner beside RecurrentPPO, and PPO and SAC on stacked frames. docs/benchmarks.md gives the rules.

    python -m benchmarks.control quick --again
    python -m benchmarks.control practical small --first-seed 100 --tables
    python -m benchmarks.control ablation --methods default no-prior --tasks tiger

Each run leaves one JSON file under --out, and a later command runs only those that are missing.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from benchmarks import DOCS_DIRECTORY, non_negative_int, positive_int, rewrite_section
from benchmarks.control.curves import plot_curves
from benchmarks.control.methods import METHODS, is_applicable
from benchmarks.control.problems import Problem
from benchmarks.control.records import Job, load_records
from benchmarks.control.running import Runner, add_optimum
from benchmarks.control.suites import SUITES, get_owning_suite
from benchmarks.control.tables import NO_RESULTS, format_suite
from sise_lightning.utils.errors import InputError, create_name_error

IMAGE_PATH = "images/targets.png"
_EXTRA_MODULES = ("popgym", "sb3_contrib")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.control",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    add_argument("--methods", nargs="+", choices=METHODS, metavar="NAME", help=", ".join(METHODS))
    add_argument("--tasks", nargs="+", metavar="NAME", help="only these of the suites' tasks, in this order")
    add_argument("--budgets", nargs="+", type=positive_int, metavar="STEPS", help="default: the suite's")
    add_argument("--seeds", type=positive_int, help="number of seeds. Default: the suite's, from 1 to 5")
    add_argument("--first-seed", type=non_negative_int, default=0, help="tables leave out lower seeds")
    add_argument(
        "--first-model", type=non_negative_int, default=0, help="seed of the first model of `unseen`"
    )
    add_argument("--jobs", type=positive_int, default=1, help="number of processes")
    add_argument("--out", type=Path, default=Path("runs/control"))
    add_argument("--again", action="store_true", help="also repeat the runs that have finished")
    add_argument("--tables", action="store_true", help="rewrite the docs from the results in --out")
    add_argument("--docs", type=Path, default=DOCS_DIRECTORY, help="the directory that holds benchmarks.md")
    arguments = parser.parse_args(argv)
    if not arguments.suites and not arguments.tables:
        parser.error("name a suite, or pass --tables")
    return arguments


def _list_jobs(suite_name: str, problems: Sequence[Problem], arguments: argparse.Namespace) -> list[Job]:
    """Seed by seed, so that an interrupted command has covered all tasks evenly."""
    suite = SUITES[suite_name]
    tasks_by_method = {} if arguments.tasks else suite.tasks_by_method
    cells = [
        (problem, method, budget)
        for problem in problems
        for method in dict.fromkeys(arguments.methods or suite.methods)
        if is_applicable(method, problem) and problem.name in tasks_by_method.get(method, [problem.name])
        for budget in dict.fromkeys(arguments.budgets or suite.get_budgets(method, problem.name))
    ]
    return [
        Job(get_owning_suite(suite_name, method, problem.name, budget), problem, method, budget, seed)
        for seed in range(arguments.first_seed, arguments.first_seed + (arguments.seeds or suite.seed_count))
        for problem, method, budget in cells
    ]


def plan_jobs(arguments: argparse.Namespace) -> dict[str, list[Job]]:
    """The jobs of each suite. Every name is checked before the first run."""
    for name in arguments.suites:
        if name not in SUITES:
            raise create_name_error("suite", name, SUITES)
    if arguments.suites and not all(map(find_spec, _EXTRA_MODULES)):
        raise InputError('This benchmark needs the extra that `pip install ".[peers]"` installs.')
    problems = {
        name: {each.name: each for each in SUITES[name].list_problems(arguments.first_model, arguments.tasks)}
        for name in arguments.suites
    }
    known_tasks = {task for name in problems for task in (*problems[name], *SUITES[name].file_names)}
    for task in arguments.tasks or ():
        if task not in known_tasks:
            raise create_name_error("task", task, known_tasks)
    plan = {}
    for name, by_name in problems.items():
        selected = [by_name[task] for task in dict.fromkeys(arguments.tasks or by_name) if task in by_name]
        plan[name] = _list_jobs(name, [add_optimum(each, arguments.out) for each in selected], arguments)
    if plan and not any(plan.values()):
        raise InputError("None of the selected methods applies to the selected tasks.")
    return plan


def write_docs(output_directory: Path, docs_directory: Path, first_seed: int) -> None:
    """A suite without results keeps the table that it has."""
    tables = {name: format_suite(name, output_directory, first_seed) for name in SUITES if name != "quick"}
    tables = {name: text for name, text in tables.items() if text != NO_RESULTS}
    if not tables:
        raise InputError(f"'{output_directory}' holds no results for the docs from seed {first_seed} on.")
    for name, text in tables.items():
        image = f"\n\n![Scores against steps and time]({IMAGE_PATH})" if name == "targets" else ""
        rewrite_section(docs_directory / "benchmarks.md", name, text + image)
    if "targets" in tables:
        (docs_directory / IMAGE_PATH).parent.mkdir(exist_ok=True)
        figure = plot_curves(load_records(output_directory, "targets", first_seed))
        figure.savefig(docs_directory / IMAGE_PATH, dpi=110)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the workers
    pool = ProcessPoolExecutor(arguments.jobs, get_context("spawn")) if arguments.jobs > 1 else nullcontext()
    try:
        with pool as executor:
            runner = Runner(arguments.out, executor, arguments.again)
            for name, jobs in plan_jobs(arguments).items():
                (runner.run_until_target if name == "targets" else runner.run_jobs)(jobs)
                print(f"## {name}\n\n{format_suite(name, arguments.out, arguments.first_seed)}\n", flush=True)
        if arguments.tables:
            write_docs(arguments.out, arguments.docs, arguments.first_seed)
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return int(bool(runner.failed_jobs))


if __name__ == "__main__":
    sys.exit(main())
