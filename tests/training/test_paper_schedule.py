"""The presets as users run them: budgets, input errors, saved agents and learning."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback
from training.helpers import NoiseEnv, assert_identical, fit_and_interrupt, resume

import sise_lightning
from sise_lightning import InputError
from sise_lightning.config.loading import make_config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.training.round_plan import plan_rounds

NESTED_SPACE = Dict(a=Tuple((Discrete(3), Discrete(2))), b=MultiDiscrete([2, 4]), c=Box(-1, 1, (2,)))
MEMORYLESS = {"memory.kind": "none", "objective.kind": "none"}


@pytest.fixture
def fit(tmp_path):
    def fit_preset(env, preset, out="run", **overrides):
        settings = {"steps": 1000, "episodes": 0, **overrides}
        return sise_lightning.fit(
            env, config=preset, out=tmp_path / out, progress=False, report=False, **settings
        )

    return fit_preset


def test_full_budget_gives_the_printed_schedule():
    rounds = plan_rounds(make_config("sise-paper"), 20)
    assert [(plan.length * 20, plan.draws) for plan in rounds if plan.fits] == [(3000, 200)] * 5
    rounds = plan_rounds(make_config("ais-paper"), 10)
    assert [plan.length * 10 for plan in rounds for _ in range(plan.batch_count)] == [300] * 500


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([("sise-paper", {}), ("sise-paper", MEMORYLESS), ("rpg", {})])
    | st.floats(0, 0.9).map(lambda fraction: ("ais-paper", {"schedule.exploration": fraction})),
    st.integers(1000, 10**8) | st.integers(1000, 5000),
    st.integers(1, 100),
)
def test_schedules_spend_the_budget_in_few_rounds(method, steps, num_envs):
    rounds = plan_rounds(make_config(method[0], {"steps": steps, **method[1]}), num_envs)
    assert sum(plan.length * plan.batch_count * plan.draws for plan in rounds) == steps // num_envs
    assert len(rounds) <= 60
    assert min(plan.length for plan in rounds) >= 1
    assert rounds[-1].improves


def test_every_draw_is_counted_and_scaling_is_logged(fit, monkeypatch, caplog):
    calls = []

    def count_calls(method):
        def call(*arguments):
            step = method(*arguments)
            calls.append(step.reward.numel())
            return step

        return call

    for name in ("advance", "branch"):
        monkeypatch.setattr(BatchedEnv, name, count_calls(getattr(BatchedEnv, name)))
    run = fit("tiger", "sise-paper", steps=4000)
    assert sum(calls) == run.summary["steps"] == 4000
    assert (run.config.schedule.anchors, run.config.schedule.draws) == (80, 5)
    assert "N = 80 anchors and L = 5 draws" in caplog.text


@pytest.mark.parametrize(("tolerance", "passes"), [(0, 3), (10, 1)])
def test_algorithm_1_stops_at_the_tolerance_or_the_pass_limit(fit, tolerance, passes):
    run = fit(
        "light-dark", "sise-paper", objective={"tolerance": tolerance, "most_passes": 3, "pass_steps": 2}
    )
    assert run.metrics["fit_passes"].dropna().tolist() == [passes] * 5


class LearningRateRecorder(Callback):
    def __init__(self):
        self.rates = []

    def on_train_batch_end(self, trainer, *_):
        self.rates.append([group["lr"] for each in trainer.optimizers for group in each.param_groups])


def test_annealing_lowers_every_learning_rate_linearly(fit):
    recorder = LearningRateRecorder()
    fit("tiger", "ais-tuned", steps=3200, callbacks=recorder)
    expected = np.outer([1, 1, 1, 1, 1, 0.75, 0.5, 0.25], [0.003, 0.02, 0.02])
    assert np.array(recorder.rates) == pytest.approx(expected)


def test_annealing_continues_after_a_resume(fit, tmp_path):
    settings = {"steps": 2400, "schedule.annealing": 1}
    interrupted_run = fit_and_interrupt(tmp_path / "interrupted", round_count=3, **settings)
    assert_identical(fit("tiger", "ais-paper", **settings), resume(interrupted_run))


def test_exploration_fits_first_and_then_only_the_policy_learns(fit):
    metrics = fit("tiger", "ais-observation", steps=3000, schedule={"exploration": 0.5}).metrics
    assert (metrics["observation_loss"].notna() == (metrics["steps"] <= 1500)).all()


@pytest.mark.parametrize(
    ("env", "preset", "overrides", "cause"),
    [
        ("gym:CartPole-v1", "sise-paper", {}, "cannot be branched.*schedule.draws 1"),
        (partial(NoiseEnv, Tuple([Discrete(2), Box(0, 1)])), "rpg", {}, "discrete and continuous"),
        ("tiger", "sise-paper", {"num_envs": 120}, "too few for 120"),
        ("tiger", "sise-paper", {"steps": 10**10, "schedule.draws": 10**5}, "Lower schedule.batch"),
        ("tiger", "sise-paper", {"memory.kind": "window"}, "'scalar-density' needs memory.kind"),
        ("tiger", None, {"control.kind": "reinforce"}, "'reinforce' needs schedule.kind"),
        ("tiger", None, {"objective.kind": "ais"}, "'ais' needs schedule.kind"),
        ("tiger", None, {"memory.kind": "echo-state"}, "bounded memory.activation"),
        ("tiger", "rpg", {"memory.kind": "none"}, "train_memory"),
        ("tiger", "rpg", {"schedule.exploration": 0.5}, "schedule.exploration"),
        ("tiger", "ais-paper", {"control.trace": 0.5}, "control.baseline"),
        ("tiger", "sise-tuned", {"num_envs": 10, "control.decay_updates": 9}, "annealing and control.decay"),
        ("cartpole", None, {"memory.kind": "belief"}, "finite POMDP"),
        ("tiger", None, {"memory.kind": "belief", "observe_reward": True}, "observe_reward"),
    ],
)
def test_invalid_settings_raise_before_the_run_directory_is_created(
    fit, tmp_path, env, preset, overrides, cause
):
    with pytest.raises(InputError, match=cause):
        fit(env, preset, **overrides)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["sise-paper", "ais-paper", "rpg"])
def test_same_seed_gives_the_same_deterministic_agent(fit, preset):
    first, second = (fit("light-dark", preset, out).agent for out in "ab")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    states = [first.act(np.float32([1]), first.initial_state())[1] for _ in range(2)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_saved_belief_agent_needs_no_model(fit):
    path = fit("tiger", "rpg", memory={"kind": "belief"}, control={"train_memory": False}).path
    agent = sise_lightning.load(path)
    _, state = agent.act(2, agent.initial_state())
    _, state = agent.act(0, state._replace(action=torch.tensor([[0]])))
    assert agent.information_state(state)[0].tolist() == pytest.approx([0.85, 0.15])


@pytest.mark.parametrize("preset", ["sise-paper", "ais-observation", "rpg"])
@pytest.mark.parametrize(
    "options",
    [
        {"action_space": Box(np.float32([0, -5]), np.float32([1, -3]))},
        {"action_space": MultiDiscrete([3, 2])},
        {"action_space": MultiBinary(2)},
        {"has_mask": True},
    ],
)
def test_actions_stay_in_their_space_and_mask(fit, preset, options):
    settings = {"schedule.draws": 1, "objective.most_passes": 1} if preset == "sise-paper" else {}
    env = partial(NoiseEnv, observation_space=NESTED_SPACE, **options)
    summary = fit(env, preset, episodes=3, **settings).summary
    assert (summary["steps"], summary["episodes"]) == (1000, 3)


def create_recall_pomdp():
    """Repeating the previous step's cue has reward 1. The optimal return is 5, or 2.5 without memory."""
    transitions = np.zeros((2, 5, 5))
    transitions[:, [0, 3, 4], 1:3], transitions[:, 1, 3], transitions[:, 2, 4] = 0.5, 1, 1
    observations = np.eye(3)[[2, 0, 1, 2, 2]]
    reward = np.concatenate([np.zeros((2, 3)), np.eye(2)], 1)
    return sise_lightning.FinitePOMDP(
        transitions, [observations, observations], reward, np.eye(5)[0], 0.5, 11, score="return"
    )


@pytest.mark.parametrize(
    ("preset", "overrides", "score"),
    [
        ("sise-paper", {"observe_reward": False, "schedule.draws": 2, "schedule.anchors": 200}, 5),
        ("sise-paper", MEMORYLESS, 2.5),
        ("sise-tuned", {"schedule.anchors": 200, "schedule.draws": 2, "objective.most_passes": 1}, 5),
        ("ais-tuned", {"objective.learning_rate": 0.03}, 5),
        ("rpg-tuned", {}, 5),
    ],
)
def test_recall_task_is_solved_only_with_a_memory(fit, preset, overrides, score):
    run = fit(
        create_recall_pomdp,
        preset,
        steps=12_000,
        episodes=200,
        num_envs=20,
        **overrides,
        **{"schedule.batch": 100},
    )
    assert run.summary["return"] == pytest.approx(score, abs=0.3)
