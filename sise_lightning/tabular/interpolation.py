"""Writes beliefs as minimum-cost mixtures of known ones, by a batched simplex method."""

import numpy as np
from scipy import sparse

from sise_lightning.tabular.lookahead import Deadline

_MAX_PIVOTS = 24
_MIN_PIVOT = 1e-7
_ROUNDING_TOLERANCE = 1e-13


def find_min_cost_mixtures(
    targets: sparse.csr_array, points: np.ndarray, values: np.ndarray, deadline: Deadline
) -> sparse.csr_array:
    """Weights [M, S + N] that mix the S one-hot beliefs and the N `points` into each of the M `targets`.

    `values` [S + N] are the costs. Every result is a valid mixture, even where the search stops before the
    optimum, so a convex function at a target is at most the same mixture of bounds on that function.
    """
    states = targets.shape[1]
    point_gains = points @ values[:states] - values[states:]
    improving_points = np.flatnonzero(point_gains > 0)
    support = np.diff(targets.indptr).max()
    # Targets with similar supports are grouped, so that each chunk has few states and few points.
    order = np.lexsort((np.diff(targets.indptr), targets.indices[targets.indptr[:-1]]))
    targets, points, point_gains = targets[order], points[improving_points], point_gains[improving_points]
    entries = []
    for chunk in deadline.iterate_chunks(len(order), max(len(improving_points), 4 * support**2, states)):
        block = targets[chunk].toarray()
        is_in_support = block.any(axis=0)
        feasible_points = np.flatnonzero(points @ ~is_in_support == 0)
        block, candidates = block[:, is_in_support], points[feasible_points][:, is_in_support]
        weights = _run_simplex(block, candidates, point_gains[feasible_points])
        # A mixture that exceeds its target by rounding is scaled down, which keeps the bound valid.
        mixture = weights @ candidates
        scale = np.divide(
            block, mixture, out=np.ones_like(mixture), where=mixture > block + _ROUNDING_TOLERANCE
        ).min(axis=1)
        weights = np.hstack([block - scale[:, None] * mixture, scale[:, None] * weights])
        row, column = np.nonzero(weights > 1e-15)
        nodes = np.r_[np.flatnonzero(is_in_support), states + improving_points[feasible_points]]
        entries.append((weights[row, column], order[chunk][row], nodes[column]))
    weight, row, node = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((weight, (row, node)), shape=(len(order), len(values)))


def _run_simplex(targets: np.ndarray, points: np.ndarray, point_gains: np.ndarray) -> np.ndarray:
    """For each target, weights w ≥ 0 that maximize w · savings subject to w @ points ≤ target."""
    count, states = targets.shape
    if not len(points):
        return np.zeros((count, 0))
    # Each target's tableau covers its own support only, padded to the widest.
    width = np.count_nonzero(targets, axis=1).max()
    support = np.argsort(targets == 0, axis=1, kind="stable")[:, :width]
    basic_values = np.take_along_axis(targets, support, axis=1)
    columns = np.vstack([points, np.eye(states)])
    gains = np.r_[point_gains, np.zeros(states)]
    basis = len(points) + support
    # A point with mass outside the target's support cannot enter the basis.
    feasible_gains = np.where((targets == 0) @ columns.T > 0, -np.inf, gains)
    inverse = np.tile(np.eye(width), (count, 1, 1))
    active_rows = np.arange(count)
    for _ in range(_MAX_PIVOTS):
        dual_values = np.zeros((len(active_rows), states))
        np.put_along_axis(
            dual_values, support[active_rows], (gains[basis[active_rows]][:, None] @ inverse)[:, 0], axis=1
        )
        reduced_costs = dual_values @ columns.T
        np.subtract(feasible_gains, reduced_costs, out=reduced_costs)
        entering = reduced_costs.argmax(axis=1)
        direction = (inverse @ columns[entering[:, None], support[active_rows], None])[..., 0]
        is_improving = reduced_costs[np.arange(len(active_rows)), entering] > 1e-7 * point_gains.max()
        is_improving &= direction.max(axis=1) > _MIN_PIVOT
        if not is_improving.all():
            active_rows, entering, direction = (
                active_rows[is_improving],
                entering[is_improving],
                direction[is_improving],
            )
            inverse, feasible_gains = inverse[is_improving], feasible_gains[is_improving]
        if not len(active_rows):
            break
        row_indices = np.arange(len(active_rows))
        ratios = np.divide(
            basic_values[active_rows],
            direction,
            out=np.full(direction.shape, np.inf),
            where=direction > _MIN_PIVOT,
        )
        leaving = ratios.argmin(axis=1)
        step, pivot_row = (
            ratios[row_indices, leaving],
            inverse[row_indices, leaving] / direction[row_indices, leaving, None],
        )
        inverse -= direction[..., None] * pivot_row[:, None]
        inverse[row_indices, leaving] = pivot_row
        basic_values[active_rows] = np.maximum(basic_values[active_rows] - step[:, None] * direction, 0)
        basic_values[active_rows, leaving], basis[active_rows, leaving] = step, entering
    weights = np.zeros((count, len(columns)))
    np.put_along_axis(weights, basis, basic_values, axis=1)
    return weights[:, : len(points)]
