import json
import signal

import pandas as pd
import pytest
from run_helpers import read_files
from training.helpers import (
    PRESETS,
    Cue,
    RoundHook,
    assert_identical,
    fit,
    fit_and_interrupt,
    read_checkpoint,
    resume,
)

import sise_lightning
from sise_lightning import InputError, Run
from sise_lightning.cli import main
from sise_lightning.config.loading import make_config
from sise_lightning.tabular.generate import random_pomdp
from sise_lightning.training.round_plan import get_remaining_rounds, plan_rounds


@pytest.mark.parametrize(
    ("env", "preset", "settings"),
    [
        *(("tiger", preset, {}) for preset in PRESETS),
        ("cartpole-no-velocity", None, {"num_envs": 5}),
        ("light-dark", None, {"trainer.precision": "16-mixed"}),
        (random_pomdp(0), None, {}),
        ("light-dark", "sise-paper", {}),
        ("light-dark", "ais-paper", {"trainer.precision": "16-mixed"}),
    ],
)
def test_resumed_run_equals_an_uninterrupted_one(env, preset, settings, tmp_path):
    reference_run = fit(tmp_path / "reference_run", env, preset, **settings)
    interrupted_run = fit_and_interrupt(tmp_path / "interrupted_run", env, preset, round_count=3, **settings)
    assert 0 < read_checkpoint(interrupted_run)["steps"] < reference_run.summary["steps"]
    assert resume(interrupted_run, env).summary["steps"] == reference_run.summary["steps"]
    assert_identical(reference_run, interrupted_run)


def test_run_stopped_in_its_first_round_resumes(tmp_path):
    assert_identical(
        fit(tmp_path / "reference_run"),
        resume(fit_and_interrupt(tmp_path / "interrupted_run", round_count=0)),
    )


def test_interrupted_run_loads_and_is_scored(tmp_path):
    directory = fit_and_interrupt(tmp_path / "run")
    assert Run(directory).summary == {} and Run(directory).metrics["steps"].tolist() == [300, 600]
    assert sise_lightning.evaluate(directory, episodes=3)["episodes"] == 3


def test_repeated_sigterm_saves_and_exits_with_143(tmp_path):
    def send_two_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        fit(tmp_path / "run", callbacks=RoundHook(2, send_two_signals), **{"trainer.checkpoint_seconds": 1e6})
    assert read_checkpoint(tmp_path / "run")["steps"] == 600 and signal.getsignal(signal.SIGTERM) == before


def test_suppressed_signal_still_stops_the_run(tmp_path):
    def swallow_signal():
        with pytest.raises(BaseException, match="2"):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", callbacks=RoundHook(1, swallow_signal))
    assert read_checkpoint(tmp_path / "run")["steps"] == 600


def test_env_without_snapshot_resets_with_a_warning(tmp_path, caplog):
    settings = {"schedule.batch": 220}  # two steps into an episode, and then four
    first, second = (resume(fit_and_interrupt(tmp_path / name, Cue, **settings), Cue) for name in "ab")
    assert "new episodes" in caplog.text
    assert_identical(first, second)
    assert first.metrics["episodes"].tolist()[1:3] == [80, 120]  # uninterrupted, it would be 130


@pytest.mark.parametrize("preset", [None, "ais-paper", "sise-paper"])
def test_finished_run_takes_a_larger_budget(preset, tmp_path):
    run = fit(tmp_path / "run", preset=preset)
    before, envs = run.metrics, run.config.num_envs
    extended_run = resume(run.path, steps=1700)
    assert 1700 - 3 * envs - 40 < extended_run.summary["steps"] <= 1700 == Run(run).config.steps
    pd.testing.assert_frame_equal(extended_run.metrics[: len(before)][before.columns], before)
    assert extended_run.metrics["steps"].diff().min() > 0


@pytest.mark.parametrize("preset", ["rpg", "sise-paper"])
def test_remaining_rounds_stay_within_the_budget(preset):
    rounds = plan_rounds(make_config(preset, {"steps": 50_000}), 10)
    largest = max(plan.draws for plan in rounds)
    for spent_time in range(0, 5001, 37):
        remaining_time = sum(
            plan.length * plan.batch_count * plan.draws for plan in get_remaining_rounds(rounds, spent_time)
        )
        assert 5000 - largest < spent_time + remaining_time <= 5000


def test_resume_without_remaining_steps_keeps_the_agent(tmp_path):
    run = fit(tmp_path / "run", preset="sise-paper")
    before = read_files(run.path)
    fit(run.path, preset="sise-paper", resume=True, **{"schedule.anchors": 3000})
    assert read_files(run.path) == before
    assert resume(run.path, steps=1001).summary["steps"] == run.summary["steps"]
    assert read_files(run.path)["agent.pt"] == before["agent.pt"]


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    return fit_and_interrupt(tmp_path_factory.mktemp("stopped_run") / "run", steps=1200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--resume --seed 1", "seed 0, not 1"),
        ("--resume --env voicemail", "env 'tiger', not 'voicemail'"),
        ("--resume --config ais-observation", "objective.target 'state', not 'observation'"),
        ("--resume --memory.units 6", "memory.units 5, not 6"),
        ("--resume --trainer.devices 2", "1 rank(s), not 2"),
        ("--resume --memory.unit 5", "Closest match: 'memory.units'"),
        ("", "add --resume"),
    ],
)
def test_conflict_is_refused_and_changes_nothing(arguments, message, stopped_run, capsys):
    before = read_files(stopped_run)
    assert main(["fit", "--out", str(stopped_run), *arguments.split()]) == 2
    assert message in capsys.readouterr().err and read_files(stopped_run) == before


def test_resume_needs_a_run(tmp_path, capsys):
    assert main(["fit", "--resume"]) == main(["fit", "--resume", "--out", str(tmp_path / "no")]) == 2
    assert "needs --out" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_edited_config_and_a_lost_checkpoint_are_refused(tmp_path):
    directory = fit_and_interrupt(tmp_path / "run")
    config = directory / "config.yaml"
    config.write_text(config.read_text().replace("learning_rate: 0.08", "learning_rate: 0.5"))
    with pytest.raises(InputError, match=r"control.learning_rate 0.08, not 0.5"):
        resume(directory)
    (directory / "checkpoint.pt").unlink()
    with pytest.raises(InputError, match=r"no checkpoint\.pt"):
        resume(directory)


def test_two_writers_cannot_share_a_run(tmp_path):
    refusals = []

    def open_second_writer():
        with pytest.raises(InputError, match="Another process") as refusal:
            resume(tmp_path / "run")
        refusals.append(refusal)

    assert fit(tmp_path / "run", callbacks=RoundHook(1, open_second_writer)).summary["steps"] == 1000
    assert refusals


def test_csv_logger_keeps_its_rows(tmp_path):
    run = resume(fit_and_interrupt(tmp_path / "run", **{"trainer.loggers": "csv"}))
    assert pd.read_csv(run.path / "logs/csv/metrics.csv")["steps"].tolist() == [300, 600, 900, 1000]


def test_windows_config_and_paths_with_spaces_and_accents(tmp_path, capsys):
    config, out = tmp_path / "réglages d'été.yaml", tmp_path / "mes essais" / "n° 1 – tigre"
    lines = ["steps: 1e3", "episodes: 0", "objective: {kind: none}", "schedule: {kind: iterations}"]
    lines += ["control:", "  kind: reinforce", "  learning_rate: 1e-3"]
    config.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    arguments = ["fit", "--config", str(config), "--out", str(out), "--json"]
    assert main(arguments) == 0
    capsys.readouterr()
    assert main([*arguments, "--resume", "--steps", "1500"]) == 0
    assert json.loads(capsys.readouterr().out)["run"] == str(out)
    assert Run(out).config.control.learning_rate == 0.001
