"""Nothing in a run directory makes a command write outside it, block, or load a broken agent."""

import json
import os
import shutil
from pathlib import Path

import gymnasium
import pytest
import torch
from run_helpers import Bandit, fit_run, read_files, resume_run

import sise_lightning
from sise_lightning import InputError, Run
from sise_lightning.runs.locking import lock_directory
from sise_lightning.runs.storage import write_atomically

STORED_RUNS = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return fit_run(tmp_path_factory.mktemp("finished") / "run").path


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


@pytest.fixture
def other_project(tmp_path):
    """A directory outside the run, which must be unchanged at the end of the test."""
    directory = tmp_path / "other"
    (directory / "csv").mkdir(parents=True)
    (directory / "csv/metrics.csv").write_text("precious")
    yield directory
    assert sorted(path.name for path in directory.rglob("*")) == ["csv", "metrics.csv"]
    assert (directory / "csv/metrics.csv").read_text() == "precious"


def store_loggers(run_directory, *loggers):
    path = run_directory / "config.yaml"
    path.write_text(path.read_text().replace("loggers: []", f"loggers: {json.dumps(loggers)}"))


def test_stored_loggers_stay_inside_the_run(run_directory, other_project, caplog):
    store_loggers(
        run_directory,
        {"kind": "csv", "save_dir": str(other_project)},
        {"kind": "csv", "name": "../../other/csv"},
        {"kind": "csv", "version": str(other_project / "csv")},
        {"kind": "mlflow", "tracking_uri": other_project.as_uri()},
        {"kind": "csv", "name": "local"},
    )
    resume_run(run_directory, steps=1200)
    assert caplog.text.count("is not started") == 4
    assert (run_directory / "logs/local/metrics.csv").is_file()


def test_requested_logger_may_write_elsewhere(run_directory, tmp_path):
    resume_run(run_directory, steps=1200, trainer={"loggers": {"kind": "csv", "save_dir": str(tmp_path)}})
    assert (tmp_path / "csv/metrics.csv").is_file()


@pytest.mark.parametrize("name", ["logs", "logs/csv", "logs/csv/hparams.yaml"])
def test_loggers_follow_no_symlink(name, run_directory, other_project):
    link = run_directory / name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(other_project / Path(name.replace("hparams.yaml", "metrics.csv")).relative_to("logs"))
    with pytest.raises(InputError, match="is a link"):
        resume_run(run_directory, steps=1200, trainer={"loggers": "csv"})
    store_loggers(run_directory, "csv")
    assert resume_run(run_directory, steps=1200).is_finished


def test_linked_files_are_replaced_not_followed(run_directory, other_project):
    (run_directory / "metrics.csv").unlink()
    for name in ("metrics.csv", "report.html", "measurements.json", "agent.onnx", ".checkpoint.pt.partial"):
        (run_directory / name).symlink_to(other_project / "csv/metrics.csv")
    (run_directory / ".lock").unlink(missing_ok=True)
    (run_directory / ".lock").hardlink_to(other_project / "csv/metrics.csv")
    assert resume_run(run_directory, steps=1200).metrics["steps"].iloc[-1] > 1000


def test_atomic_write_ignores_a_planted_partial_file(tmp_path, other_project):
    (tmp_path / ".report.html.partial").symlink_to(other_project / "csv/metrics.csv")
    write_atomically(tmp_path / "report.html", "report")
    assert (tmp_path / "report.html").read_text() == "report"


def test_symlinked_lock_is_refused(tmp_path, other_project):
    (tmp_path / ".lock").symlink_to(other_project / "new")
    with pytest.raises(InputError, match="not a regular file"), lock_directory(tmp_path):
        pytest.fail("the lock was acquired")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs and sparse files")
@pytest.mark.parametrize("name", ["run.json", "config.yaml", "agent.pt", "checkpoint.pt", "metrics.csv"])
@pytest.mark.parametrize("kind", ["fifo", "huge"])
def test_special_files_are_refused(name, kind, run_directory):
    path = run_directory / name
    path.unlink()
    if kind == "fifo":
        os.mkfifo(path)
    else:
        path.touch()
        os.truncate(path, 2**36)
    with pytest.raises(InputError, match=name):
        _ = resume_run(run_directory).metrics


@pytest.mark.parametrize(
    "content",
    ["[" * 100_000, "[]", '{"format": 2, "summary": 3}', '{"format": 2, "summary": {"steps": "x"}}'],
    ids=["nested", "array", "summary", "steps"],
)
def test_damaged_manifest_is_refused(content, run_directory):
    (run_directory / "run.json").write_text(content)
    with pytest.raises(InputError, match=r"run\.json' is damaged"):
        Run(run_directory)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_weights_are_refused(value, run_directory):
    record = torch.load(run_directory / "agent.pt")
    next(weight for weight in record["weights"].values() if weight.is_floating_point()).fill_(value)
    torch.save(record, run_directory / "agent.pt")
    with pytest.raises(InputError, match="NaN or infinity"):
        sise_lightning.load(run_directory)


def test_format_2_requires_dither(tmp_path):
    directory = shutil.copytree(STORED_RUNS / "format-2/default-tiger-dithered", tmp_path / "run")
    record = torch.load(directory / "agent.pt")
    del record["weights"]["policy.dither"]
    torch.save(record, directory / "agent.pt")
    with pytest.raises(InputError, match=r"policy\.dither"):
        sise_lightning.load(directory)


@pytest.mark.parametrize("names", [("config.yaml", ".lock"), ("run.json",), (".lock",), (".notes.partial",)])
def test_output_directory_with_user_files_is_refused(names, tmp_path):
    for name in names:
        (tmp_path / name).write_text("steps: 1000")
    with pytest.raises(InputError, match="is not empty"):
        fit_run(tmp_path)
    assert read_files(tmp_path) == dict.fromkeys(names, b"steps: 1000")


def test_directory_of_a_killed_creation_is_reused(finished_run, tmp_path):
    manifest = Run(finished_run).manifest
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"summary": {}}))
    (tmp_path / ".lock").touch()
    assert fit_run(tmp_path).is_finished


def make_logging_bandit(log_path):
    Path(log_path).write_text("opened")
    return Bandit()


def test_stored_text_arguments_need_the_env_named_again(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("LoggingBandit-v0", make_logging_bandit)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    log_path = tmp_path / "log.txt"
    run = fit_run(tmp_path / "run", "gym:LoggingBandit-v0", env_args={"log_path": str(log_path)})
    log_path.unlink()
    for command in (resume_run, sise_lightning.evaluate):
        with pytest.raises(InputError, match=r"log_path=.* pass --env gym:LoggingBandit-v0"):
            command(run.path)
    assert not log_path.exists()
    assert resume_run(run.path, "gym:LoggingBandit-v0").is_finished


def test_gymnasiums_own_envs_take_stored_text_arguments(tmp_path):
    run = fit_run(tmp_path / "run", "gym:FrozenLake-v1", env_args={"map_name": "8x8"})
    assert resume_run(run.path).agent.observation_space.n == 64
