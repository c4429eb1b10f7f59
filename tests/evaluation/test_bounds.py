import numpy as np
import pytest
from scipy.optimize import linprog

from env_plugins.machine_maintenance import machine_maintenance
from env_plugins.tiger import tiger
from sise_lightning.evaluation.bounds import (
    approximate,
    compute_observation_probabilities,
    theorem_3,
    theorem_5,
)
from sise_lightning.evaluation.cells import TreeMetric
from sise_lightning.evaluation.compressions import Compression, Evidence, exact_belief, last_observation
from sise_lightning.tabular import FinitePOMDP, solve, update_belief

ERRORS = ("epsilon", "delta_observation", "delta_tv", "delta_wasserstein")


def create_approximation(model, compression, action_probabilities=None, length=20, episodes=100):
    """On the histories of a random policy."""
    rng, beliefs, history = np.random.default_rng(0), np.tile(model.start, (episodes, 1)), []
    for _ in range(length):
        actions = rng.choice(model.n_actions, episodes, p=action_probabilities)
        probabilities = compute_observation_probabilities(model, beliefs)[actions, np.arange(episodes)]
        observations = rng.multinomial(1, probabilities / probabilities.sum(1, keepdims=True)).argmax(1)
        history.append((actions, observations))
        beliefs = update_belief(model, beliefs, actions, observations)
    history = np.array(history).swapaxes(0, 1)
    return approximate(model, compression, compression.replay(*history), exact_belief(model).replay(*history))


def test_exact_belief_has_zero_error_and_optimal_values():
    model = tiger()
    approximation = create_approximation(model, exact_belief(model), [0.8, 0.1, 0.1])
    assert max(map(approximation.worst, ERRORS)) < 1e-6
    assert approximation.values(20)[-1, approximation.start] == pytest.approx(20.39, abs=0.005)
    assert approximation.fixed_point(0.95)[approximation.start] == pytest.approx(19.3714, abs=1e-3)


def test_level_and_age_is_exact_on_machine_maintenance_and_level_alone_is_not():
    def update_level_and_age(states, _, observations):
        return np.where(
            observations[:, None] < 4, np.c_[observations, 0 * observations], states + np.array([0, 1])
        )

    model, action_probabilities = machine_maintenance(), [0.7, 0.2, 0.05, 0.05]
    approximation = create_approximation(
        model, Compression(np.zeros(2), update_level_and_age), action_probabilities, length=60
    )
    assert max(map(approximation.worst, ERRORS)) < 1e-9
    assert approximation.fixed_point(0.95)[approximation.start] == pytest.approx(-14.9743, abs=1e-3)
    level_approximation = create_approximation(
        model, Compression(np.zeros(2), update_level_and_age, size=1), action_probabilities
    )
    assert level_approximation.worst("epsilon") > 1


def test_errors_and_bounds_match_a_closed_form_case():
    # A constant compression of a fixed, observed binary state whose reward is 0 or 4.
    model = FinitePOMDP([np.eye(2)], [np.eye(2)], [[0, 4]], discount=0.5)
    constant_compression = Compression(np.zeros(1), lambda states, _, __: states)
    approximation = approximate(
        model, constant_compression, np.zeros((8, 1)), np.array([[1, 0]] * 6 + [[0, 1]] * 2)
    )
    # The cell's mean reward is 1, and its next observation is (3/4, 1/4).
    assert [approximation.worst(name) for name in ERRORS] == pytest.approx([3, 1.5, 0, 0])
    finite = theorem_3(approximation, 5, solve(model, horizon=5, discount=1))
    assert (finite["estimate"], finite["error"], finite["bound_tv"]) == pytest.approx((5, 5, 15), abs=1e-2)
    infinite = theorem_5(approximation, 0.5, solve(model))
    assert (infinite["estimate"], infinite["error"], infinite["bound_tv"]) == pytest.approx(
        (2, 2, 6), abs=1e-2
    )


@pytest.mark.parametrize("seed", range(5))
def test_bounds_hold_for_a_state_aggregation_and_follow_the_printed_formulas(seed):
    rng, pair = np.random.default_rng(seed), np.arange(6) // 2
    transition = 0.95 * rng.dirichlet(np.ones(6), (2, 3))[:, pair] + 0.05 * rng.dirichlet(np.ones(6), (2, 6))
    reward = rng.random((2, 3))[:, pair] + 0.05 * rng.random((2, 6))
    model = FinitePOMDP(transition, [np.eye(6)] * 2, reward, np.eye(6)[0], discount=0.9)
    approximation = create_approximation(
        model, Compression(np.zeros(1), lambda _, __, observations: pair[observations, None].astype(float))
    )
    optimal = np.zeros(6)
    for _ in range(8):
        optimal = (reward + transition @ optimal).max(0)

    finite = theorem_3(approximation, 8, solve(model, horizon=8, discount=1, tolerance=1e-7))
    infinite = theorem_5(approximation, 0.9, solve(model, tolerance=1e-7))
    assert finite["error"] == pytest.approx(abs(finite["estimate"] - optimal[0]), abs=1e-5)
    for result in (finite, infinite):
        assert 0 < result["error"] <= min(result["bound_tv"], result["bound_wasserstein"])
        assert result["bound_wasserstein"] < 0.2 * result["estimate"]
    epsilon, delta = approximation.worst("epsilon"), approximation.worst("delta_tv")
    assert finite["bound_tv"] == pytest.approx(
        7 * (epsilon + approximation.values(7).max() * delta) + epsilon
    )
    assert infinite["bound_tv"] == pytest.approx(
        (epsilon + 0.9 * approximation.fixed_point(0.9).max() * delta) / 0.1
    )


def test_memoryless_value_of_tiger_is_that_of_listening():
    model = tiger()
    approximation = create_approximation(model, last_observation(Evidence.of(model, False)))
    assert approximation.worst("epsilon") > 10
    assert approximation.values(20)[-1, approximation.start] == pytest.approx(-20)


def test_wasserstein_distance_equals_the_optimal_transport_cost():
    rng = np.random.default_rng(0)
    metric = TreeMetric(rng.normal(size=(7, 3)))
    marginals = np.vstack([np.kron(np.eye(7), np.ones(7)), np.kron(np.ones(7), np.eye(7))])
    for source, target in rng.dirichlet(np.ones(7), (5, 2)):
        cost = linprog(metric.distances.ravel(), A_eq=marginals, b_eq=np.r_[source, target]).fun
        assert metric.wasserstein((source - target)[None])[0] == pytest.approx(cost)


def test_observed_rewards_are_part_of_the_evidence():
    evidence = Evidence.of(machine_maintenance(), observe_reward=True)
    unknown, run, model = np.array([4]), np.array([0]), evidence.model
    belief = model.start[None]
    for reward in (0.0, -1.0):  # running cost 1: the level was 1, and is 2 now with probability 0.1
        belief = update_belief(model, belief, run, evidence.index(unknown, np.array([reward])))
    assert belief @ model.expected_reward[0] == pytest.approx(-(0.9 * 1 + 0.1 * 3))
