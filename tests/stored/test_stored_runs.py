"""Runs written by released versions. Never rewrite them: `create_runs.py` adds those of a new format."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import flatten
from run_helpers import read_files, resume_run

import sise_lightning
from sise_lightning import Comparison, InputError, Run, compare
from sise_lightning.config.sise import KernelDensitySettings
from sise_lightning.runs.run import FORMAT

STORED = Path(__file__).parent
RUNS = sorted(file.parent.relative_to(STORED).as_posix() for file in STORED.glob("format-*/*/run.json"))
DITHERED, UNFINISHED = "format-2/default-tiger-dithered", "format-2/default-tiger-unfinished"


@pytest.fixture
def copy_run(tmp_path):
    return lambda name: Run(shutil.copytree(STORED / name, tmp_path / "run"))


def read_episode(run):
    return json.loads((run.path / "episode.json").read_text())


def check_recorded_actions(run):
    episode, agent = read_episode(run), sise_lightning.load(run.path)
    state = agent.initial_state()
    for step in episode["steps"]:
        action, state = agent.act(step["observation"], state, reward=step["reward"])
        np.testing.assert_allclose(action, step["action"], atol=5e-3)
    np.testing.assert_allclose(agent.information_state(state)[0], episode["last_state"], atol=5e-3)


def test_every_format_has_stored_runs():
    assert {Path(name).parent.name for name in RUNS} == {f"format-{index + 1}" for index in range(FORMAT)}


@pytest.mark.parametrize("name", RUNS)
def test_stored_run_acts_evaluates_and_resumes(name, copy_run):
    run = copy_run(name)
    check_recorded_actions(run)
    steps = run.metrics["steps"].tolist()
    result = sise_lightning.evaluate(run)
    assert result["return"] == pytest.approx(run.summary.get("return", result["return"]), rel=0.01)
    resumed = Run(resume_run(run.path, steps=2000, episodes=0).path)
    assert resumed.manifest["format"] == FORMAT and resumed.is_finished
    assert steps[-1] < resumed.summary["steps"] <= 2000
    assert resumed.metrics["steps"].tolist()[: len(steps)] == steps
    if resumed.summary["agent_steps"] == steps[-1]:
        check_recorded_actions(run)
    else:
        assert np.isfinite(sise_lightning.evaluate(resumed, episodes=2)["return"])


@pytest.mark.parametrize("name", [DITHERED, "format-1/default-light-dark"])
def test_legacy_agent_exports(name, copy_run):
    runtime, run = pytest.importorskip("onnxruntime"), copy_run(name)
    session = runtime.InferenceSession(sise_lightning.export(run)["file"])
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for step in read_episode(run)["steps"]:
        observation = np.float32([flatten(run.agent.observation_space, step["observation"])])
        action, state = session.run(None, {"observation": observation, "state": state})
        np.testing.assert_allclose(action[0], step["action"], atol=5e-3)


def test_resume_without_new_steps_keeps_a_format_1_agent(copy_run):
    run = copy_run("format-1/default-tiger")
    resumed = Run(resume_run(run.path).path)
    assert (resumed.manifest["format"], resumed.learner) == (FORMAT, "legacy")
    assert resumed.summary["return"] == run.summary["return"]
    check_recorded_actions(resumed)


def test_report_names_the_learner_that_trained_the_agent(copy_run):
    page = sise_lightning.report(copy_run(DITHERED)).read_text("utf-8")
    assert "control natural-actor-critic" in page and "How far from an information state" in page


def test_legacy_agent_follows_a_mask(copy_run):
    agent = copy_run(DITHERED).agent
    for option, mask in enumerate(np.eye(3)):
        assert agent.act(0, agent.initial_state(), action_mask=mask)[0] == option


@pytest.mark.parametrize(
    "changes", [{"architecture": "unknown"}, {"architecture": "current"}, {"weights": {}}]
)
def test_agent_file_of_another_architecture_is_refused(changes, copy_run):
    run = copy_run(DITHERED)
    torch.save(torch.load(run.path / "agent.pt") | changes, run.path / "agent.pt")
    with pytest.raises(InputError, match="does not hold the agent"):
        sise_lightning.load(run.path)


def test_original_settings_may_be_repeated_and_the_experience_is_kept(copy_run):
    run = copy_run(UNFINISHED)
    experience = torch.load(run.path / "checkpoint.pt")["experience"]
    original = {
        "objective.prior": 2.0,
        "control.effort": 0.2,
        "memory.units": 4,
        "control.learning_rate": 0.005,
    }
    for steps in (2000, 2200):
        resumed = resume_run(run.path, "tiger", steps=steps, **original)
    assert resumed.config.objective == KernelDensitySettings() and resumed.learner == "both"
    columns = torch.load(run.path / "checkpoint.pt")["schedule"]["buffer"]["columns"]
    rewards, is_valid = (columns[key].view(-1, run.config.num_envs)[:, 0] for key in ("reward", "is_valid"))
    expected = experience["next"]["reward"][0, :, 0]
    assert torch.equal(rewards[is_valid][: len(expected)], expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule.first": 300}, "schedule.first belongs to the replaced"),
        ({"control.kind": "natural-actor-critic"}, "Use 'actor-critic'"),
        ({"objective.prior": 77.0}, "was trained with objective.prior"),
    ],
)
def test_refused_resume_changes_no_file(settings, message, copy_run):
    run = copy_run(UNFINISHED)
    files = read_files(run)
    with pytest.raises(InputError, match=message):
        resume_run(run.path, **settings)
    assert read_files(run).items() - {(".lock", b"")} == files.items()


@pytest.mark.parametrize("name", ["format-2/default-window", UNFINISHED])
def test_migration_survives_a_kill_after_any_write(name, copy_run, tmp_path, monkeypatch):
    run, replace, snapshots = copy_run(name), os.replace, {}
    agent = (run.path / "agent.pt").read_bytes()

    def replace_and_copy(source, target):
        replace(source, target)
        files = {path.name: path.read_bytes() for path in run.path.iterdir() if path.name != ".lock"}
        key = (
            files["run.json"],
            files["config.yaml"],
            files["agent.pt"],
            b"rank_states" in files["checkpoint.pt"],
        )
        snapshots.setdefault(key, files)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_and_copy)
        expected = resume_run(run.path, steps=2000, episodes=0)
    assert len(snapshots) >= 4
    for index, files in enumerate(snapshots.values()):
        (directory := tmp_path / str(index)).mkdir()
        for file_name, content in files.items():
            (directory / file_name).write_bytes(content)
        if not (snapshot := Run(directory)).is_finished or snapshot.summary["steps"] <= 1000:
            check_recorded_actions(snapshot)
        resumed = resume_run(directory, steps=2000, episodes=0)
        assert resumed.summary["agent_steps"] == expected.summary["agent_steps"]
        torch.testing.assert_close(resumed.agent.state_dict(), expected.agent.state_dict(), rtol=0, atol=0)
    assert (expected.summary["agent_steps"] <= 1000) == ((run.path / "agent.pt").read_bytes() == agent)


def test_comparison_never_pools_the_two_learners(tmp_path):
    out = shutil.copytree(STORED / "comparison-format-1", tmp_path / "out")
    small = {"memory.units": 4, "memory.delays": 1, "control.effort": 0.2, "control.hidden": 8}
    settings = {"steps": 1000, "episodes": 2, "progress": False, **small}
    assert compare("tiger", seeds=1, out=out, **settings).runs["tiger", "default", 0].learner == "legacy"
    with pytest.raises(InputError, match="no seed can be added"):
        compare("tiger", seeds=2, out=out, **settings)

    sise_lightning.fit("tiger", seed=1, out=out / "tiger/default/seed-1", report=False, **settings)
    plan = json.loads((out / "comparison.json").read_text())
    plan["entries"][0]["seeds"] = 2
    (out / "comparison.json").write_text(json.dumps(plan))
    [reason] = Comparison(out).missing()["reason"]
    assert "its learner differs" in reason

    manifest_path = out / "tiger/default/seed-0/run.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"summary": {}}))
    [reason] = compare("tiger", seeds=2, out=out, **settings).missing()["reason"]
    assert "started by the replaced default learner" in reason
