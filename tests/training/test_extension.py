"""A finished agent and its summary stay until an extension has finished with one that is no worse."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from run_helpers import Bandit, BanditFactory, fit_run, read_files, resume_run

import sise_lightning
from sise_lightning import InputError, Run
from sise_lightning.training.extension import is_no_worse

DERIVED_FILES = ("report.html", "measurements.json", "agent.onnx")


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    run = fit_run(tmp_path_factory.mktemp("finished") / "run", BanditFactory(), episodes=10)
    for name in DERIVED_FILES:
        (run.path / name).write_text("of the first agent")
    return run


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


class ConstantRewardFactory(BanditFactory):
    """Every agent ties on its envs, so an extension is accepted."""

    def count_step(self, reward):
        return super().count_step(0.5)


class DecayingRewardFactory(BanditFactory):
    """Whichever agent is scored later earns less on its envs, so an extension is rejected."""

    def count_step(self, reward):
        return super().count_step(-self.step_count / 1000)


def extend_run(directory, factory, **settings):
    factory.__name__ = "BanditFactory"
    return resume_run(directory, factory, **settings)


@pytest.mark.parametrize(
    ("differences", "expected"),
    [([], False), ([5], False), ([0, 0], True), ([1, 2, 3], True), ([-1, -1], False), ([-9, 10], False)],
)
def test_is_no_worse(differences, expected):
    assert is_no_worse(np.array(differences, float)) is expected


def test_interrupted_extension_keeps_the_agent_and_the_budget_can_be_lowered(run_directory, finished_run):
    with pytest.raises(KeyboardInterrupt):
        extend_run(run_directory, BanditFactory(interrupt_at=2500), steps=20_000)
    run = Run(run_directory)
    assert run.summary == finished_run.summary and not run.is_finished
    for name in ("agent.pt", *DERIVED_FILES):
        assert read_files(run)[name] == read_files(finished_run)[name]
    spent_steps = int(run.metrics["steps"].iloc[-1])
    assert spent_steps > 1000
    with pytest.raises(InputError, match=f"already spent {spent_steps:,} steps"):
        extend_run(run_directory, BanditFactory(), steps=spent_steps - 1)
    run = extend_run(run_directory, BanditFactory(), steps=spent_steps)
    assert run.is_finished and (run.summary["steps"], run.summary["agent_steps"]) == (spent_steps, 1000)


def test_budget_of_an_unfinished_run_can_be_lowered(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_run(tmp_path, BanditFactory(interrupt_at=1100), steps=20_000)
    assert 1900 < resume_run(tmp_path, BanditFactory(), steps=2000).summary["steps"] <= 2000


def test_worse_agent_is_rejected(run_directory, finished_run, caplog):
    run = extend_run(run_directory, DecayingRewardFactory(), steps=2000)
    assert "The earlier agent stays" in caplog.text and run.is_finished
    assert (run.summary["agent_steps"], run.summary["return"]) == (1000, finished_run.summary["return"])
    for name in ("agent.pt", "agent.onnx"):
        assert read_files(run)[name] == read_files(finished_run)[name]


def test_accepted_agent_has_no_stale_files_and_selection_counts_in_the_budget(run_directory, finished_run):
    factory = ConstantRewardFactory()
    for budget in (2000, 3000):
        summary = extend_run(run_directory, factory, steps=budget, episodes=0).summary
        assert budget - 150 < summary["steps"] == 1000 + factory.step_count <= budget
        assert summary["agent_steps"] + summary["selection_steps"] == summary["steps"]
    assert summary["simulator_steps"] == finished_run.summary["simulator_steps"] + factory.step_count
    assert "return" not in summary and read_files(run_directory).keys().isdisjoint(DERIVED_FILES)
    assert read_files(run_directory)["agent.pt"] != read_files(finished_run)["agent.pt"]


def test_summary_describes_the_agent_after_a_kill_at_any_write(finished_run, tmp_path, monkeypatch):
    """Copies the directory after every rename, which is what a kill at that moment would leave."""
    directory, snapshots, replace = shutil.copytree(finished_run, tmp_path / "run"), [], Path.replace

    def replace_and_copy(path, target):
        replace(path, target)
        snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        extended = extend_run(directory, ConstantRewardFactory(), steps=1600)
    expected = {read_files(run)["agent.pt"]: run.summary for run in (finished_run, extended)}
    assert len(expected) == 2
    for snapshot in snapshots:
        assert Run(snapshot).summary == expected[read_files(snapshot)["agent.pt"]]
    for snapshot in (snapshots[0], *snapshots[-3:]):
        resumed = extend_run(snapshot, ConstantRewardFactory(), steps=1600)
        assert resumed.is_finished and resumed.summary["steps"] == extended.summary["steps"]


def test_summary_is_the_evaluation_of_the_saved_agent(tmp_path):
    fit_run(tmp_path, Bandit, episodes=10)
    run = resume_run(tmp_path, Bandit, steps=2000)
    assert run.summary["return"] == sise_lightning.evaluate(tmp_path, Bandit)["return"]
    torch.testing.assert_close(run.agent.state_dict(), sise_lightning.load(tmp_path).state_dict())
