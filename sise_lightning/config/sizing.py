"""Default sizes, as smooth functions of the spaces and the budget."""

from typing import TYPE_CHECKING, NamedTuple

from sise_lightning.config.constants import CONSTANTS

if TYPE_CHECKING:
    from sise_lightning.envs.spaces import ActionCodec


class Sizes(NamedTuple):
    units: int
    delays: int
    hidden: int


def get_default_num_envs(steps: int, episode_length: int | None) -> int:
    """Each env should finish many episodes. Where their length is unknown, there are few envs."""
    if episode_length is None:
        return max(1, min(16, round((steps / 5000) ** 0.5)))
    return max(1, round(min(steps / (25 * episode_length), (steps / 80) ** 0.5, 64)))


def get_default_sizes(steps: int, input_size: int, actions: ActionCodec) -> Sizes:
    complexity = (input_size / 16) ** 0.5 * actions.components**0.5 * (steps / 20_000) ** 0.5
    growth = min(2.0, max(1.0, complexity**0.7))
    units, hidden = (8 * round(size * growth / 8) for size in (CONSTANTS.units, CONSTANTS.hidden_size))
    return Sizes(units, min(CONSTANTS.delays, max(0, 2 * CONSTANTS.hidden_size // input_size - 1)), hidden)
