"""The planner's bounds for an MDP, whose policy observes every state including the first."""

from collections.abc import Iterator
from itertools import count
from math import inf

import numpy as np

from sise_lightning.tabular.lookahead import BudgetExceededError, Deadline, select_matrix_format
from sise_lightning.tabular.lower_bound import AlphaVectors
from sise_lightning.tabular.model import MAX_CELLS, FinitePOMDP


def sum_discounts(discount: float, step_count: float) -> float:
    """1 + discount + discount² + ..., with `step_count` terms."""
    return step_count if discount == 1 else (1 - discount**step_count) / (1 - discount)


def iterate_values(
    model: FinitePOMDP, horizon: int | None, discount: float, deadline: Deadline
) -> Iterator[tuple[float, float, list[AlphaVectors]]]:
    """After each Bellman backup: a lower bound, an upper bound, and the action values for each stage."""
    transition = select_matrix_format(model.transition.reshape(-1, model.n_states))
    values, actions = np.zeros(model.n_states), np.arange(model.n_actions)
    stages: list[AlphaVectors] = []
    for backup_count in count(1):
        deadline.check()
        if len(stages) * model.expected_reward.size > MAX_CELLS:
            raise BudgetExceededError
        action_values = model.expected_reward + discount * (transition @ values).reshape(model.n_actions, -1)
        change, values = action_values.max(0) - values, action_values.max(0)
        stages = stages if horizon else []
        stages.append(AlphaVectors(action_values, actions))
        # The change of each later backup lies within the discounted range of this one's.
        remaining_weight = discount * sum_discounts(discount, (horizon or inf) - backup_count)
        lower, upper = model.start @ values + remaining_weight * np.array([change.min(), change.max()])
        yield float(lower), float(upper), stages
