"""The planner's upper bound: an MDP on finitely many beliefs, whose value is at least the POMDP's."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sise_lightning.tabular.belief import predict_states
from sise_lightning.tabular.interpolation import find_min_cost_mixtures
from sise_lightning.tabular.lookahead import BudgetExceededError, Deadline, compute_children, hash_beliefs
from sise_lightning.tabular.model import MAX_CELLS, FinitePOMDP

_MAX_SWEEPS = 100


class UpperBound:
    """Its nodes are the S one-hot beliefs, the start belief, and those added since.

    After a step, the true next belief is replaced by a random node whose mean is that belief. This can only
    tell the agent more, so the MDP's value bounds the optimum for every horizon and discount. Row
    `node * A + action` of `_transitions` is the distribution of that node. At first it reveals the state.
    """

    def __init__(self, model: FinitePOMDP, discount: float, deadline: Deadline) -> None:
        self._model, self._discount, self._deadline = model, discount, deadline
        states = model.n_states
        self._points = np.empty((0, states))
        self._nodes = {key: s for s, key in enumerate(hash_beliefs(sparse.eye_array(states, format="csr")))}
        self._rewards = model.expected_reward.T
        self._transitions = sparse.vstack(
            [
                sparse.csr_array(model.transition[:, chunk].swapaxes(0, 1).reshape(-1, states))
                for chunk in deadline.iterate_chunks(states, model.n_actions * states)
            ],
            format="csr",
        )
        # Per node: the infinite-horizon value, or a weighted mean over the steps of a finite horizon.
        self.values = np.full(states, model.expected_reward.max() / (1 - discount) if discount < 1 else 0.0)
        # Per row of `_transitions`: discounted visits under the MDP's best policy.
        self._visits: np.ndarray = np.zeros(0)
        self._priorities = np.zeros(0)
        (key,) = hash_beliefs(model.start[None])
        if key not in self._nodes:
            self._add_nodes(model.start[None], self.values[:1])
        self._start = self._nodes[key]

    @property
    def point_count(self) -> int:
        return len(self._points)

    def solve_infinite_horizon(self) -> float:
        """Value iteration from above, so that every iterate is a bound. Returns the bound at the start."""
        for _ in range(_MAX_SWEEPS):
            action_values = self._compute_action_values(self.values)
            previous_values, self.values = self.values, np.minimum(self.values, action_values.max(axis=0))
            if (previous_values - self.values).max() <= 1e-7 * (1 - self._discount) * abs(
                self.values[self._start]
            ):
                break
        rows = self._get_best_rows(action_values)
        transposed = self._discount * self._transitions[rows].T
        visits = occupancy = np.eye(1, len(rows), self._start)[0]
        for _ in range(_MAX_SWEEPS):
            self._deadline.check()
            occupancy = transposed @ occupancy
            visits = visits + occupancy
        self._visits = np.bincount(rows, visits, self._transitions.shape[0])
        return float(self.values[self._start])

    def solve_finite_horizon(self, weights: np.ndarray) -> float:
        """Backward induction over `len(weights)` steps. `values` weighs t steps left by `weights[t]`."""
        values, mean, best_rows = np.zeros_like(self.values), np.zeros_like(self.values), []
        if len(weights) * len(values) > MAX_CELLS:
            raise BudgetExceededError
        for weight in weights:
            mean += weight * values
            action_values = self._compute_action_values(values)
            values = action_values.max(axis=0)
            best_rows.append(self._get_best_rows(action_values))
        self.values, self._visits = mean, np.zeros(self._transitions.shape[0])
        transposed, occupancy = self._discount * self._transitions.T, np.eye(1, len(values), self._start)[0]
        for rows in reversed(best_rows):
            self._deadline.check()
            row_occupancy = np.bincount(rows, occupancy, len(self._visits))
            self._visits += row_occupancy
            occupancy = transposed @ row_occupancy
        return float(values[self._start])

    def refine(self, count: int, lower: Callable[[sparse.csr_array], np.ndarray]) -> np.ndarray:
        """Tightens the most visited transitions, and adds up to `count` nodes by their gap to `lower`.

        Returns the beliefs that the lower bound should try too.
        """
        actions = self._model.n_actions
        # Visits accumulate until a transition is tightened, so that rare ones are also selected.
        self._priorities = (
            np.pad(self._priorities, (0, len(self._visits) - len(self._priorities))) + self._visits
        )
        rows = np.argsort(-self._priorities)[: min(6 * count, np.count_nonzero(self._priorities))]
        self._priorities[rows] = 0
        visited = self._get_beliefs(np.unique(rows // actions))
        children = compute_children(self._model, self._predict_states(rows), rows % actions, self._deadline)
        mixtures = find_min_cost_mixtures(children.beliefs, self._points, self.values, self._deadline)
        upper = mixtures @ self.values
        weighted_gaps = (
            self._visits[rows[children.pair]] * children.probability * (upper - lower(children.beliefs))
        )
        keys, old_node_count = hash_beliefs(children.beliefs), len(self.values)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weighted_gaps = np.bincount(inverse, weighted_gaps) * [keys[i] not in self._nodes for i in first]
        best = np.argsort(-weighted_gaps)[:count]
        new = first[best[weighted_gaps[best] > 1e-3 * weighted_gaps.max()]]
        beliefs = children.beliefs[new].toarray()
        self._add_nodes(beliefs, upper[new])

        # A belief that is itself a node moves to that node.
        nodes = np.array([self._nodes.get(key, -1) for key in keys])
        (linked,) = np.nonzero((nodes >= 0) & (self.values[nodes] <= upper + self._get_tolerance()))
        mixtures.resize((len(upper), len(self.values)))
        mixtures = _replace_rows(
            mixtures, linked, sparse.eye_array(len(self.values), format="csr")[nodes[linked]]
        )
        self._set_transitions(rows, children.compute_expectation(mixtures))
        if len(new):
            rows = np.arange(old_node_count * actions, len(self.values) * actions)
            children = compute_children(
                self._model, self._predict_states(rows), rows % actions, self._deadline
            )
            mixtures = find_min_cost_mixtures(children.beliefs, self._points, self.values, self._deadline)
            self._set_transitions(rows, children.compute_expectation(mixtures))
        return np.vstack([visited, beliefs])

    def _add_nodes(self, beliefs: np.ndarray, values: np.ndarray) -> None:
        if self._points.size + beliefs.size > MAX_CELLS:
            raise BudgetExceededError
        states, old_node_count = self._model.n_states, len(self.values)
        self._nodes.update({key: old_node_count + i for i, key in enumerate(hash_beliefs(beliefs))})
        self._points = np.vstack([self._points, beliefs])
        self.values = np.r_[self.values, values]
        self._rewards = np.vstack([self._rewards, beliefs @ self._model.expected_reward.T])
        fully_observed = sparse.csr_array(
            (beliefs @ self._model.transition).swapaxes(0, 1).reshape(-1, states)
        )
        for transitions in (self._transitions, fully_observed):
            transitions.resize((transitions.shape[0], len(self.values)))
        self._transitions = sparse.vstack([self._transitions, fully_observed], format="csr")

    def _set_transitions(self, rows: np.ndarray, transitions: sparse.csr_array) -> None:
        is_no_worse = (
            transitions @ self.values <= self._transitions[rows] @ self.values + self._get_tolerance()
        )
        self._transitions = _replace_rows(self._transitions, rows[is_no_worse], transitions[is_no_worse])

    def _get_tolerance(self) -> float:
        return 1e-12 * np.abs(self.values).max()

    def _get_beliefs(self, nodes: np.ndarray) -> np.ndarray:
        states = self._model.n_states
        beliefs = (nodes[:, None] == np.arange(states)).astype(float)
        beliefs[nodes >= states] = self._points[nodes[nodes >= states] - states]
        return beliefs

    def _predict_states(self, rows: np.ndarray) -> np.ndarray:
        nodes, actions = np.divmod(rows, self._model.n_actions)
        return predict_states(self._model, self._get_beliefs(nodes), actions)

    def _compute_action_values(self, next_values: np.ndarray) -> np.ndarray:
        """[A, nodes], laid out so that the maximum over actions is fast."""
        self._deadline.check()
        future = (self._transitions @ next_values).reshape(self._rewards.shape)
        return np.ascontiguousarray((self._rewards + self._discount * future).T)

    @staticmethod
    def _get_best_rows(action_values: np.ndarray) -> np.ndarray:
        actions, nodes = action_values.shape
        return np.arange(nodes) * actions + action_values.argmax(axis=0)


def _replace_rows(matrix: sparse.csr_array, rows: np.ndarray, new: sparse.csr_array) -> sparse.csr_array:
    source = np.arange(matrix.shape[0])
    source[rows] = matrix.shape[0] + np.arange(len(rows))
    return sparse.vstack([matrix, new], format="csr")[source]
