"""Regression probes of a state. They are fitted after training, and do not affect the agent."""

from collections.abc import Callable

import numpy as np

PENALTIES = np.logspace(-6, 1, 15)  # per row, for inputs of unit variance
CLIP_DEVIATIONS = 10.0
RANDOM_FEATURES = 96
GCV_PENALTY = 1.5  # plain cross-validation would interpolate where rows are about as few as columns


def standardize_columns(table: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and variance 1. Constant columns become 0."""
    table = table.astype(np.float64)
    table -= table[0].copy()  # so that rounding leaves a constant column exactly 0
    table -= table.mean(0)
    deviation = table.std(0)
    return (table / np.where(deviation > 0, deviation, 1)).clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)


def reduce_width(table: np.ndarray, width: int) -> np.ndarray:
    """`table` standardized; if it has more than `width` columns, about its leading principal components."""
    table = standardize_columns(table)
    if table.shape[1] <= width:
        return table
    sketch = table @ np.random.default_rng(0).standard_normal((table.shape[1], width))
    return standardize_columns(table @ np.linalg.qr(table.T @ sketch)[0])


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The ridge regression of `targets` [n, k]. Generalized cross-validation picks each column's penalty."""
    count, input_mean, target_mean = len(inputs), inputs.mean(0, dtype=np.float64), targets.mean(0)
    inputs, targets = inputs - input_mean, targets - target_mean
    eigenvalues, eigenvectors = np.linalg.eigh(inputs.T @ inputs)
    eigenvalues = eigenvalues.clip(0)
    projections = eigenvectors.T @ (inputs.T @ targets)
    inverse = 1 / (eigenvalues + count * PENALTIES[:, None])  # [penalties, eigenvectors]
    residual = np.square(targets).sum(0) - (inverse * (2 - eigenvalues * inverse)) @ np.square(projections)
    degrees_of_freedom = (count - 1 - GCV_PENALTY * inverse @ eigenvalues).clip(1e-9)
    penalty_indices = (residual.clip(0) / degrees_of_freedom[:, None] ** 2).argmin(0)
    weights = eigenvectors @ (projections * inverse[penalty_indices].T)
    return lambda queries: (queries - input_mean) @ weights + target_mean


def fit_probe(inputs: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """`fit_ridge` on the inputs and on random tanh features of them, kept within the range of the targets."""
    rng, width = np.random.default_rng(0), inputs.shape[1]
    input_mean, deviation = inputs.mean(0, dtype=np.float64), inputs.std(0, dtype=np.float64)
    deviation[deviation <= 1e-6 * deviation.max()] = np.inf
    feature_weights, feature_bias = (
        rng.standard_normal((width, RANDOM_FEATURES)) / width**0.5,
        rng.standard_normal(RANDOM_FEATURES),
    )

    def compute_features(table: np.ndarray) -> np.ndarray:
        table = ((table - input_mean) / deviation).clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)
        return np.hstack([table, np.tanh(table @ feature_weights + feature_bias)])

    predict, low, high = fit_ridge(compute_features(inputs), targets), targets.min(0), targets.max(0)
    return lambda queries: predict(compute_features(queries)).clip(low, high)


def compute_r_squared(predicted: np.ndarray, actual: np.ndarray) -> float | None:
    """The share of the variance of `actual` [n, k] that `predicted` accounts for; None if it has none."""
    variance = (actual - actual[0]).var(0).sum()
    return float(1 - np.square(predicted - actual).mean(0).sum() / variance) if variance > 0 else None
