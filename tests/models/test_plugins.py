"""Users' own parts, as classes and as entry points."""

from functools import partial

import numpy as np
import pytest
import torch
from models.user_parts import DenseEncoder, GRUMemory, QLearning, RewardObjective
from run_helpers import Bandit, read_files
from training.helpers import NoiseEnv, assert_identical, fit, fit_and_interrupt, read_checkpoint, resume

import sise_lightning
from sise_lightning import InputError, Run

PARTS = {"encoder": DenseEncoder, "memory": GRUMemory, "objective": RewardObjective, "control": QLearning}
QUIET = {"steps": 1000, "episodes": 0, "progress": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = PARTS | {"memory.units": 5, "trainer.max_steps": 12}
    return sise_lightning.fit("tiger", out=tmp_path_factory.mktemp("parts"), **QUIET | settings)


def test_classes_resume_exactly(run, tmp_path):
    settings = PARTS | {"memory.units": 5, "trainer.max_steps": 12}
    fit_and_interrupt(tmp_path, "tiger", None, round_count=1, **settings)
    files = read_files(tmp_path)
    with pytest.raises(InputError, match="objective=RewardObjective"):
        resume(tmp_path, **{name: PARTS[name] for name in ("encoder", "memory", "control")})
    assert read_files(tmp_path) == files
    assert_identical(run, resume(tmp_path, **PARTS))
    assert run.metrics[["reward_loss", "td_loss"]].notna().all(axis=None)


def test_classes_load_export_and_report(run, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    classes = {name: PARTS[name] for name in ("encoder", "memory", "control")}
    agent = sise_lightning.load(run.path, **classes)
    session = runtime.InferenceSession(
        sise_lightning.export(run.path, tmp_path / "a.onnx", **classes)["file"]
    )
    onnx_state, state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), agent.initial_state()
    for observation in (2, 0, 1, 1):
        action, state = agent.act(observation, state)
        inputs = {"observation": np.eye(3, dtype=np.float32)[[observation]], "state": onnx_state}
        onnx_action, onnx_state = session.run(None, inputs)
        assert onnx_action == action
    np.testing.assert_allclose(onnx_state[:, :5], agent.information_state(state), atol=1e-5)
    assert sise_lightning.evaluate(run.path, episodes=2, **classes) == sise_lightning.evaluate(
        run, episodes=2
    )
    page = sise_lightning.report(run, tmp_path / "report.html").read_text("utf-8")
    assert "memory python:GRUMemory" in page and "What the state predicts" in page


def test_stored_run_names_the_class_that_it_needs(run):
    assert Run(run.path).config.model_dump()["memory"] == {"kind": "python:GRUMemory", "units": 5}
    with pytest.raises(InputError, match="Pass it again in Python, as memory=GRUMemory"):
        sise_lightning.load(run.path, encoder=DenseEncoder)
    with pytest.raises(InputError, match=r"trained with memory 'python:GRUMemory', not .*DenseEncoder"):
        sise_lightning.load(run.path, memory=DenseEncoder)
    with pytest.raises(InputError, match="Closest match: 'control'"):
        sise_lightning.load(run.path, controller=QLearning)


@pytest.mark.parametrize(
    ("preset", "section", "settings"),
    [
        (None, "encoder", {"observe_reward": True, "trainer.precision": "bf16-mixed"}),
        (None, "objective", {}),
        (None, "control", {}),
        ("ais-paper", "memory", {}),
        ("rpg", "encoder", {}),
    ],
)
def test_one_part_trains_among_built_in_ones(preset, section, settings, tmp_path):
    env, settings = partial(NoiseEnv, has_mask=True), settings | {section: PARTS[section]}
    first, second = (
        read_checkpoint(fit(tmp_path / str(count), env, preset, **settings, **{"trainer.max_steps": count}))
        for count in (2, 3)
    )
    prefix = {
        "encoder": "agent.memory.encoder.",
        "memory": "agent.memory.",
        "objective": "fitting.loss.part.",
    }
    names = [
        name for name in first["weights"] if name.startswith(prefix.get(section, "agent.policy.controller"))
    ]
    assert names and not any(torch.equal(first["weights"][name], second["weights"][name]) for name in names)


def test_controller_learns(tmp_path):
    settings = QUIET | {"episodes": 10, "report": False, "memory": "none", "objective": "none"}
    run = sise_lightning.fit(partial(Bandit, (0, 1)), out=tmp_path, control=QLearning, **settings)
    assert run.summary["return"] == 5


class WrongWidth(GRUMemory):
    def forward(self, state, inputs):
        return inputs


class WrongInput(GRUMemory):
    def forward(self, state, inputs):
        return self.cell(state, inputs)


class MeanObjective(RewardObjective):
    def compute_losses(self, batch):
        return {"reward": super().compute_losses(batch)["reward"].mean()}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": DenseEncoder}, "DenseEncoder must be a subclass of Memory"),
        ({"memory": GRUMemory(3)}, r"a class \(not an instance\)"),
        ({"memory": {"kind": GRUMemory, "unit": 3}}, "Closest match: 'units'"),
        ({"memory": {"kind": GRUMemory, "units": "../file"}}, "memory.units must be a number"),
        (
            {"memory": {"kind": GRUMemory, "units": -1}},
            r"Creating the memory GRUMemory failed.*user_parts\.py",
        ),
        ({"memory": WrongWidth}, r"WrongWidth.forward must return a tensor \[batch, 8\]"),
        ({"memory": WrongInput}, r"WrongInput failed on a trial batch.*test_plugins\.py"),
        ({"memory": "models.user_parts:GRUMemory"}, "Unknown memory.kind"),
        ({"objective": MeanObjective}, "no reduction"),
        ({"config": "rpg", "control": QLearning}, "needs schedule.kind 'interleaved'"),
        ({"memory": "belief", "encoder": DenseEncoder}, "needs encoder.kind 'default'"),
    ],
)
def test_invalid_part_is_refused_by_name(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sise_lightning.fit("tiger", out=tmp_path / "run", **QUIET | settings)
    assert not list(tmp_path.iterdir())
