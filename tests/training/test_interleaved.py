"""The default schedule, through `fit`: budgets, validation, extensions and unusual sizes."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from lightning.pytorch import Callback
from run_helpers import BanditFactory
from training.helpers import ModuleCapture, NoiseEnv, fit, fit_and_interrupt, read_checkpoint, resume

import sise_lightning
from sise_lightning.data.replay_buffer import MAX_BATCH_NUMBERS


@pytest.mark.parametrize(
    "settings",
    [{}, {"num_envs": 3}, {"control.effort": 0.001}, {"schedule.validation_share": 0.5, "num_envs": 20}],
)
def test_validation_counts_in_the_budget_and_the_last_agent_is_validated(settings, tmp_path):
    factory = BanditFactory()
    run = fit(tmp_path, factory, None, **settings)
    assert factory.step_count == run.summary["steps"] == 1000 // run.config.num_envs * run.config.num_envs
    assert run.metrics["validation_return"].notna().iloc[-1]


def test_validations_give_the_curve_of_a_foreign_env(tmp_path):
    metrics = fit(tmp_path, BanditFactory(), None, episodes=2).metrics
    assert metrics["deployed_return"].count() > 1
    assert metrics["deployed_return"].equals(metrics["validation_return"])


class ValidatedWeights(Callback):
    def __init__(self):
        self.history = []

    def on_train_epoch_end(self, trainer, module):
        if "validation_return" in module.round_metrics:
            self.history.append({name: value.clone() for name, value in module.agent.state_dict().items()})


class DecayingRewardFactory(BanditFactory):
    """Each validation scores lower than the one before it."""

    def count_step(self, reward):
        return super().count_step(-self.step_count)


@pytest.mark.parametrize("interrupt_at", [None, 900])
def test_saved_agent_is_the_best_validated_one(interrupt_at, tmp_path):
    validated = ValidatedWeights()
    with pytest.raises(KeyboardInterrupt) if interrupt_at else nullcontext():
        fit(tmp_path, DecayingRewardFactory(interrupt_at), None, callbacks=validated)
    assert len(validated.history) > 1
    torch.testing.assert_close(
        sise_lightning.load(tmp_path).state_dict(), validated.history[0], rtol=0, atol=0
    )


def test_without_validation_the_latest_agent_is_saved(tmp_path):
    capture = ModuleCapture()
    run = fit(tmp_path, "tiger", None, schedule={"validation_share": 0}, callbacks=capture)
    assert "validation_return" not in run.metrics and run.summary["steps"] == 1000
    torch.testing.assert_close(run.agent.state_dict(), capture.module.agent.state_dict(), rtol=0, atol=0)


class LearningRates(Callback):
    def __init__(self):
        self.values = []

    def on_train_batch_end(self, trainer, *_):
        self.values.append(float(trainer.optimizers[-1].param_groups[0]["lr"]))


def test_small_extension_learns(tmp_path):
    first_rates, added_rates = LearningRates(), LearningRates()
    before = read_checkpoint(fit(tmp_path, "tiger", None, steps=10_000, callbacks=first_rates))
    after = read_checkpoint(resume(tmp_path, steps=10_300, callbacks=added_rates))
    assert len(added_rates.values) > 0.1 * len(first_rates.values)
    assert max(added_rates.values) > 0.3 * max(first_rates.values)
    assert not any(
        torch.equal(before["weights"][name], after["weights"][name])
        for name in before["weights"]
        if name.startswith("agent.policy.critic") and name.endswith("weight")
    )
    assert after["schedule"]["buffer"]["counts"][0] == after["steps"] > 10_000


def test_interrupted_extension_resumes_exactly(tmp_path):
    for name in ("whole", "interrupted"):
        round_count = len(fit(tmp_path / name, "tiger", None).metrics)
    fit_and_interrupt(
        tmp_path / "interrupted", "tiger", None, round_count=round_count + 2, resume=True, steps=2000
    )
    runs = resume(tmp_path / "whole", steps=2000), resume(tmp_path / "interrupted")
    torch.testing.assert_close(*(read_checkpoint(run)["weights"] for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (partial(NoiseEnv, length=1), {"num_envs": 1}),
        (partial(NoiseEnv, length=1), {"num_envs": 125}),
        ("tiger", {"num_envs": 125}),
        (partial(NoiseEnv, Discrete(1000)), {}),
        (partial(NoiseEnv, has_mask=True), {}),
        ("tiger", {"memory.kind": "belief"}),
        ("tiger", {"memory.kind": "window"}),
        ("tiger", {"memory.kind": "recurrent"}),
        ("tiger", {"memory.kind": "echo-state", "memory.activation": "tanh"}),
        ("tiger", {"memory.units": 1, "memory.delays": 0, "control.hidden": 1}),
    ],
)
def test_unusual_sizes_and_other_memories_spend_the_budget(env, settings, tmp_path):
    run = fit(tmp_path, env, None, **settings)
    assert run.summary["steps"] == 1000 and run.metrics.filter(like="_loss").notna().all(axis=None)


def test_wide_observations_get_a_smaller_batch(tmp_path):
    capture = ModuleCapture()
    env = partial(NoiseEnv, observation_space=Box(0, 1, (10_000,)))
    fit(tmp_path, env, None, callbacks=capture, trainer={"max_steps": 2})
    assert capture.module.schedule.buffer.sample()["observation"].numel() < 1.2 * MAX_BATCH_NUMBERS
