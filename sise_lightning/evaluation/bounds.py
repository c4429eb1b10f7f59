"""AIS Def. 2, the approximate dynamic programs (9) and (18), and Theorems 3 and 5, for a finite POMDP.

Expectations given one history are exact. Those given a cell, and all maxima, are over sampled histories.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sise_lightning.evaluation.cells import Cells, TreeMetric
from sise_lightning.evaluation.compressions import Compression
from sise_lightning.tabular import Bounds, FinitePOMDP

MAX_CHUNK_SIZE = 2**21  # numbers in one batch of next states


@dataclass(frozen=True)
class Approximation:
    """The decision process on a state's cells, and its `errors` [histories, actions] against the belief."""

    reward: np.ndarray  # [actions, cells]
    transition: np.ndarray  # [actions, cells, cells]
    start: int
    metric: TreeMetric
    errors: dict[str, np.ndarray]

    def worst(self, name: str) -> float:
        return float(self.errors[name].max())

    def values(self, horizon: int) -> np.ndarray:
        """Eq. 9: row k holds the cells' undiscounted values with k steps left."""
        values = [np.zeros(self.reward.shape[1])]
        for _ in range(horizon):
            values.append((self.reward + self.transition @ values[-1]).max(0))
        return np.array(values)

    def fixed_point(self, discount: float) -> np.ndarray:
        """Of the operator (18), by policy iteration."""
        cells, policy = np.arange(self.reward.shape[1]), self.reward.argmax(0)
        while True:
            system = np.eye(len(cells)) - discount * self.transition[policy, cells]
            value = np.linalg.solve(system, self.reward[policy, cells])
            action_values = self.reward + discount * self.transition @ value
            is_improved = action_values.max(0) > action_values[policy, cells] + 1e-9 * np.abs(value).max()
            if not is_improved.any():
                return value
            policy = np.where(is_improved, action_values.argmax(0), policy)


def compute_observation_probabilities(model: FinitePOMDP, beliefs: np.ndarray) -> np.ndarray:
    """P(next observation | history, action), [actions, histories, observations]."""
    return beliefs @ (model.transition @ model.observation)


def approximate(
    model: FinitePOMDP, compression: Compression, states: np.ndarray, beliefs: np.ndarray
) -> Approximation:
    """`states` and `beliefs` are those of the same sampled histories. Every action is tried at each."""
    size = compression.size
    cells = Cells(states[:, :size], beliefs)
    membership = np.eye(len(cells))[cells(states[:, :size])]
    averaging = (membership / membership.sum(0)).T  # the expectation given a cell
    rewards, transitions, errors = [], [], []
    for action, probabilities in enumerate(compute_observation_probabilities(model, beliefs)):
        next_cells = np.zeros_like(membership)
        branches = np.argwhere(probabilities > 0)
        for chunk in np.array_split(branches, -(-len(branches) * states.shape[1] // MAX_CHUNK_SIZE)):
            history, observations = np.ascontiguousarray(chunk.T)
            next_states = compression.update(
                states[history], np.full(len(observations), action), observations
            )
            np.add.at(
                next_cells, (history, cells(next_states[:, :size])), probabilities[history, observations]
            )
        reward = beliefs @ model.expected_reward[action]
        rewards.append(averaging @ reward)
        transitions.append(averaging @ next_cells)
        difference = next_cells - membership @ transitions[-1]
        errors.append(
            {
                "epsilon": np.abs(reward - membership @ rewards[-1]),
                "delta_observation": np.abs(probabilities - membership @ (averaging @ probabilities)).sum(1),
                "delta_tv": np.abs(difference).sum(1),
                "delta_wasserstein": cells.metric.wasserstein(difference),
            }
        )
    return Approximation(
        np.array(rewards),
        np.array(transitions),
        int(cells(compression.first[None, :size])[0]),
        cells.metric,
        {name: np.stack([each[name] for each in errors], 1) for name in errors[0]},
    )


def _compute_transition_terms(approximation: Approximation, values: np.ndarray) -> dict[str, float]:
    """L_V δ for the functions `values` [k, cells], in the two forms of Def. 2 and section III-A."""
    return {
        "bound_tv": float(np.abs(values).max()) * approximation.worst("delta_tv"),
        "bound_wasserstein": approximation.metric.lipschitz(values)
        * approximation.worst("delta_wasserstein"),
    }


def _compare_with_optimum(estimate: float, optimum: Bounds) -> dict[str, Any]:
    """`error` is a lower bound on the absolute error; it is exact where the planner's bounds have met."""
    return {
        "estimate": estimate,
        "optimal_lower": optimum.lower,
        "optimal_upper": optimum.upper,
        "error": max(0.0, optimum.lower - estimate, estimate - optimum.upper),
    }


def theorem_3(approximation: Approximation, horizon: int, optimum: Bounds) -> dict[str, Any]:
    """Eq. 10 at the first step, with the actual error. `optimum` is undiscounted, over `horizon` steps."""
    values, epsilon = approximation.values(horizon), approximation.worst("epsilon")
    transition_terms = _compute_transition_terms(approximation, values[:-1])
    bounds = {name: (horizon - 1) * (epsilon + term) + epsilon for name, term in transition_terms.items()}
    return _compare_with_optimum(float(values[-1, approximation.start]), optimum) | bounds


def theorem_5(approximation: Approximation, discount: float, optimum: Bounds) -> dict[str, Any]:
    """The same for the infinite-horizon discounted problem."""
    value, epsilon = approximation.fixed_point(discount), approximation.worst("epsilon")
    transition_terms = _compute_transition_terms(approximation, value[None])
    bounds = {name: (epsilon + discount * term) / (1 - discount) for name, term in transition_terms.items()}
    return _compare_with_optimum(float(value[approximation.start]), optimum) | bounds
