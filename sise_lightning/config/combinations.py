"""Which memories, objectives, controllers and schedules work together."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sise_lightning.config.schema import Config

ON_POLICY = ("iterations", "alternating")
WITH_WEIGHTS = ("reservoir", "echo-state", "recurrent", "plugin")
# For a section of one kind, the kinds that another section must have.
NEEDS: dict[tuple[str, str], dict[str, tuple[str, ...]]] = {
    ("control", "actor-critic"): {"schedule": ("interleaved",)},
    ("control", "online-actor-critic"): {"schedule": ON_POLICY},
    ("control", "reinforce"): {"schedule": ON_POLICY},
    ("objective", "kernel-density"): {"schedule": ("interleaved",)},
    ("control", "plugin"): {"schedule": ("interleaved",)},
    ("objective", "plugin"): {"schedule": ("interleaved",)},
    ("memory", "belief"): {"encoder": ("default",)},
    ("objective", "scalar-density"): {"schedule": ("alternating",), "memory": WITH_WEIGHTS},
    ("objective", "ais"): {"schedule": ("iterations",), "memory": WITH_WEIGHTS},
}


def find_conflict(config: Config) -> str | None:
    """Why the parts that `config` names cannot train together, if they cannot."""
    for (section, kind), needs in NEEDS.items():
        for other, allowed in needs.items():
            found = getattr(config, other).kind
            if getattr(config, section).kind == kind and found not in allowed:
                options = " or ".join(map(repr, allowed))
                return f"{section}.kind '{kind}' needs {other}.kind {options}, not '{found}'"
    memory, objective, control, schedule = config.memory, config.objective, config.control, config.schedule
    if control.kind == "reinforce" and control.train_memory and memory.kind not in WITH_WEIGHTS:
        return f"control.train_memory needs a memory with weights, and memory.kind '{memory.kind}' has none"
    if control.kind == "reinforce" and control.trace < 1 and control.baseline == "none":
        return "control.trace below 1 needs control.baseline 'state' or 'history'"
    if schedule.kind == "iterations" and schedule.exploration and objective.kind == "none":
        return "schedule.exploration gathers data for an objective, and objective.kind is 'none'"
    if getattr(schedule, "annealing", 0) and getattr(control, "decay_updates", None):
        return "schedule.annealing and control.decay_updates both set the learning rates; use one of them"
    if memory.kind == "echo-state" and memory.activation == "relu" and objective.kind == "kernel-density":
        return "objective.kind 'kernel-density' needs a bounded memory.activation, 'tanh' or 'sigmoid'"
    return None
