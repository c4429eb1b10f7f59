import pandas as pd
import pytest
import torch
from run_helpers import Bandit, fit_run

from sise_lightning.config.loading import make_config
from sise_lightning.training.callbacks import learning_curve
from sise_lightning.training.loggers import create_loggers
from sise_lightning.utils.errors import InputError


@pytest.fixture(scope="module")
def tiger_run(tmp_path_factory):
    return fit_run(tmp_path_factory.mktemp("tiger"), episodes=1000, trainer={"loggers": "csv"})


@pytest.mark.parametrize("env", ["tiger", "light-dark"])
def test_monitoring_does_not_affect_training(env, tmp_path):
    monitored, unmonitored = fit_run(tmp_path / "a", env, episodes=4), fit_run(tmp_path / "b", env)
    assert "deployed_return" in monitored.metrics and "deployed_return" not in unmonitored.metrics
    torch.testing.assert_close(monitored.agent.state_dict(), unmonitored.agent.state_dict(), rtol=0, atol=0)


def test_last_point_agrees_with_the_closing_evaluation(tiger_run):
    tolerance = 4 * tiger_run.summary["return_se"] * 6**0.5 + 1e-6  # of 200 episodes against 1,000
    assert abs(tiger_run.metrics["deployed_return"].iloc[-1] - tiger_run.summary["return"]) <= tolerance


def test_simulator_steps_include_the_curve(tiger_run):
    episode_count = 1000 + learning_curve.FINITE_EPISODES * tiger_run.metrics["deployed_return"].count()
    assert tiger_run.summary["simulator_steps"] == tiger_run.summary["steps"] + 20 * episode_count


def test_points_beyond_the_time_limit_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(learning_curve, "FREE_SECONDS", 1e-9)
    monkeypatch.setattr(learning_curve, "SHARE_OF_TRAINING", 0)
    assert fit_run(tmp_path, episodes=4).metrics["deployed_return"].count() == 1


def test_foreign_env_is_not_monitored(tmp_path):
    assert "deployed_return" not in fit_run(tmp_path, Bandit, episodes=4).metrics


def test_logger_gets_the_rounds_and_the_curve(tiger_run):
    logged = pd.read_csv(tiger_run.path / "logs/csv/metrics.csv")
    for column in ("steps", "deployed_return"):
        assert logged[column].dropna().tolist() == pytest.approx(tiger_run.metrics[column].dropna().tolist())


def test_tensorboard_by_class_name_with_arguments(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = fit_run(tmp_path, episodes=4, trainer={"loggers": [{"kind": "TensorBoardLogger", "name": "mine"}]})
    events = EventAccumulator(str(run.path / "logs/mine")).Reload().Scalars("deployed_return")
    assert events[-1].step == run.summary["steps"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("tensorbord", "Closest match: 'tensorboard'"),
        ("os.system", "Unknown logger"),
        ({"a": 1}, "needs a kind"),
    ],
)
def test_only_lightnings_loggers_can_be_named(value, message):
    with pytest.raises(InputError, match=message):
        make_config(None, {"trainer.loggers": value})


def test_wrong_logger_argument_is_named(tmp_path):
    with pytest.raises(InputError, match=r"logger 'csv'.*'nme'"):
        create_loggers([{"kind": "csv", "nme": "x"}], tmp_path)
