"""The tasks and methods of each experiment."""

from dataclasses import dataclass
from typing import Any

from sise_lightning.analysis.statistics import Summary

type Settings = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    variant: str  # "printed" or "tuned"
    settings: Settings
    seed_count: int = 3
    tasks: tuple[str, ...] = ()  # empty for all tasks of the experiment

    @property
    def label(self) -> str:
        return f"{self.name} {self.variant}"


@dataclass(frozen=True)
class Experiment:
    tasks: dict[str, Settings]
    methods: list[Method]
    plotted_variants: tuple[str, ...] = ("printed", "tuned")
    summary: Summary = "median"
    score: str = "discounted_return"


MEMORYLESS = {"config": "sise-tuned", "memory.kind": "none", "objective.kind": "none"}
# Five collections of N x L = 600,000 steps, and the tuned presets' 400,000 steps for Algorithm 2.
FULL_SIZE_SISE = {"config": "sise-paper", "steps": 3_400_000, "schedule.fitting_share": 0.9}
AIS_TASKS = {
    name: {"env": name, "step_limit": 300, "episodes": 500} for name in ("voicemail", "tiger", "grid-4x4")
}
SHORT_PRINTED = {"config": "ais-paper", "steps": 12_000}  # 40 iterations are enough to show the collapse
FAST_MEMORY = {
    "config": "ais-tuned",
    "steps": 200_000,
    "objective.learning_rate": 0.01,
    "schedule.annealing": 0,
}
SLOW_OBSERVATION = {"objective.target": "observation", "objective.learning_rate": 0.01}
STATE_TARGET = {"objective.target": "state", "objective.reward_weight": 0.99}

EXPERIMENTS = {
    "sise": Experiment(
        # The paper's history includes rewards. They are informative only on light-dark.
        tasks={
            "cartpole": {"env": "cartpole", "episodes": 100},
            "tiger": {"env": "tiger", "episodes": 20_000},
            "light-dark": {"env": "light-dark", "episodes": 500, "observe_reward": True},
        },
        methods=[
            Method("SISE", "tuned", {"config": "sise-tuned"}),
            Method("AIS", "tuned", {"config": "ais-tuned"}),
            Method("memoryless", "tuned", MEMORYLESS),
            Method("SISE", "printed", FULL_SIZE_SISE, seed_count=1, tasks=("tiger",)),
        ],
        plotted_variants=("tuned",),
        summary="mean",
        score="return",
    ),
    "ais": Experiment(
        tasks=AIS_TASKS,
        methods=[
            Method("AIS", "tuned", {"config": "ais-tuned"}),
            Method("RPG", "tuned", {"config": "rpg-tuned"}),
            Method("AIS", "printed", {"config": "ais-paper"}),
            Method("RPG", "printed", {"config": "rpg"}),
        ],
    ),
    "collapse": Experiment(
        tasks={"grid-4x4": AIS_TASKS["grid-4x4"] | {"episodes": 2, "trainer.curve_points": 0}},
        methods=[
            Method(name, variant, settings)
            for name, variant, settings in (
                ("unchanged", "printed", SHORT_PRINTED),
                ("one env", "printed", SHORT_PRINTED | {"num_envs": 1, "steps": 6000}),
                ("mean reduction", "printed", SHORT_PRINTED | {"objective.reduction": "mean"}),
                ("memory rate 0.01", "printed", SHORT_PRINTED | {"objective.learning_rate": 0.01}),
                ("observation target", "printed", SHORT_PRINTED | {"objective.target": "observation"}),
                ("observation target, rate 0.01", "printed", SHORT_PRINTED | SLOW_OBSERVATION),
                ("fast memory, state target", "tuned", FAST_MEMORY | STATE_TARGET),
                ("fast memory", "tuned", FAST_MEMORY),
                ("fast memory, then frozen", "tuned", FAST_MEMORY | {"schedule.exploration": 0.3}),
            )
        ],
    ),
}
