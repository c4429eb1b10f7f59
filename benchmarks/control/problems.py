"""The problems that the suites are made of."""

import csv
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np

from benchmarks.control import held_out_tasks
from env_plugins.grid import grid_4x4
from env_plugins.machine_maintenance import machine_maintenance
from env_plugins.tiger import tiger
from env_plugins.voicemail import voicemail
from sise_lightning.tabular import FinitePOMDP, random_pomdp
from sise_lightning.utils.errors import InputError

SMALL_FILES = (
    "1d",
    "4x3.95",
    "4x4.95",
    "cheese.95",
    "light_maze",
    "loadunload",
    "network",
    "paint.95",
    "shuttle.95",
    "three_state",
    "tiger.95",
    "voicemail",
    "web-mall",
)
HARD_FILES = ("heavenhell_1", "Hallway", "Hallway2", "RockSample_4_4", "TagAvoid")
RANDOM_SIZES = ((4, 2, 2), (8, 3, 3), (12, 4, 3), (16, 3, 4), (32, 4, 8))  # states, actions, observations


@dataclass(frozen=True)
class Problem:
    """`env` is anything that `fit` takes. With a `best` value, scores run from blind play (0) to that (1)."""

    name: str
    env: Any
    target: float | None = None
    best: float | None = None
    bound: float | None = None  # no policy's value is above it
    episode_count: int = 100  # for scoring, where there is no `best` value
    action_kind: Literal["discrete", "continuous", "mixed"] = "discrete"
    create_rule: Callable[[], held_out_tasks.Rule] | None = None


TIGER = Problem("tiger", "tiger", target=18, episode_count=1000)
CARTPOLE = Problem("cartpole-no-velocity", "cartpole-no-velocity", target=195, episode_count=1000)
REPEAT_PREVIOUS = Problem("RepeatPreviousEasy", "gym:popgym:popgym-RepeatPreviousEasy-v0", target=0.95)
TARGETS = (TIGER, CARTPOLE, REPEAT_PREVIOUS)
LIGHT_DARK = Problem("light-dark", "light-dark", episode_count=1000, action_kind="continuous")

_TASKS = "benchmarks.control.tasks"
PRACTICAL = (
    Problem("Inventory", f"{_TASKS}:Inventory"),
    Problem("Heating", f"{_TASKS}:Heating", action_kind="continuous"),
    Problem("TMaze", f"{_TASKS}:TMaze"),
    Problem("DoorKey", f"{_TASKS}:make_door_key", episode_count=50),
    Problem("Hopper", f"{_TASKS}:make_hopper", episode_count=10, action_kind="continuous"),
    Problem("HalfCheetah", f"{_TASKS}:make_half_cheetah", episode_count=10, action_kind="continuous"),
)
HELD_OUT = tuple(
    Problem(name, f"{held_out_tasks.__name__}:{name}", action_kind=action_kind, create_rule=rule_class)
    for name, action_kind, rule_class in (
        ("CarFollowing", "continuous", held_out_tasks.CarFollowingRule),
        ("ChannelAccess", "discrete", held_out_tasks.ChannelAccessRule),
        ("Irrigation", "mixed", held_out_tasks.IrrigationRule),
        ("JobDispatch", "discrete", held_out_tasks.JobDispatchRule),
    )
)


def find_files(*names: str) -> list[Problem]:
    index_path = Path(os.environ.get("SISE_POMDP_DIR", ""), "index.tsv").resolve()
    if not index_path.is_file():
        raise InputError("Set SISE_POMDP_DIR to the directory that holds index.tsv and files/.")
    reader = csv.DictReader(index_path.read_text("utf-8-sig").splitlines(), delimiter="\t")
    rows = {Path(row["file"]).stem: row for row in reader}
    if missing_names := [name for name in names if name not in rows]:
        raise InputError(f"'{index_path}' does not list {', '.join(missing_names)}.")
    return [
        Problem(
            name,
            str(index_path.parent / "files" / rows[name]["file"]),
            best=float(rows[name]["lower"]),
            bound=float(rows[name]["upper"]),
        )
        for name in names
    ]


def list_popgym_easy() -> list[Problem]:
    import popgym  # noqa: F401  (registers the ids)

    ids = sorted(name for name in gymnasium.registry if name.startswith("popgym-") and "Easy" in name)
    return [
        Problem(
            env_id.split("-")[1],
            f"gym:popgym:{env_id}",
            action_kind="continuous" if "Pendulum" in env_id else "discrete",
        )
        for env_id in ids
    ]


def _generate_variants(seed: int) -> dict[str, FinitePOMDP]:
    """In these ranges, gathering information raises the return."""
    rng = np.random.default_rng(seed)
    uniform = rng.uniform
    return {
        "tiger": tiger(uniform(0.75, 0.92), uniform(0.35, 0.65), tiger_reward=uniform(-80, -30)),
        "voicemail": voicemail(uniform(0.4, 0.7), uniform(0.75, 0.9), uniform(0.75, 0.9), uniform(-1, -0.3)),
        "grid": grid_4x4(int(rng.integers(2, 6)), int(rng.integers(5, 8))),
        "maintenance": machine_maintenance(
            wear_probability=uniform(0.07, 0.2), inspect_cost=uniform(2.5, 3.5)
        ),
    }


def generate_problems(seed: int) -> list[Problem]:
    """Random models and variants of the built-in tasks, discounted and without a step limit as files are."""
    models = {f"random-{size[0]}": random_pomdp(seed, *size) for size in RANDOM_SIZES}
    return [
        Problem(f"{name}-{seed}", replace(model, score="discounted", step_limit=None))
        for name, model in (models | _generate_variants(seed)).items()
    ]
