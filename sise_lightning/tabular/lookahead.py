"""One-step lookahead from many beliefs, in chunks that check a deadline. Both bounds use it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from sise_lightning.tabular.model import FinitePOMDP

_MAX_CHUNK_SIZE = 500_000  # small enough for the cache, and to notice a deadline within milliseconds


class BudgetExceededError(Exception):
    """Planning has used up its time or its memory."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() > self._deadline:
            raise BudgetExceededError

    def iterate_chunks(self, count: int, item_size: int) -> Iterator[slice]:
        size = max(1, _MAX_CHUNK_SIZE // item_size)
        for first in range(0, count, size):
            self.check()
            yield slice(first, min(first + size, count))


@dataclass
class Children:
    """The beliefs that can follow some (belief, action) pairs, one for each possible observation."""

    pair: np.ndarray
    observation: np.ndarray
    probability: np.ndarray
    beliefs: sparse.csr_array

    def compute_expectation(self, rows: sparse.csr_array) -> sparse.csr_array:
        """For each pair, the expectation of its children's rows."""
        return sparse.csr_array((self.probability, (self.pair, np.arange(len(self.pair))))) @ rows


def compute_children(
    model: FinitePOMDP, predicted: np.ndarray, actions: np.ndarray, deadline: Deadline
) -> Children:
    """`predicted` holds each pair's distribution of the next state."""
    parts = []
    for chunk in deadline.iterate_chunks(len(actions), model.n_states * model.n_observations):
        pair, state = np.nonzero(predicted[chunk])
        joint = predicted[chunk][pair, state, None] * model.observation[actions[chunk][pair], state]
        entry, observation = np.nonzero(joint)
        cells = (pair[entry] * model.n_observations + observation, state[entry])
        shape = ((chunk.stop - chunk.start) * model.n_observations, model.n_states)
        parts.append(sparse.csr_array((joint[entry, observation], cells), shape=shape))
    stacked = sparse.vstack(parts, format="csr")
    probability = stacked.sum(axis=1)
    possible_rows = np.flatnonzero(probability)
    beliefs = stacked[possible_rows]
    beliefs.data /= np.repeat(probability[possible_rows], np.diff(beliefs.indptr))
    pair, observation = np.divmod(possible_rows, model.n_observations)
    return Children(pair, observation, probability[possible_rows], beliefs)


def select_matrix_format(matrix: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
    """The matrix as a dense or a sparse array, whichever multiplies faster."""
    is_sparse = sparse.issparse(matrix)
    nonzero_count = matrix.size if is_sparse else np.count_nonzero(matrix)
    if matrix.shape[1] > 32 and nonzero_count < 0.08 * matrix.shape[0] * matrix.shape[1]:
        return sparse.csr_array(matrix)
    return sparse.csr_array(matrix).toarray() if is_sparse else matrix


def hash_beliefs(beliefs: np.ndarray | sparse.csr_array) -> list[complex]:
    """Two fixed random projections: collisions are negligible, and rounding errors rarely change them."""
    return (beliefs @ _get_projections(beliefs.shape[1])).round(12).view(complex)[:, 0].tolist()


@cache
def _get_projections(states: int) -> np.ndarray:
    return np.random.default_rng(0).random((states, 2))
