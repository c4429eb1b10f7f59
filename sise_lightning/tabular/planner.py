"""An anytime planner that brackets the optimal value of a finite POMDP."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sise_lightning.tabular.lookahead import BudgetExceededError, Deadline
from sise_lightning.tabular.lower_bound import AlphaVectors, LowerBound
from sise_lightning.tabular.model import MAX_CELLS, FinitePOMDP
from sise_lightning.tabular.upper_bound import UpperBound
from sise_lightning.tabular.value_iteration import iterate_values, sum_discounts
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.validation import validate_discount, validate_integer


@dataclass(frozen=True)
class BeliefPolicy:
    """Takes the first action of the plan that is best at a belief. `stages[t]` serves t + 1 steps left."""

    stages: Sequence[AlphaVectors]

    def __call__(self, beliefs: ArrayLike, steps_left: ArrayLike | None = None) -> np.ndarray:
        """Actions [B] for beliefs [B, S]. `steps_left` counts this step; it is one number or [B]."""
        beliefs = np.asarray(beliefs)
        if steps_left is None:
            return self.stages[-1].select_actions(beliefs)
        stage = np.broadcast_to(np.clip(steps_left, 1, len(self.stages)) - 1, beliefs.shape[:-1])
        actions = np.empty(stage.shape, dtype=int)
        for index in np.unique(stage):
            actions[stage == index] = self.stages[index].select_actions(beliefs[stage == index])
        return actions


@dataclass(frozen=True)
class Bounds:
    """The optimal value from the start belief lies from `lower` to `upper`. `policy` belongs to `lower`."""

    lower: float
    upper: float
    policy: BeliefPolicy

    def intersect(self, other: Bounds) -> Bounds:
        best = other if other.lower >= self.lower else self
        # Bounds that have met can cross in their last digits.
        return Bounds(best.lower, max(best.lower, min(self.upper, other.upper)), best.policy)


def solve(
    model: FinitePOMDP,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    seconds: float = 10.0,
    tolerance: float = 1e-4,
) -> Bounds:
    """Bounds on the best expected sum of discounted rewards, for a policy that sees actions and observations.

    For a policy that also sees rewards, pass `model.with_observed_reward()`.

    Args:
        horizon: the number of steps, or None for an infinite horizon.
        discount: by default the model's.
        seconds: planning stops after this long, with bounds that are wider but still valid.
        tolerance: planning stops once the gap is at most this fraction of the value.
    """
    discount = model.discount if discount is None else validate_discount(discount)
    if horizon is not None:
        horizon = validate_integer("horizon", horizon, 1)
    elif discount == 1:
        raise InputError(
            "With discount 1 an infinite sum may diverge. Pass a horizon, or a discount below 1."
        )
    for name, value in (("seconds", seconds), ("tolerance", tolerance)):
        if not isinstance(value, Real) or not float(value) >= 0:
            raise InputError(f"{name} must be a number, 0 or more, not {value!r}.")

    bounds = _compute_initial_bounds(model, horizon, discount)
    rounding_tolerance = 1e-10 * np.abs(model.expected_reward).max()
    improvements = _iterate_bounds(model, horizon, discount, Deadline(0.98 * seconds))  # a step can overrun
    with suppress(BudgetExceededError):
        while (
            bounds.upper - bounds.lower
            > tolerance * min(abs(bounds.lower), abs(bounds.upper)) + rounding_tolerance
        ):
            bounds = bounds.intersect(next(improvements))
    return bounds


def _compute_initial_bounds(model: FinitePOMDP, horizon: int | None, discount: float) -> Bounds:
    """Bounds without planning, from the maximin reward and the maximum reward of a step."""
    rewards, steps = model.expected_reward, sum_discounts(discount, horizon or inf)
    min_rewards = rewards.min(axis=1)
    maximin_vectors = AlphaVectors(np.zeros((1, model.n_states)), min_rewards.argmax(keepdims=True))
    return Bounds(
        float(steps * min_rewards.max()), float(steps * rewards.max()), BeliefPolicy([maximin_vectors])
    )


def _iterate_bounds(
    model: FinitePOMDP, horizon: int | None, discount: float, deadline: Deadline
) -> Iterator[Bounds]:
    """An infinite sequence of valid bounds, from growing sets of beliefs."""
    if model.is_mdp:
        for low, high, stages in iterate_values(model, horizon, discount, deadline):
            yield Bounds(low, high, BeliefPolicy(stages))
    lower, upper = LowerBound(model, discount, deadline), UpperBound(model, discount, deadline)
    rng = np.random.default_rng(0)

    def expand_beliefs(vectors: AlphaVectors, value_functions: list[AlphaVectors]) -> None:
        point_count = 8 + upper.point_count // 8
        lower.add(
            upper.refine(
                point_count,
                lambda beliefs: np.mean([v.compute_values(beliefs) for v in value_functions], axis=0),
            )
        )
        lower.explore(vectors, point_count, rng)

    # The infinite-horizon problem is cheaper, and differs from a long discounted one only by a small tail.
    tail = discount ** (horizon or inf)
    while tail < 0.1:
        vectors, high = lower.solve_infinite_horizon(), upper.solve_infinite_horizon()
        low = float(vectors.compute_values(model.start))
        min_value, max_value = (
            float(vectors.values.min(axis=1).max()),
            float(upper.values[: model.n_states].max()),
        )
        yield Bounds(low - tail * max_value, high - tail * min_value, BeliefPolicy([vectors]))
        if horizon and high - low < 0.1 * tail * (max_value - min_value):
            break
        expand_beliefs(vectors, [vectors])

    assert horizon is not None
    if horizon * model.n_states > MAX_CELLS:
        raise BudgetExceededError
    # All stages share the beliefs, which are ranked on a few stages, sampled by their discount weights.
    weights = discount ** np.arange(horizon)[::-1]
    while True:
        sampled_stages = rng.choice(horizon, 8, p=weights / weights.sum())
        high = upper.solve_finite_horizon(
            np.bincount(sampled_stages, minlength=horizon) / len(sampled_stages)
        )
        stages = lower.solve_finite_horizon(horizon)
        yield Bounds(float(stages[-1].compute_values(model.start)), high, BeliefPolicy(stages[1:]))
        expand_beliefs(stages[sampled_stages[0] + 1], [stages[t] for t in sampled_stages])
