"""The names of the methods, and the settings of the learner's variants."""

from typing import Any

from benchmarks.control.problems import Problem

ABLATIONS: dict[str, dict[str, Any]] = {
    "no-kernel-loss": {"objective.kernel_weight": 0},
    "no-readout": {"objective.readout_weight": 0, "control.use_model": False},  # the readout is the model
    "no-prior": {"objective.prior": 0},
    "random-reservoir": {"config": "random-reservoir"},
    "no-delays": {"memory.delays": 0},
    "no-traces": {"memory.traces": 0},
    "no-model": {"control.use_model": False},
    "no-optimism": {"control.optimism": 0},
    "one-step-returns": {"control.trace": 0},
    "no-action-gap": {"control.action_gap": 0},
    "no-validation": {"schedule.validation_share": 0},
    "memoryless": {"config": "memoryless"},
}
LEARNERS: dict[str, dict[str, Any]] = {"default": {}, **ABLATIONS}
PPO_PEERS = ("recurrent-ppo", "stacked-ppo")
PEERS = (*PPO_PEERS, "stacked-sac")
BASELINES = ("rule", "random")
METHODS = (*LEARNERS, *PEERS, *BASELINES)


def is_applicable(method: str, problem: Problem) -> bool:
    """Stable-Baselines3 has no mixed actions, and its SAC has only continuous ones."""
    if method == "stacked-sac":
        return problem.action_kind == "continuous"
    if method == "rule":
        return problem.create_rule is not None
    return method not in PEERS or problem.action_kind != "mixed"
