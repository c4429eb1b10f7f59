"""Loading time and the planner's bounds on a directory of public `.pomdp` files, beside the listed bounds.

    python benchmarks/planner.py DIRECTORY [--seconds 10] [--horizon N]

DIRECTORY holds `index.tsv` and `files/`. The exit status is 1 if a bound contradicts the index.
"""

import argparse
import csv
import resource
import sys
import time
from pathlib import Path

from sise_lightning.tabular import read_pomdp, solve


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument(
        "--horizon", type=int, help="the index lists infinite-horizon values, so none is compared"
    )
    arguments = parser.parse_args()
    index = csv.DictReader((arguments.directory / "index.tsv").read_text().splitlines(), delimiter="\t")

    loaded = []
    for row in (row for row in index if row["lower"]):
        start_time = time.process_time()
        model = read_pomdp(arguments.directory / "files" / row["file"])
        loaded.append((row, model, time.process_time() - start_time))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"Peak memory with every file loaded: {megabytes:.0f} MB\n")

    print("| File | States | Load, CPU s | Plan, CPU s | Plan, wall s | Lower | Upper | Listed |")
    print("| --- " * 8 + "|")
    is_contradicted = False
    for row, model, load_seconds in loaded:
        cpu, wall = time.process_time(), time.monotonic()
        bounds = solve(model, horizon=arguments.horizon, seconds=arguments.seconds)
        cpu, wall = time.process_time() - cpu, time.monotonic() - wall
        if arguments.horizon is None:
            is_contradicted |= bounds.lower > float(row["upper"]) or bounds.upper < float(row["lower"])
        print(
            f"| {row['file']} | {model.n_states} | {load_seconds:.2f} | {cpu:.2f} | {wall:.2f} "
            f"| {bounds.lower:.4f} | {bounds.upper:.4f} | {row['lower']} to {row['upper']} |",
            flush=True,
        )
    return int(is_contradicted)


if __name__ == "__main__":
    sys.exit(main())
