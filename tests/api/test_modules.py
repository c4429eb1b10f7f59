"""`start_run` and `prepare_fitting`, under a stock `Trainer`."""

import signal

import pytest
import torch
from lightning.pytorch import Trainer
from run_helpers import read_files
from training.helpers import LOW_EFFORT, RoundHook, assert_identical, fit

import sise_lightning
from sise_lightning import InputError, Run, prepare_fitting, start_run

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
SETTINGS = {"steps": 1000, "episodes": 0} | LOW_EFFORT


def create_trainer(**options):
    quiet_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(
        accelerator="cpu", enable_model_summary=False, **{"max_epochs": -1} | quiet_options | options
    )


def test_default_trainer_gives_an_ordinary_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with start_run("tiger", out="run", report=False, **SETTINGS | {"episodes": 4}) as (module, run):
        Trainer(accelerator="cpu").fit(module)
    assert Run("run").is_finished and run.summary["steps"] == 1000 and "deployed_return" in run.metrics
    assert sise_lightning.evaluate("run")["return"] == run.summary["return"]


def test_interrupted_run_resumes_to_the_result_of_fit(tmp_path):
    out, hook = tmp_path / "run", RoundHook(2, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), start_run("tiger", out=out, **SETTINGS) as (module, _):
        create_trainer(callbacks=hook).fit(module)
    assert len(Run(out).metrics) == 2
    contents = []
    for _ in range(2):  # the second time, no step is left
        with start_run(out=out, resume=True) as (module, run):
            create_trainer().fit(module)
        contents.append(read_files(run))
    assert contents[0] == contents[1]
    assert_identical(run, fit(tmp_path / "reference", "tiger", None))


@pytest.mark.parametrize(
    ("settings", "use_module", "message"),
    [
        ({}, lambda module: None, "was not trained"),
        ({}, lambda module: create_trainer(min_epochs=100, max_epochs=200).fit(module), "exceed the budget"),
        ({"trainer.devices": 2}, None, "trainer.devices configures"),
    ],
)
def test_misuse_is_refused_and_leaves_no_run(settings, use_module, message, tmp_path):
    with (
        pytest.raises(InputError, match=message),
        start_run("tiger", out=tmp_path / "run", **SETTINGS | settings) as (module, _),
    ):
        use_module(module)
    assert not list(tmp_path.iterdir())


def test_module_is_fitted_once(tmp_path):
    with start_run("tiger", out=tmp_path / "run", **SETTINGS) as (module, run):
        create_trainer(max_steps=2).fit(module)
        with pytest.raises(InputError, match="fitted once"):
            create_trainer().fit(module)
    assert run.is_finished and 0 < run.summary["steps"] < 1000


def test_fitting_alone_learns_to_use_earlier_observations():
    agent, module, data = prepare_fitting("tiger", steps=4000)
    trainer = create_trainer(max_steps=80)
    trainer.fit(module, data)
    assert trainer.global_step == 80 and len(data.buffer) > 3900

    def predict_reward(observations):
        """Of opening the left door, after listening."""
        state = agent.observe(2, agent.initial_state())
        for observation in observations:
            state = agent.observe(observation, state, previous_action=0)
        density = module.loss.density
        prediction = density(agent.information_state(state), torch.tensor([[1]]))
        return (prediction.reward_logits.softmax(-1) @ density.compute_reward_bins()).item()

    # The last observation is the same, so only the memory tells these apart.
    assert predict_reward([1, 1, 1]) - predict_reward([0, 0, 1]) > 0.2
    with pytest.raises(InputError, match="needs previous_action"):
        agent.observe(0, agent.observe(2, agent.initial_state()))
