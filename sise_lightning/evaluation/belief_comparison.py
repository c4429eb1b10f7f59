"""An agent's state beside the exact belief of a finite POMDP."""

from typing import Any

import numpy as np

from sise_lightning.agent import Agent
from sise_lightning.evaluation.bounds import (
    approximate,
    compute_observation_probabilities,
    theorem_3,
    theorem_5,
)
from sise_lightning.evaluation.compressions import Evidence, agent_memory, exact_belief, last_observation
from sise_lightning.evaluation.information import LEARNED, STATE_WIDTH
from sise_lightning.evaluation.probes import compute_r_squared, fit_probe, reduce_width
from sise_lightning.evaluation.traces import Trace, flatten_steps
from sise_lightning.tabular import FinitePOMDP, solve
from sise_lightning.utils.errors import InputError

MAX_MODEL_SIZE = 5_000_000  # actions × states × the larger of states and observations
MAX_STATE_WIDTH = 1024
MAX_BRANCHES = 100_000  # pairs of an action and an observation, over all histories
MAX_BELIEF_PRODUCTS = 10**10
MIN_HISTORIES = 200
MAX_HORIZON = 20  # Theorem 3 is undiscounted, so planning cost limits its horizon
PLANNING_SECONDS = 0.4
PLOTTED_POINTS = 500


def _decode_beliefs(model: FinitePOMDP, trace: Trace, beliefs: np.ndarray) -> dict[str, Any]:
    states, held_out = reduce_width(flatten_steps(trace.state), STATE_WIDTH), trace.held_out
    decoded = fit_probe(states[~held_out], beliefs[~held_out])(states[held_out])
    exact = beliefs[held_out]
    state_index = exact.var(0).argmax()
    points = [
        {
            "hidden_state": model.state_names[state_index],
            "exact": exact[row, state_index],
            "read_out": decoded[row, state_index],
        }
        for row in np.random.default_rng(0).permutation(len(exact))[:PLOTTED_POINTS]
    ]
    return {"belief": points, "belief_explained": compute_r_squared(decoded, exact)}


def _sample_histories(model: FinitePOMDP, beliefs: np.ndarray) -> np.ndarray:
    """The rows of as many histories as can be branched, the empty history first."""
    order = np.r_[0, 1 + np.random.default_rng(0).permutation(len(beliefs) - 1)]
    branch_count = np.count_nonzero(compute_observation_probabilities(model, beliefs[order[:MIN_HISTORIES]]))
    max_branch_count = min(MAX_BRANCHES, MAX_BELIEF_PRODUCTS // model.n_states**2)
    if branch_count > max_branch_count:
        raise InputError(f"{model} has too many outcomes per step")
    return order[: MIN_HISTORIES * max_branch_count // branch_count]


def compare_with_belief(trace: Trace, agent: Agent, model: FinitePOMDP, discount: float) -> dict[str, Any]:
    """The tables `belief`, `errors` and `bounds`. `trace` holds one episode in each sequence."""
    if model.is_mdp:
        raise InputError("the model is an MDP, so the belief equals the observation")
    evidence = Evidence.of(model, agent.observe_reward)
    model = evidence.model
    if model.n_actions * model.n_states * max(model.n_states, model.n_observations) > MAX_MODEL_SIZE:
        raise InputError(f"{model} is too large")
    belief, learned = exact_belief(model), agent_memory(agent, evidence)
    if max(len(learned.first), model.n_observations) > MAX_STATE_WIDTH:
        raise InputError(f"the state or the observation has more than {MAX_STATE_WIDTH:,} numbers")
    history = trace.action[..., 0], evidence.index(trace.next_observation.argmax(-1), trace.reward)
    beliefs = belief.replay(*history)
    sample, horizon = _sample_histories(model, beliefs), min(MAX_HORIZON, len(trace.step_count))
    finite_optimum = solve(model, horizon=horizon, discount=1.0, seconds=PLANNING_SECONDS)
    infinite_optimum = solve(model, discount=discount, seconds=PLANNING_SECONDS) if discount < 1 else None

    errors, bounds = [], []
    compressions = {
        "current observation": last_observation(evidence),
        LEARNED: learned,
        "exact belief": belief,
    }
    for name, compression in compressions.items():
        states = beliefs if compression is belief else compression.replay(*history)
        approximation = approximate(model, compression, states[sample], beliefs[sample])
        row: dict[str, Any] = {"state": name, "cells": approximation.reward.shape[1]}
        for error, values in approximation.errors.items():
            row |= {error: float(values.max()), f"{error}_mean": float(values.mean())}
        errors.append(row)
        setting = {"state": name, "theorem": 3, "horizon": horizon, "discount": 1.0}
        bounds.append(setting | theorem_3(approximation, horizon, finite_optimum))
        if infinite_optimum is not None:
            setting |= {"theorem": 5, "horizon": None, "discount": discount}
            bounds.append(setting | theorem_5(approximation, discount, infinite_optimum))
    return _decode_beliefs(model, trace, beliefs) | {
        "histories": len(sample),
        "errors": errors,
        "bounds": bounds,
    }
