"""Which methods run on which problems, at which budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from benchmarks.control.methods import BASELINES, LEARNERS, PEERS, PPO_PEERS
from benchmarks.control.problems import (
    CARTPOLE,
    HARD_FILES,
    HELD_OUT,
    LIGHT_DARK,
    PRACTICAL,
    SMALL_FILES,
    TARGETS,
    TIGER,
    Problem,
    find_files,
    generate_problems,
    list_popgym_easy,
)

TARGET_BUDGETS = (1000, 1500, 2000, 3000, 4000, 6000, 8000, 12_000, 16_000, 20_000)
MAX_PEER_STEPS = 300_000  # to meet a target
PRACTICAL_BUDGETS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Inventory", "Heating"), (20_000,)),
    **dict.fromkeys(("TMaze", "DoorKey", "Hopper", "HalfCheetah"), (50_000,)),
    "Hallway": (100_000,),
}
# Each mechanism is removed on the tasks that it is meant for.
ABLATION_TASKS = {
    "no-kernel-loss": ("tiger", "RepeatPreviousEasy", "Inventory"),
    "no-readout": ("tiger", "Heating"),
    "no-prior": ("tiger", "paint.95"),
    "random-reservoir": ("tiger", "cheese.95", "Inventory"),
    "no-delays": ("RepeatPreviousEasy", "Heating"),
    "no-traces": ("TMaze",),
    "no-model": ("tiger", "4x3.95"),
    "no-optimism": ("light_maze", "DoorKey"),
    "one-step-returns": ("cartpole-no-velocity", "Inventory"),
    "no-action-gap": ("tiger", "Inventory"),
    "no-validation": ("cartpole-no-velocity", "Heating"),
    "memoryless": ("tiger", "cartpole-no-velocity"),
}


@dataclass(frozen=True)
class Suite:
    problems: Sequence[Problem] = ()
    file_names: Sequence[str] = ()
    create_problems: Callable[[int], Sequence[Problem]] = lambda first_model_seed: ()
    budgets: tuple[int, ...] = (20_000,)
    budget_overrides: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by method or by task
    methods: tuple[str, ...] = ("default", "recurrent-ppo")
    tasks_by_method: dict[str, tuple[str, ...]] = field(default_factory=dict)  # unless tasks are selected
    seed_count: int = 5

    def list_problems(self, first_model_seed: int, task_names: Sequence[str] | None) -> list[Problem]:
        """Reads the index of `.pomdp` files only if `task_names` is None or names one."""
        file_names = [name for name in self.file_names if task_names is None or name in task_names]
        files = find_files(*file_names) if file_names else []
        return [*self.problems, *files, *self.create_problems(first_model_seed)]

    def get_budgets(self, method: str, task: str) -> tuple[int, ...]:
        return self.budget_overrides.get(method) or self.budget_overrides.get(task) or self.budgets


_DEFAULT_ONLY = ("default",)
SUITES = {
    "quick": Suite(TARGETS, ("4x3.95", "paint.95"), budgets=(4000,), methods=_DEFAULT_ONLY, seed_count=3),
    "practical": Suite(
        PRACTICAL, ("Hallway",), budget_overrides=PRACTICAL_BUDGETS, methods=("default", *PEERS)
    ),
    "held-out": Suite(HELD_OUT, methods=("default", *PEERS, *BASELINES)),
    "targets": Suite(
        TARGETS,
        budgets=TARGET_BUDGETS,
        budget_overrides=dict.fromkeys(PEERS, (MAX_PEER_STEPS,)),
        methods=("default", *PPO_PEERS),
    ),
    "small": Suite(file_names=SMALL_FILES),
    "hard": Suite(
        file_names=HARD_FILES, budgets=(500_000,), budget_overrides=dict.fromkeys(PEERS, (100_000,))
    ),
    "light-dark": Suite([LIGHT_DARK], budgets=(100_000, 500_000)),
    "scaling": Suite(
        [TIGER, CARTPOLE],
        ("4x3.95", "Hallway"),
        budgets=(20_000, 200_000),
        budget_overrides={"Hallway": (100_000, 1_000_000)},
        methods=_DEFAULT_ONLY,
        seed_count=3,
    ),
    "ablation": Suite(
        [*TARGETS, LIGHT_DARK, *PRACTICAL],
        (*SMALL_FILES, *HARD_FILES),
        budgets=(4000,),
        budget_overrides=PRACTICAL_BUDGETS | {"light_maze": (20_000,)},
        methods=tuple(LEARNERS),
        tasks_by_method=ABLATION_TASKS | {"default": sum(ABLATION_TASKS.values(), ())},
        seed_count=3,
    ),
    "popgym": Suite(create_problems=lambda _: list_popgym_easy(), budgets=(200_000,), seed_count=1),
    "unseen": Suite(
        create_problems=lambda seed: [*generate_problems(seed), *generate_problems(seed + 1)],
        methods=_DEFAULT_ONLY,
        seed_count=3,
    ),
}
# The ablation reuses these suites' runs of the default method, instead of repeating them.
ABLATION_REFERENCE_SUITES = ("practical", "small")


def get_owning_suite(suite_name: str, method: str, task: str, budget: int) -> str:
    """The suite under which a run is stored."""
    if (suite_name, method) == ("ablation", "default"):
        for name in ABLATION_REFERENCE_SUITES:
            suite = SUITES[name]
            task_names = [*(problem.name for problem in suite.problems), *suite.file_names]
            if task in task_names and budget in suite.get_budgets(method, task):
                return name
    return suite_name
