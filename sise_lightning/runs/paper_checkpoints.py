"""Converts the checkpoints that the papers' methods wrote in formats 1 and 2."""

from typing import Any

import torch

# The first matching prefix applies. Weights without one duplicate the agent's.
WEIGHT_PREFIXES = {
    "agent.": "agent.",
    "fitting.objective.reward.": "fitting.loss.reward_predictor.",
    "fitting.objective.following.": "fitting.loss.next_predictor.",
    "fitting.objective.": "fitting.loss.",
    "control.controller.updates": "actor_critic.loss.update_count",
    "control.controller.": "actor_critic.loss.",
}
ROUND_FIELDS = {
    "length": "length",
    "batches": "batch_count",
    "draws": "draws",
    "uniform": "is_uniform",
    "calibrates": "calibrates",
    "fits": "fits",
    "replays": "recomputes_states",
    "improves": "improves",
}


def _rename_weight(name: str) -> str | None:
    for old_prefix, new_prefix in WEIGHT_PREFIXES.items():
        if name.startswith(old_prefix):
            return new_prefix + name.removeprefix(old_prefix)
    return None


def _convert_rank_state(position: dict[str, Any]) -> dict[str, Any]:
    collector = position["collector"]
    if collector["env"] is not None:  # only the env counted the steps of its episodes
        collector = collector | {"age": torch.tensor(collector["env"]["ages"])}
    return {"schedule": {"collector": collector}, "generators": position["generators"]}


def convert_paper_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """`checkpoint` with the entries of `SISEModule.create_snapshot`."""
    rounds = [{new: plan[old] for old, new in ROUND_FIELDS.items()} for plan in checkpoint["rounds"]]
    return checkpoint | {
        "cycle_count": 0,
        "is_complete": not rounds,
        "weights": {
            new_name: weight
            for name, weight in checkpoint["weights"].items()
            if (new_name := _rename_weight(name))
        },
        # The controller has one optimizer, which comes last.
        "optimizers": [
            {name: states[part] for name, states in checkpoint["descent"].items()}
            for part in (slice(-1), slice(-1, None))
        ],
        "schedule": {"rounds": rounds},
        "rank_states": [_convert_rank_state(position) for position in checkpoint["positions"]],
    }
