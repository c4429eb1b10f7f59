"""Random finite POMDPs that require memory."""

import numpy as np

from sise_lightning.tabular.model import FinitePOMDP, check_size
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.validation import validate_integer


def random_pomdp(
    seed: int,
    states: int = 8,
    actions: int = 3,
    observations: int = 3,
    *,
    slip: float = 0.1,
    noise: float = 0.1,
    discount: float = 0.95,
    step_limit: int | None = None,
) -> FinitePOMDP:
    """Aliased states have different optimal actions, and the history distinguishes them.

    Each action permutes the states, except that with probability `slip` it leads to a second, fixed state.
    Each state emits one observation, which it shares with others, or with probability `noise` a random one.
    In each state one action has reward 1, and the others a reward from -1 to 0.
    """
    for name, size in (("states", states), ("actions", actions), ("observations", observations)):
        validate_integer(name, size, 1)
    check_size(states, actions, observations, "The model")
    if not (0 <= slip <= 1 and 0 <= noise <= 1):
        raise InputError(f"slip and noise must be from 0 to 1, not {slip} and {noise}.")
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    state = np.arange(states)

    transition = np.zeros((actions, states, states))
    for matrix in transition:
        matrix[state, rng.permutation(states)] = 1 - slip
        matrix[state, rng.integers(states, size=states)] += slip
    rank, label = np.divmod(state, observations)
    observation = np.full((actions, states, observations), noise / observations)
    observation[:, state, label] += 1 - noise
    reward = -rng.random((actions, states))
    reward[(rank + rng.integers(actions, size=observations)[label]) % actions, state] = 1
    return FinitePOMDP(transition, observation, reward, discount=discount, step_limit=step_limit)
