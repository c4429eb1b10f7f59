import csv
from dataclasses import replace
from itertools import count, islice, product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from sise_lightning.tabular import (
    FinitePOMDP,
    lookahead,
    planner,
    random_pomdp,
    read_pomdp,
    solve,
    update_belief,
)
from sise_lightning.tabular.interpolation import find_min_cost_mixtures
from sise_lightning.tabular.lower_bound import LowerBound
from sise_lightning.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
LARGE_FILES = ("Hallway", "RockSample", "TagAvoid")


@pytest.fixture(autouse=True)
def use_fake_clock(monkeypatch):
    """Each call of the clock advances it by 0.1 ms, so that no result depends on the machine's speed."""
    ticks = count()
    monkeypatch.setattr(lookahead, "time", SimpleNamespace(monotonic=lambda: next(ticks) * 1e-4))


def create_two_state_model(emissions, reward, prior):
    uniform = np.full((2, 2), 0.5)
    return FinitePOMDP([np.eye(2), [prior] * 2, [prior] * 2], [emissions, uniform, uniform], reward, prior)


def create_tiger():
    return create_two_state_model(
        [[0.85, 0.15], [0.15, 0.85]], [[-1, -1], [-100, 10], [10, -100]], [0.5, 0.5]
    )


def create_voicemail():
    return create_two_state_model([[0.8, 0.2], [0.3, 0.7]], [[-1, -1], [5, -10], [-20, 5]], [0.65, 0.35])


def create_maintenance():
    """States 0 to 3 are wear levels that were just shown, and 4 to 7 the same levels after running."""
    transition, cost = np.zeros((4, 8, 8)), np.full((4, 8), 3.0)
    for state in range(8):
        level = state % 4
        transition[0, state, 4 + level] += 0.9
        transition[0, state, 4 + min(level + 1, 3)] += 0.1
        transition[1, state, level] = 1
        transition[2:, state, 0 if state < 4 else level] = 1
    cost[0], cost[2, :4], cost[3, :4] = [0, 1, 3, 6] * 2, [2, 3, 5, 8], 6
    return FinitePOMDP(transition, [np.eye(5)[[0, 1, 2, 3, 4, 4, 4, 4]]] * 4, -cost, np.eye(8)[0])


def create_irregular_model(seed):
    """Small and irregular, with zeros, and with rewards on all four axes."""
    rng = np.random.default_rng(seed)
    states, actions, observations = rng.integers(1, 6), rng.integers(1, 4), rng.integers(1, 4)

    def sample_distributions(*shape):
        weights = rng.random(shape)
        weights *= (rng.random(shape) < 0.5) | (weights == weights.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    reward = rng.integers(-2, 2, (actions, states, states, observations)) * 10.0 ** rng.integers(-3, 4)
    return FinitePOMDP(
        sample_distributions(actions, states, states),
        sample_distributions(actions, states, observations),
        reward,
        sample_distributions(states),
    )


def compute_tree_value(model, belief, steps, discount, policy=None, observe_reward=False):
    """The optimum, or a policy's value, by visiting every history. `belief` need not sum to 1."""
    if steps == 0 or not belief.any():
        return 0.0
    values = []
    for a in range(model.n_actions) if policy is None else policy([belief / belief.sum()], steps):
        joint = belief[:, None, None] * model.transition[a, :, :, None] * model.observation[a]
        reward = model.reward[a, *np.indices(joint.shape)]
        branches = [joint * (reward == r) for r in np.unique(reward)] if observe_reward else [joint]
        after = np.vstack([branch.sum(axis=0).T for branch in branches])
        future = sum(compute_tree_value(model, b, steps - 1, discount, policy, observe_reward) for b in after)
        values.append((joint * reward).sum() + discount * future)
    return max(values)


@pytest.mark.parametrize(
    ("model", "settings", "optimum", "rounding"),
    [
        (create_tiger(), {}, 19.3714, 5e-5),
        (create_tiger(), {"horizon": 20, "discount": 1}, 20.39, 5e-3),
        (create_tiger(), {"horizon": 10**9}, 19.3714, 5e-5),
        (create_voicemail(), {}, 3.4620, 5e-5),
        (create_maintenance(), {}, -14.9743, 5e-5),
        (create_maintenance(), {"horizon": 300}, -14.9743, 5e-5),
        (create_maintenance().with_observed_reward(), {}, -10.0726, 5e-5),
    ],
)
def test_known_optima(model, settings, optimum, rounding):
    bounds = solve(model, **settings)
    assert bounds.lower - rounding <= optimum <= bounds.upper + rounding
    assert bounds.upper - bounds.lower <= 1.01e-4 * abs(optimum)


@pytest.mark.parametrize("seed", range(24))
def test_short_horizons_match_a_search_of_every_history(seed):
    model, horizon, discount = create_irregular_model(seed), 1 + seed % 4, [1, 0.9, 0.3, 0][seed // 6]
    optimum = compute_tree_value(model, model.start, horizon, discount)
    tolerance_margin = 1e-9 * np.abs(model.expected_reward).max()
    for seconds in (0, 0.003, 0.02, 10):
        bounds = solve(model, horizon=horizon, discount=discount, seconds=seconds, tolerance=1e-7)
        assert bounds.lower - tolerance_margin <= optimum <= bounds.upper + tolerance_margin
        assert (
            compute_tree_value(model, model.start, horizon, discount, bounds.policy)
            >= bounds.lower - tolerance_margin
        )
    assert bounds.upper - bounds.lower <= 1e-7 * abs(optimum) + tolerance_margin


@pytest.mark.parametrize("seed", range(8))
def test_observed_rewards_match_a_search_that_branches_on_them(seed):
    model = create_irregular_model(seed)
    reward_model = model.with_observed_reward()
    optimum = compute_tree_value(model, model.start, 2, 0.9, observe_reward=True)
    assert compute_tree_value(reward_model, reward_model.start, 2, 0.9) == pytest.approx(optimum)


@pytest.mark.parametrize("seed", range(16))
def test_infinite_horizon_bounds_agree_with_a_long_horizon(seed):
    model = create_irregular_model(seed)
    tolerance_margin = 1e-9 * np.abs(model.expected_reward).max()
    rounds = list(islice(planner._iterate_bounds(model, None, 0.5, lookahead.Deadline(10)), 6))
    lower_bound = LowerBound(model, 0.5, lookahead.Deadline(10))
    lower_bound.add(np.random.default_rng(0).dirichlet(np.full(model.n_states, 0.5), size=200))
    attained = lower_bound.solve_finite_horizon(40)[-1].compute_values(model.start)
    assert (
        max(attained, *(bounds.lower for bounds in rounds))
        <= min(bounds.upper for bounds in rounds) + tolerance_margin
    )
    assert rounds[-1].lower >= attained - 1e6 * tolerance_margin


def test_long_discounted_horizon_matches_exact_recursion():
    count_difference = np.arange(-101, 102)
    left = 1 / (1 + (0.15 / 0.85) ** count_difference)
    hear_left, values = 0.85 * left + 0.15 * (1 - left), np.zeros(len(count_difference))
    for _ in range(100):
        listen = -1 + 0.95 * (hear_left * np.roll(values, -1) + (1 - hear_left) * np.roll(values, 1))
        values = np.maximum(listen, 10 - 110 * np.minimum(left, 1 - left) + 0.95 * values[101])
    for seconds in (0.03, 0.1, 0.3, 10):
        bounds = solve(create_tiger(), horizon=100, seconds=seconds)
        assert bounds.lower - 1e-9 <= values[101] <= bounds.upper + 1e-9
    assert bounds.upper - bounds.lower < 0.002


@pytest.mark.parametrize("seed", range(4))
def test_infinite_horizon_policy_attains_its_bound(seed):
    model, rng = random_pomdp(seed, 6, discount=0.8), np.random.default_rng(0)
    bounds = solve(model, seconds=0.3)
    beliefs, returns = np.tile(model.start, (2000, 1)), np.zeros(2000)
    for step in range(40):
        actions = bounds.policy(beliefs)
        returns += 0.8**step * (beliefs * model.expected_reward[actions]).sum(axis=1)
        probabilities = np.einsum(
            "bs,bst,bto->bo", beliefs, model.transition[actions], model.observation[actions]
        )
        observations = (probabilities.cumsum(axis=1) > rng.random((2000, 1))).argmax(axis=1)
        beliefs = update_belief(model, beliefs, actions, observations)
    margin = 4 * returns.std() / 2000**0.5
    assert bounds.lower - margin <= returns.mean() <= bounds.upper + margin


def test_each_belief_may_have_its_own_steps_left():
    policy = solve(create_tiger(), horizon=20, discount=1).policy
    assert policy([[0.5, 0.5], [0.999, 0.001], [0.92, 0.08], [0.92, 0.08]], [20, 5, 1, 2]).tolist() == [
        0,
        2,
        2,
        0,
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_pomdp_requires_memory(seed):
    model = random_pomdp(seed)
    best_memoryless_value = -np.inf
    for rule in product(range(model.n_actions), repeat=model.n_observations):
        # The chain runs on (state, observation) pairs; the first step is given the best reward there is.
        transitions = np.einsum(
            "ost,otp->sotp", model.transition[[*rule]], model.observation[[*rule]]
        ).reshape(24, 24)
        values = np.linalg.solve(np.eye(24) - 0.95 * transitions, model.expected_reward[[*rule]].T.ravel())
        best_memoryless_value = max(best_memoryless_value, model.start @ values.reshape(8, 3).max(axis=1))
    assert solve(model, seconds=0.2).lower > best_memoryless_value + 1


def test_seed_fixes_a_random_model():
    assert np.array_equal(random_pomdp(1).transition, random_pomdp(1).transition)
    assert not np.array_equal(random_pomdp(1).transition, random_pomdp(2).transition)


def test_mixtures_match_linear_programming():
    rng = np.random.default_rng(0)
    beliefs = rng.random((60, 5)) * (rng.random((60, 5)) < 0.7) + np.eye(5)[rng.integers(5, size=60)] / 10
    targets, points = np.split(beliefs / beliefs.sum(axis=1, keepdims=True), [20])
    nodes = np.vstack([np.eye(5), points])
    values = (nodes**2).sum(axis=1) + 0.1 * rng.random(45)
    weights = find_min_cost_mixtures(sparse.csr_array(targets), points, values, lookahead.Deadline(10))
    assert weights.min() >= 0
    np.testing.assert_allclose(weights @ nodes, targets, atol=1e-12)
    np.testing.assert_allclose(weights @ values, [linprog(values, A_eq=nodes.T, b_eq=b).fun for b in targets])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Pass a horizon, or a discount below 1"),
        ({"horizon": 0}, "horizon must be an integer"),
        ({"discount": -0.1}, "discount must be"),
        ({"horizon": 5, "seconds": float("nan")}, "seconds must be"),
        ({"horizon": 5, "tolerance": -1}, "tolerance must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        solve(replace(create_tiger(), discount=1), **settings)


def test_public_files_agree_with_their_listed_bounds(pomdp_dir):
    rows = csv.DictReader((pomdp_dir / "index.tsv").read_text().splitlines(), delimiter="\t")
    for row in (row for row in rows if row["lower"]):
        is_large = row["file"].startswith(LARGE_FILES)
        bounds = solve(read_pomdp(pomdp_dir / "files" / row["file"]), seconds=0.15 if is_large else 10)
        lower, upper = float(row["lower"]), float(row["upper"])
        assert bounds.lower <= upper and bounds.upper >= lower, row["file"]
        if not is_large:
            assert bounds.lower == pytest.approx(lower, rel=0.005), row["file"]
            assert bounds.upper == pytest.approx(upper, rel=0.02), row["file"]


def test_costs_are_minimized(pomdp_dir):
    bounds = solve(read_pomdp(pomdp_dir / "files" / "bridge-repair.POMDP"), discount=0.95)
    assert bounds.lower - 0.01 <= -5705.39 <= bounds.upper + 0.01
    assert bounds.upper - bounds.lower < 1


@pytest.mark.parametrize(("horizon", "discount"), [(1, 0.9), (7, 1.0), (300, 0.9), (None, 0.9), (None, 0)])
def test_mdp_bounds_contain_the_value_of_backward_induction(horizon, discount):
    rng = np.random.default_rng(0)
    transition, reward = rng.dirichlet(np.full(5, 0.2), (3, 5)), rng.normal(size=(3, 5))
    model = FinitePOMDP(transition, [np.eye(5)] * 3, reward, start_observation="state")
    values = np.zeros(5)
    for _ in range(horizon or 1000):
        action_values = reward + discount * transition @ values
        values = action_values.max(0)
    bounds = solve(model, horizon=horizon, discount=discount)
    assert bounds.lower - 1e-9 <= values.mean() <= bounds.upper + 1e-9
    assert bounds.upper == pytest.approx(bounds.lower, rel=1e-4)
    assert bounds.policy(np.eye(5), horizon).tolist() == action_values.argmax(0).tolist()
