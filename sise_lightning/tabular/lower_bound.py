"""The planner's lower bound: point-based backups of alpha vectors, which hold the values of plans."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from sise_lightning.tabular.belief import update_belief
from sise_lightning.tabular.lookahead import (
    BudgetExceededError,
    Deadline,
    compute_children,
    hash_beliefs,
    select_matrix_format,
)
from sise_lightning.tabular.model import MAX_CELLS, FinitePOMDP

_EVALUATION_SWEEPS = 30
_TRAJECTORY_LENGTH = 30


@dataclass(frozen=True)
class AlphaVectors:
    """K plans: `values` [K, S] from each state, and the `actions` [K] that they begin with."""

    values: np.ndarray
    actions: np.ndarray

    def compute_values(self, beliefs: np.ndarray | sparse.csr_array) -> np.ndarray:
        return (beliefs @ self.values.T).max(axis=-1)

    def select_actions(self, beliefs: np.ndarray) -> np.ndarray:
        return self.actions[(beliefs @ self.values.T).argmax(axis=-1)]


class LowerBound:
    """A growing set of beliefs, and the best plans found for them."""

    def __init__(self, model: FinitePOMDP, discount: float, deadline: Deadline) -> None:
        self._model, self._discount, self._deadline = model, discount, deadline
        self._transitions = [select_matrix_format(matrix) for matrix in model.transition]
        self._emissions = [sparse.csr_array(matrix) for matrix in model.observation]
        self._point_indices: dict[complex, int] = {}  # of the points, by key
        self._child_keys: list[complex] = []
        self._points = np.empty((0, model.n_states))
        self._child_indices = np.empty(0, dtype=int)  # per child belief: its index in [points, A, O]
        self._probabilities = np.empty(0)
        self._children = sparse.csr_array((0, model.n_states))
        self._vectors: AlphaVectors | None = None
        self.add(model.start[None])

    def add(self, beliefs: np.ndarray) -> None:
        model = self._model
        new_rows = {key: i for i, key in enumerate(hash_beliefs(beliefs)) if key not in self._point_indices}
        if not new_rows:
            return
        beliefs = beliefs[list(new_rows.values())]
        item_size = model.n_actions * max(model.n_states, model.n_observations)
        if max(self._children.nnz, (len(self._points) + len(beliefs)) * item_size) > MAX_CELLS:
            raise BudgetExceededError
        predicted = np.hstack([beliefs @ matrix for matrix in self._transitions]).reshape(-1, model.n_states)
        children = compute_children(
            model, predicted, np.arange(len(predicted)) % model.n_actions, self._deadline
        )
        pair = len(self._points) * model.n_actions + children.pair
        self._child_indices = np.r_[self._child_indices, pair * model.n_observations + children.observation]
        self._probabilities = np.r_[self._probabilities, children.probability]
        self._children = sparse.vstack([self._children, children.beliefs], format="csr")
        self._child_matrix = select_matrix_format(self._children)
        self._points = np.vstack([self._points, beliefs])
        self._point_matrix = select_matrix_format(self._points)
        self._point_indices.update(
            zip(new_rows, range(len(self._point_indices), len(self._points)), strict=True)
        )
        self._child_keys += hash_beliefs(children.beliefs)

    def explore(self, vectors: AlphaVectors, count: int, rng: np.random.Generator) -> None:
        """Add up to `count` beliefs from trajectories that are epsilon-greedy for `vectors`."""
        model, trajectory_count = self._model, 1 + count // 8
        beliefs, visited = np.tile(model.start, (trajectory_count, 1)), []
        for _ in range(_TRAJECTORY_LENGTH):
            self._deadline.check()
            random_actions = rng.integers(model.n_actions, size=trajectory_count)
            actions = np.where(
                rng.random(trajectory_count) < 0.1, random_actions, vectors.select_actions(beliefs)
            )
            next_states = _sample_categorical(
                model.transition[actions, _sample_categorical(beliefs, rng)], rng
            )
            beliefs = update_belief(
                model, beliefs, actions, _sample_categorical(model.observation[actions, next_states], rng)
            )
            visited.append(beliefs)
        shuffled = rng.permutation(np.vstack(visited))
        self.add(shuffled[[key not in self._point_indices for key in hash_beliefs(shuffled)]][:count])

    def solve_infinite_horizon(self) -> AlphaVectors:
        """One step of policy iteration, which never lowers the value of a point."""
        previous = self._vectors or self._compute_blind_vectors()
        actions, successors = self._find_best_plans(previous.values)
        plans, plan_of_point = _find_unique_plans(actions, successors)
        backed_up = AlphaVectors(
            self._back_up(actions[plans], successors[plans], previous.values), actions[plans]
        )
        candidates = [
            self._evaluate_policy_graph(actions, plans, backed_up.values[plan_of_point]),
            backed_up,
            previous,
        ]
        values, actions = (
            np.vstack([v.values for v in candidates]),
            np.concatenate([v.actions for v in candidates]),
        )
        best = np.unique(self._find_best_vectors(self._point_matrix, values)[0])
        self._vectors = AlphaVectors(values[best], actions[best])
        return self._vectors

    def solve_finite_horizon(self, horizon: int) -> list[AlphaVectors]:
        """Backward induction. Item t holds the plans for t steps left."""
        stages, element_count = [AlphaVectors(np.zeros((1, self._model.n_states)), np.zeros(1, dtype=int))], 0
        for _ in range(horizon):
            actions, successors = self._find_best_plans(stages[-1].values)
            plans, _ = _find_unique_plans(actions, successors)
            values = self._back_up(actions[plans], successors[plans], stages[-1].values)
            stages.append(AlphaVectors(values, actions[plans]))
            if (element_count := element_count + values.size) > MAX_CELLS:
                raise BudgetExceededError
        return stages

    def _evaluate_policy_graph(
        self, actions: np.ndarray, unique_points: np.ndarray, values: np.ndarray
    ) -> AlphaVectors:
        """Many cheap backups along a graph that links the points, given each one's action and vector.

        A child belief leads to its own point if it has one, and else to the point with its best vector.
        """
        model, count = self._model, len(actions)
        pair, observation = np.divmod(self._child_indices, model.n_observations)
        point, action = np.divmod(pair, model.n_actions)
        (selected_children,) = np.nonzero(action == actions[point])
        targets = np.array([self._point_indices.get(self._child_keys[i], -1) for i in selected_children])
        unlinked_children = self._child_matrix[selected_children[targets < 0]]
        targets[targets < 0] = unique_points[
            self._find_best_vectors(unlinked_children, values[unique_points])[0]
        ]
        successors = unique_points[self._get_default_successors(values[unique_points])][actions]
        successors[point[selected_children], observation[selected_children]] = targets
        graph = sparse.csr_array(
            (np.ones(len(selected_children)), (point[selected_children], targets)), shape=(count, count)
        )
        reached = breadth_first_order(graph, 0, return_predecessors=False)
        for _ in range(_EVALUATION_SWEEPS):
            values[reached] = self._back_up(actions[reached], successors[reached], values)
        return AlphaVectors(values[reached], actions[reached])

    def _get_default_successors(self, values: np.ndarray) -> np.ndarray:
        """The successor vectors [A, O] for observations of probability 0 at a plan's own point."""
        return np.array([(values @ emission).argmax(axis=0) for emission in self._model.observation])

    def _compute_blind_vectors(self) -> AlphaVectors:
        """Bounds on the value of taking one action forever."""
        rewards = self._model.expected_reward
        values = np.broadcast_to(rewards.min(axis=1, keepdims=True) / (1 - self._discount), rewards.shape)
        for _ in range(_EVALUATION_SWEEPS):
            self._deadline.check()
            future_values = [matrix @ row for matrix, row in zip(self._transitions, values, strict=True)]
            values = rewards + self._discount * np.array(future_values)
        return AlphaVectors(values, np.arange(len(values)))

    def _find_best_vectors(
        self, beliefs: np.ndarray | sparse.csr_array, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each belief, which vector is best, and its value."""
        best_indices, value = np.empty(beliefs.shape[0], dtype=int), np.empty(beliefs.shape[0])
        columns = np.ascontiguousarray(values.T)
        for chunk in self._deadline.iterate_chunks(len(best_indices), len(values)):
            scores = beliefs[chunk] @ columns
            best_indices[chunk] = scores.argmax(axis=1)
            value[chunk] = scores[np.arange(len(scores)), best_indices[chunk]]
        return best_indices, value

    def _find_best_plans(self, next_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the best action [N] and the successor vector for each observation [N, O]."""
        model, count = self._model, len(self._points)
        best_indices, value = self._find_best_vectors(self._child_matrix, next_values)
        future_values = np.bincount(
            self._child_indices // model.n_observations, self._probabilities * value, count * model.n_actions
        )
        immediate = self._point_matrix @ model.expected_reward.T
        actions = (immediate + self._discount * future_values.reshape(count, -1)).argmax(axis=1)
        successors = np.tile(self._get_default_successors(next_values), (count, 1, 1))
        successors.flat[self._child_indices] = best_indices
        return actions, successors[np.arange(count), actions]

    def _back_up(self, actions: np.ndarray, successors: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        """The value [K, S] of taking `actions[k]`, then following vector `successors[k, o]`."""
        values = self._model.expected_reward[actions]
        for action in np.unique(actions):
            emission, plans = self._emissions[action], np.flatnonzero(actions == action)
            states = np.repeat(np.arange(self._model.n_states), np.diff(emission.indptr))
            for chunk in self._deadline.iterate_chunks(len(plans), emission.nnz):
                weighted_values = (
                    next_values[successors[plans[chunk]][:, emission.indices], states] * emission.data
                )
                future_values = np.add.reduceat(weighted_values, emission.indptr[:-1], axis=1)
                values[plans[chunk]] += self._discount * (self._transitions[action] @ future_values.T).T
        return values


def _find_unique_plans(actions: np.ndarray, successors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index of each unique plan, and each plan's index among the unique ones."""
    plans = np.column_stack([actions, successors])
    as_bytes = plans.view(f"V{plans.shape[1] * plans.itemsize}")[:, 0]  # much faster than `axis=0`
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


def _sample_categorical(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (probabilities.cumsum(axis=1) > rng.random((len(probabilities), 1))).argmax(axis=1)
