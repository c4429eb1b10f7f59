"""Turns a state into finitely many cells with a metric, on which a dynamic program can run."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import cdist, pdist, squareform

from sise_lightning.evaluation.probes import fit_probe

MAX_EXACT_CELLS = 256
CLUSTER_COUNT = 48
LLOYD_STEPS = 5


class TreeMetric:
    """Points are as far apart as the widest pair in the smallest complete-linkage cluster that holds both.

    On a tree the Wasserstein distance needs no linear program: each edge carries the excess mass below it.
    """

    def __init__(self, points: np.ndarray) -> None:
        count = len(points)
        merges = linkage(pdist(points), "complete") if count > 1 else np.empty((0, 4))
        self.distances = squareform(cophenet(merges)) if count > 1 else np.zeros((1, 1))
        heights = np.r_[np.zeros(count), merges[:, 2] / 2]
        self._subtree_leaves, self._edge_lengths = np.eye(len(heights), count), np.zeros(len(heights))
        for node, children in enumerate(merges[:, :2].astype(int), count):
            self._subtree_leaves[node] = self._subtree_leaves[children].sum(0)
            self._edge_lengths[children] = heights[node] - heights[children]

    def wasserstein(self, differences: np.ndarray) -> np.ndarray:
        """The distances [n] between pairs of distributions, given their `differences` [n, points]."""
        return np.abs(differences @ self._subtree_leaves.T) @ self._edge_lengths

    def lipschitz(self, values: np.ndarray) -> float:
        """The largest slope of any of the functions `values` [k, points]."""
        is_distinct = self.distances > 0
        return float(
            (np.abs(values[:, :, None] - values[:, None])[:, is_distinct] / self.distances[is_distinct]).max(
                initial=0
            )
        )


def _run_k_means(points: np.ndarray) -> np.ndarray:
    """Centers with farthest-first initialization, since ε and δ are worst cases and rare states matter."""
    center_indices, min_distances = [0], np.full(len(points), np.inf)
    while len(center_indices) < CLUSTER_COUNT:
        min_distances = np.minimum(
            min_distances, cdist(points, points[center_indices[-1:]], "sqeuclidean")[:, 0]
        )
        center_indices.append(int(min_distances.argmax()))
    centers = points[center_indices]
    for _ in range(LLOYD_STEPS):
        nearest = cdist(points, centers, "sqeuclidean").argmin(1)
        centers = np.array([points[nearest == cell].mean(0) for cell in np.unique(nearest)])
    return centers


class Cells:
    """One cell for each distinct state if there are few; else clusters of the beliefs decoded from them."""

    def __init__(self, states: np.ndarray, beliefs: np.ndarray) -> None:
        # Single precision hides the rounding by which two paths to one state differ.
        self._embed: Callable[[np.ndarray], np.ndarray] = lambda queries: queries.astype(np.float32)
        embedded = self._embed(states)
        unique_rows = {state.tobytes(): row for row, state in enumerate(embedded)}
        # With about one history per cell, any state would have zero error.
        if len(unique_rows) <= min(MAX_EXACT_CELLS, len(states) // 4):
            self.centers = embedded[list(unique_rows.values())]
        else:
            self._embed = fit_probe(states, beliefs)
            self.centers = _run_k_means(self._embed(states))
        self.centers = self.centers[np.unique(self(states))]
        self.metric = TreeMetric(self.centers)

    def __len__(self) -> int:
        return len(self.centers)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return cdist(self._embed(states), self.centers, "sqeuclidean").argmin(1)
