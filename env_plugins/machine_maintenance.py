"""A machine with a hidden wear level, which can be inspected, repaired or replaced."""

from collections.abc import Sequence

import numpy as np

from env_plugins.arguments import check_numbers
from sise_lightning.tabular.model import FinitePOMDP, check_size
from sise_lightning.utils.errors import InputError

_RUN, _INSPECT, _REPAIR, _REPLACE = range(4)


def machine_maintenance(
    run_costs: Sequence[float] = (0, 1, 3, 6),
    repair_costs: Sequence[float] = (2, 3, 5, 8),
    inspect_cost: float = 3,
    replace_cost: float = 6,
    wear_probability: float = 0.1,
    discount: float = 0.95,
    step_limit: int = 300,
) -> FinitePOMDP:
    """The costs are listed by wear level, best first.

    State `level` means that the level was just shown, and `levels + level` that the machine has run since.
    Repair and replacement work only in the first kind; in the second they act as an inspection.
    """
    if not (np.ndim(run_costs) == np.ndim(repair_costs) == 1 and len(run_costs) == len(repair_costs) > 0):
        raise InputError(
            "run_costs and repair_costs must be lists of one length, with a cost per wear level."
        )
    for run_cost, repair_cost in zip(run_costs, repair_costs, strict=True):
        check_numbers(run_costs=run_cost, repair_costs=repair_cost)
    check_numbers(inspect_cost=inspect_cost, replace_cost=replace_cost)
    check_numbers(0, 1, wear_probability=wear_probability)
    levels = len(run_costs)
    check_size(2 * levels, 4, levels + 1, "The machine")
    state = np.arange(2 * levels)
    level, is_observed = state % levels, state < levels

    transition = np.zeros((4, 2 * levels, 2 * levels))
    transition[_RUN, state, levels + level] = 1 - wear_probability
    transition[_RUN, state, levels + np.minimum(level + 1, levels - 1)] += wear_probability
    transition[_INSPECT, state, level] = 1
    transition[_REPAIR, state, np.where(is_observed, 0, level)] = 1
    transition[_REPLACE] = transition[_REPAIR]

    cost = np.full((4, 2 * levels), float(inspect_cost))
    cost[_RUN] = np.take(run_costs, level)
    cost[_REPAIR, is_observed] = repair_costs
    cost[_REPLACE, is_observed] = replace_cost
    return FinitePOMDP(
        transition,
        np.tile(np.eye(levels + 1)[np.minimum(state, levels)], (4, 1, 1)),
        0 - cost,
        state == 0,
        discount,
        step_limit,
        start_observation=0,
        state_names=[f"level-{index}-{kind}" for kind in ("shown", "unseen") for index in range(levels)],
        action_names=["run", "inspect", "repair", "replace"],
        observation_names=[*(f"level-{index}" for index in range(levels)), "unknown"],
    )
