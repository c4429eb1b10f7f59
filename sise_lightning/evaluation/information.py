"""What a state predicts (SISE Def. 1) and what it retains, estimated on held-out episodes of any task."""

import math
from typing import Any

import numpy as np
import torch

from sise_lightning.agent import Agent
from sise_lightning.evaluation.probes import (
    compute_r_squared,
    fit_probe,
    fit_ridge,
    reduce_width,
    standardize_columns,
)
from sise_lightning.evaluation.traces import Trace, flatten_steps
from sise_lightning.functional.density import compute_squared_distances

WINDOW_LENGTH = 16  # steps of history that the reference predictor reads besides the state
LAGS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
STATE_WIDTH, OBSERVATION_WIDTH, STEP_WIDTH, WINDOW_WIDTH = 192, 64, 24, 128
MAX_SEPARATE_ACTIONS = 16
MIN_ROWS = 30
BIN_COUNT, KERNEL_POINTS, BANDWIDTH, GROUP_COUNT = 12, 2000, 0.1, 3
LEARNED = "learned state"


def _encode_actions(trace: Trace, agent: Agent) -> np.ndarray:
    action = flatten_steps(trace.action)
    choices, values = np.split(action, [len(agent.actions.choices)], axis=1)
    return np.hstack([*(column[:, None] == np.unique(column) for column in choices.T), values])


def _group_actions(trace: Trace, agent: Agent) -> np.ndarray:
    """Each row's discrete choices as one number, if they are few enough to predict separately; else 0."""
    if agent.actions.continuous or math.prod(agent.actions.choices) > MAX_SEPARATE_ACTIONS:
        return np.zeros(trace.step_count.size, dtype=int)
    choices = flatten_steps(trace.action)[:, : len(agent.actions.choices)].astype(int)
    return np.ravel_multi_index(tuple(choices.T), agent.actions.choices)


def _shift_by_lag(table: np.ndarray, trace: Trace, lag: int) -> np.ndarray:
    """Each row's values `lag` steps before; 0 where the episode had not begun."""
    return np.roll(table, lag * trace.step_count.shape[1], 0) * (flatten_steps(trace.step_count) >= lag)


def _get_observation_targets(trace: Trace, agent: Agent) -> np.ndarray:
    """The next observation. Continuous columns count by their change, which is what is hard to predict."""
    targets, continuous = (
        flatten_steps(trace.next_observation).astype(np.float64),
        agent.observations.continuous,
    )
    if continuous:
        targets[:, continuous] = standardize_columns(
            targets[:, continuous] - flatten_steps(trace.observation)[:, continuous]
        )
    return targets


def _predict(inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Predictions for every row, from one probe for each group."""
    predicted = np.tile(targets[~held_out].mean(0), (len(targets), 1))
    for group in np.unique(groups):
        is_member = groups == group
        is_train = is_member & ~held_out
        if is_train.sum() >= MIN_ROWS:
            predicted[is_member] = fit_probe(inputs[is_train], targets[is_train])(inputs[is_member])
    return predicted


def _estimate_densities(
    trace: Trace, agent: Agent, name: str, outcome: np.ndarray, mean: np.ndarray
) -> list[dict[str, Any]]:
    """Eq. 4 and 5 on the predicted `mean`, with the frequencies observed on held-out steps."""
    values, held_out = np.unique(outcome), trace.held_out
    if len(values) < 2:
        return []
    if len(values) <= BIN_COUNT:
        bins = np.searchsorted(values, outcome)
    else:
        low, high = np.quantile(outcome, [0.005, 0.995])
        edges = (
            np.linspace(low, high, BIN_COUNT + 1)
            if high > low
            else np.linspace(values[0], values[-1], BIN_COUNT + 1)
        )
        values, bins = (edges[1:] + edges[:-1]) / 2, np.searchsorted(edges[1:-1], outcome)
    rng, observed = np.random.default_rng(0), np.eye(len(values))[bins]
    anchors, queries = (
        rng.permutation(np.flatnonzero(is_selected))[:KERNEL_POINTS] for is_selected in (~held_out, held_out)
    )
    queries = queries[np.argsort(mean[queries], kind="stable")]
    points = np.c_[standardize_columns(mean[:, None]), _group_actions(trace, agent)] / BANDWIDTH
    distances = compute_squared_distances(
        *(torch.from_numpy(points[rows]).float() for rows in (queries, anchors))
    )
    density = distances.mul_(-0.5).softmax(1).numpy() @ observed[anchors].astype(np.float32)
    return [
        {
            "outcome": name,
            "third": group + 1,
            "value": float(value),
            "predicted": float(p),
            "observed": float(q),
        }
        for group, part in enumerate(np.array_split(np.arange(len(queries)), GROUP_COUNT))
        for value, p, q in zip(values, density[part].mean(0), observed[queries[part]].mean(0), strict=True)
    ]


def _estimate_observation_densities(
    trace: Trace, agent: Agent, column: int, mean: np.ndarray
) -> list[dict[str, Any]]:
    outcome, name = flatten_steps(trace.next_observation)[:, column], f"next observation, column {column}"
    if column in agent.observations.continuous:
        outcome, name = (
            outcome - flatten_steps(trace.observation)[:, column],
            f"change in observation column {column}",
        )
    return _estimate_densities(trace, agent, name, outcome, mean)


def measure_prediction(trace: Trace, agent: Agent) -> dict[str, list[dict[str, Any]]]:
    """The tables `prediction` and `densities`. Each predictor is the same regression, on different inputs."""
    held_out, action = trace.held_out, reduce_width(_encode_actions(trace, agent), STEP_WIDTH)
    state = reduce_width(flatten_steps(trace.state), STATE_WIDTH)
    observation = reduce_width(flatten_steps(trace.observation), OBSERVATION_WIDTH)
    step_inputs = [observation, action, *([flatten_steps(trace.reward)] if agent.observe_reward else [])]
    step = reduce_width(np.hstack(step_inputs), STEP_WIDTH)
    window = reduce_width(
        np.hstack([_shift_by_lag(step, trace, lag) for lag in range(1, WINDOW_LENGTH + 1)]), WINDOW_WIDTH
    )
    predictors = {
        "action alone": [],
        "current observation": [observation],
        LEARNED: [state],
        f"state and {WINDOW_LENGTH} earlier steps": [state, observation, window],
    }
    next_observations = _get_observation_targets(trace, agent)
    varying = np.flatnonzero(np.ptp(next_observations, axis=0))
    columns = varying[:: -(-len(varying) // OBSERVATION_WIDTH) or 1]
    targets = np.hstack([flatten_steps(trace.reward), next_observations[:, columns]])
    groups = _group_actions(trace, agent)

    scores, densities = [], []
    for name, inputs in predictors.items():
        predicted = _predict(np.hstack([*inputs, action]), targets, groups, held_out)
        estimate, actual = predicted[held_out], targets[held_out]
        scores.append(
            {
                "predictor": name,
                "reward": compute_r_squared(estimate[:, :1], actual[:, :1]),
                "observation": compute_r_squared(estimate[:, 1:], actual[:, 1:]),
            }
        )
        if name == LEARNED:
            densities = _estimate_densities(trace, agent, "reward", targets[:, 0], predicted[:, 0])
            if len(columns):
                best_column = (actual.var(0) - np.square(estimate - actual).mean(0))[1:].argmax()
                densities += _estimate_observation_densities(
                    trace, agent, int(columns[best_column]), predicted[:, 1 + best_column]
                )
    return {"prediction": scores, "densities": densities}


def measure_retention(trace: Trace) -> list[dict[str, Any]]:
    """How much of the observation `lag` steps ago a linear read-out recovers, with and without the state."""
    observation = flatten_steps(trace.observation).astype(np.float64)
    current_observations = reduce_width(observation, OBSERVATION_WIDTH)
    sources = {
        "state": reduce_width(flatten_steps(trace.state), STATE_WIDTH),
        "observation": current_observations,
    }
    step_counts, table = trace.step_count.ravel(), []
    for lag in LAGS:
        # An episode's first observation often marks the start, and would only measure a clock.
        is_train, is_test = (step_counts > lag) & ~trace.held_out, (step_counts > lag) & trace.held_out
        if min(is_train.sum(), is_test.sum()) < 3 * MIN_ROWS:
            break
        lagged_observations = _shift_by_lag(current_observations, trace, lag)
        r_squared_values = {
            name: compute_r_squared(
                fit_ridge(inputs[is_train], lagged_observations[is_train])(inputs[is_test]),
                lagged_observations[is_test],
            )
            for name, inputs in sources.items()
        }
        table.append({"lag": lag, **r_squared_values})
    return table
