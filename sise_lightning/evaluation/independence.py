"""Selects independent episodes where the copies of a foreign env may share a random stream.

Arrays are [batches, rows]: a batch holds one episode of each copy. Successive episodes of one copy are
independent, so they show how often episodes agree by chance.
"""

import numpy as np

VARIANCE_RATIO_THRESHOLD = 10.0
COLLISION_RATIO_THRESHOLD = 3.0
# Identical batches after which an env counts as deterministic, rather than as one random stream.
DETERMINISTIC_BATCH_COUNT = 8


def _count_equal_pairs(hashes: np.ndarray) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _are_rows_correlated(returns: np.ndarray) -> bool:
    """One-way analysis of variance: do the batches' means vary more than their episodes explain?"""
    returns = returns - returns[0, 0]  # equal returns then have a variance of exactly 0
    between_batches = returns.shape[1] * returns.mean(1).var(ddof=1)
    return bool(between_batches > VARIANCE_RATIO_THRESHOLD * returns.var(1, ddof=1).mean())


def _are_episodes_replayed(hashes: np.ndarray) -> bool:
    """Whether copies repeat one another's episodes much more often than their own."""
    batch_count, row_count = hashes.shape
    within_rows = sum(map(_count_equal_pairs, hashes.T))
    within_rate = (within_rows + 1) / (row_count * batch_count * (batch_count - 1) / 2)
    across_rate = (_count_equal_pairs(hashes) - within_rows) / (hashes.size * (hashes.size - batch_count) / 2)
    return across_rate > COLLISION_RATIO_THRESHOLD * within_rate


def select_independent(hashes: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The flat indices of the episodes to count, given each episode's hash and return."""
    batch_count, row_count = hashes.shape
    indices = np.arange(hashes.size)
    one_per_batch = np.arange(batch_count) * row_count + np.arange(batch_count) % row_count
    if row_count == 1:
        return indices
    if (hashes == hashes[0, 0]).all():
        return indices if batch_count >= DETERMINISTIC_BATCH_COUNT else one_per_batch
    if batch_count == 1:
        return indices
    if (hashes == hashes[:, :1]).all() or _are_rows_correlated(returns):
        return one_per_batch
    if _are_episodes_replayed(hashes):
        return np.sort(np.unique(hashes, return_index=True)[1])
    return indices
