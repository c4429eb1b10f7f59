"""A grid whose cells give one observation, except the goal in its south-east corner."""

import numpy as np

from env_plugins.arguments import check_numbers
from sise_lightning.tabular.model import FinitePOMDP, check_size
from sise_lightning.utils.validation import validate_integer

_MOVES = {"north": (-1, 0), "south": (1, 0), "east": (0, 1), "west": (0, -1)}


def grid_4x4(
    rows: int = 4, columns: int = 4, goal_reward: float = 1, discount: float = 0.95, step_limit: int = 300
) -> FinitePOMDP:
    """Moves are deterministic and the border blocks. Any action at the goal moves to a random other cell."""
    cells = validate_integer("rows", rows, 1) * validate_integer("columns", columns, 2)
    check_size(cells, len(_MOVES), 2, "The grid")
    check_numbers(goal_reward=goal_reward)
    cell = np.arange(cells)
    at_goal = cell == cells - 1
    start = ~at_goal / (cells - 1)
    transition = np.zeros((len(_MOVES), cells, cells))
    for action, (down, right) in enumerate(_MOVES.values()):
        row, column = (
            (cell // columns + down).clip(0, rows - 1),
            (cell % columns + right).clip(0, columns - 1),
        )
        transition[action, cell, row * columns + column] = 1
    transition[:, at_goal] = start
    return FinitePOMDP(
        transition,
        np.tile(np.c_[~at_goal, at_goal], (len(_MOVES), 1, 1)),
        goal_reward * at_goal[None, None],
        start,
        discount,
        step_limit,
        action_names=list(_MOVES),
        observation_names=["nothing", "goal"],
    )
