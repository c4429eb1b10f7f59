"""Lightning's callbacks, loggers and limits, through `fit`."""

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from training.helpers import ModuleCapture, NoiseEnv, fit, fit_and_interrupt, read_checkpoint, resume

from sise_lightning import InputError


class EpochRecorder(Callback):
    def __init__(self):
        self.global_steps, self.metrics = [], []

    def on_train_batch_end(self, trainer, *_):
        self.global_steps.append(trainer.global_step)

    def on_train_epoch_end(self, trainer, module):
        self.metrics.append({name: float(value) for name, value in trainer.callback_metrics.items()})


@pytest.mark.parametrize("preset", [None, "ais-paper"])
def test_each_round_reaches_callbacks_loggers_and_the_metrics_file(preset, tmp_path):
    recorder, logger = EpochRecorder(), CSVLogger(tmp_path / "logs", version="")
    run = fit(tmp_path / "run", "tiger", preset, callbacks=[recorder], logger=logger)
    assert recorder.global_steps == list(range(1, read_checkpoint(run)["cycle_count"] + 1))
    assert [metrics["steps"] for metrics in recorder.metrics] == run.metrics["steps"].tolist()
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged["step"].tolist() == run.metrics["steps"].tolist()
    pd.testing.assert_frame_equal(logged[run.metrics.columns], run.metrics, check_dtype=False)
    expected_columns = {
        "seconds",
        "episodes",
        "train_return",
        "reward_loss",
        "fit_seconds",
        "control_seconds",
    }
    assert expected_columns <= set(run.metrics)


def test_train_return_can_be_monitored_before_any_episode_ends(tmp_path):
    recorder, callback = EpochRecorder(), EarlyStopping("train_return", patience=100)
    run = fit(tmp_path, lambda: NoiseEnv(length=10**6), None, callbacks=[recorder, callback])
    assert all("train_return" in metrics for metrics in recorder.metrics)
    assert run.summary["steps"] == 1000 and "train_return" not in run.metrics


@pytest.mark.parametrize("preset", [None, "ais-paper"])
def test_early_stopping_gives_a_finished_run_that_can_be_extended(preset, tmp_path):
    callback = EarlyStopping("train_return", min_delta=1e9, patience=1, mode="max")
    run = fit(tmp_path, "tiger", preset, steps=2000, callbacks=[callback], episodes=5)
    stopped_steps = run.summary["steps"]
    assert run.is_finished and len(run.metrics) == 2 and "return" in run.summary and stopped_steps < 1000
    assert resume(tmp_path).summary["steps"] == stopped_steps
    assert 1400 < resume(tmp_path, steps=1500).summary["steps"] <= 1500


@pytest.mark.parametrize(("preset", "settings"), [(None, {"control.effort": 1}), ("rpg", {"steps": 60_000})])
def test_max_steps_stops_within_a_round_and_counts_across_resumes(preset, settings, tmp_path):
    directory = fit_and_interrupt(
        tmp_path, "tiger", preset, round_count=1, trainer={"max_steps": 7}, **settings
    )
    run = resume(directory)
    assert run.is_finished and read_checkpoint(run)["cycle_count"] == 7
    assert run.summary["steps"] == run.metrics["steps"].iloc[-1] < run.config.steps
    run = resume(directory, trainer={"max_steps": 9})
    assert run.is_finished and read_checkpoint(run)["cycle_count"] == 9


def test_extension_drops_the_stored_max_steps(tmp_path):
    fit(tmp_path, trainer={"max_steps": 1})
    run = resume(tmp_path, steps=1500)
    assert run.config.trainer.max_steps is None and read_checkpoint(run)["is_complete"]


def test_model_checkpoints_hold_the_module(tmp_path):
    capture = ModuleCapture()
    best = ModelCheckpoint(monitor="validation_return", mode="max")
    periodic = ModelCheckpoint(tmp_path / "periodic", every_n_train_steps=2, save_top_k=-1)
    callbacks = [best, periodic, capture, LearningRateMonitor("epoch")]
    run = fit(tmp_path / "run", "tiger", None, callbacks=callbacks, trainer={"loggers": "csv"})
    assert best.best_model_score == run.metrics["validation_return"].max()
    assert [str(path) for path in (run.path / "logs/checkpoints").iterdir()] == [best.best_model_path]
    assert len(list((tmp_path / "periodic").iterdir())) == capture.trainer.global_step // 2
    capture.module.load_state_dict(torch.load(best.best_model_path, weights_only=True)["state_dict"])


@pytest.mark.parametrize("hook_name", ["on_train_start", "on_train_epoch_start"])
def test_stop_before_the_first_cycle_gives_a_run_that_can_be_extended(hook_name, tmp_path):
    callback = Callback()
    setattr(callback, hook_name, lambda trainer, _: setattr(trainer, "should_stop", True))
    assert fit(tmp_path, "tiger", None, callbacks=callback).summary["steps"] == 0
    assert resume(tmp_path, steps=1000).summary["steps"] > 900


@pytest.mark.parametrize("argument", [{"callbacks": [EarlyStopping]}, {"logger": "csv"}, {"logger": True}])
def test_other_objects_are_refused(argument, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(argument))}= takes instances"):
        fit(tmp_path / "run", **argument)
    assert not list(tmp_path.iterdir())
