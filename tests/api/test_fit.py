"""`fit` trains on the user's env as it was given, whatever the state of the calling process."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from run_helpers import QUICK_DEFAULT, Bandit, BanditFactory, fit_run, read_files, resume_run

import sise_lightning
from sise_lightning import InputError
from sise_lightning.utils.isolation import use_default_dtype

MODEL = """discount: 0.9 values: reward states: 1 actions: 2 observations: 1
T: * identity O: * uniform R: 1 : * : * : * {}"""


@pytest.fixture(scope="module")
def expected_weights(tmp_path_factory):
    return fit_run(tmp_path_factory.mktemp("plain")).agent.state_dict()


def test_env_args_reach_the_env_in_every_command(tmp_path):
    arguments = {"rewards": {1: 2}, "AAPL.US": (1, 2), "path": Path("a"), "array": np.eye(2), "queue": [1]}
    received = set()

    def make_bandit(**kwargs):
        received.add(repr(kwargs | {"queue": None}))
        kwargs["queue"].clear()
        return Bandit()

    fit_run(tmp_path, make_bandit, env_args=arguments)
    resume_run(tmp_path, make_bandit, steps=1200, env_args=arguments)
    sise_lightning.evaluate(tmp_path, make_bandit, episodes=2)
    assert received == {repr(arguments | {"queue": None})}
    assert sise_lightning.Run(tmp_path).config.env_args["queue"] == [1]


def test_int_keys_give_the_expected_return(tmp_path):
    run = fit_run(tmp_path, Bandit, env_args={"action_rewards": {0: 4, 1: 4}}, episodes=4)
    assert run.summary["return"] == 20


class Exclusive(Bandit):
    """Owns a device that one instance at a time can open."""

    open_instance = None

    def __init__(self):
        assert Exclusive.open_instance is None, "the device is in use"
        super().__init__(action_rewards=(2, 2))
        Exclusive.open_instance = self

    def step(self, action):
        assert Exclusive.open_instance is self, "the device is closed"
        return super().step(action)

    def close(self):
        Exclusive.open_instance = None


def test_exclusive_class_is_trained_scored_reported_and_closed(tmp_path):
    run = fit_run(tmp_path, Exclusive, num_envs=1, episodes=30, report=True)
    assert run.summary["return"] == 10 and Path(run.summary["report"]).is_file()
    assert Exclusive.open_instance is None


def test_exclusive_instance_is_trained_and_extended(tmp_path):
    with closing(Exclusive()) as env:
        assert fit_run(tmp_path, env, num_envs=1, episodes=30).summary["return"] == 10
        assert resume_run(tmp_path, env, steps=1200).summary["return"] == 10


def test_simulator_steps_include_scoring_and_report(tmp_path):
    factory = BanditFactory()
    summary = fit_run(tmp_path, factory, episodes=20, report=True).summary
    assert summary["simulator_steps"] == factory.step_count > summary["steps"] + 100


def test_resume_notices_a_changed_file(tmp_path):
    path = tmp_path / "model.pomdp"
    path.write_text(MODEL.format(1))
    run = fit_run(tmp_path / "run", path)
    path.write_text(MODEL.format(1) + "\n# A comment does not change the problem.")
    files = read_files(resume_run(run.path))
    path.write_text(MODEL.format(2))
    with pytest.raises(InputError, match="has changed"):
        resume_run(run.path, steps=2000)
    assert read_files(run) == files


def test_discount_applies_to_a_file_without_one(tmp_path):
    path = tmp_path / "model.pomdp"
    path.write_text(MODEL.format(1).removeprefix("discount: 0.9 "))
    summary = fit_run(tmp_path / "run", path, discount=0.5, episodes=2).summary
    assert summary["optimal"]["upper"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    "context",
    [
        partial(use_default_dtype, torch.float64),
        torch.no_grad,
        torch.inference_mode,
        partial(torch.autocast, "cpu"),
    ],
    ids=["float64", "no_grad", "inference_mode", "autocast"],
)
def test_callers_torch_state_has_no_effect(context, expected_weights, tmp_path):
    def get_state():
        return torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    with context():
        state = get_state()
        run = fit_run(tmp_path)
        assert get_state() == state
    torch.testing.assert_close(run.agent.state_dict(), expected_weights, rtol=0, atol=0)


@pytest.mark.parametrize("env", ["tiger", "light-dark", Bandit])
def test_float64_default_dtype_in_every_command(env, tmp_path):
    with use_default_dtype(torch.float64):
        run = fit_run(tmp_path, env, episodes=4, **QUICK_DEFAULT)
        agent = sise_lightning.load(tmp_path)
        observation = agent.observation_space.sample()
        action, _ = agent.act(observation, agent.initial_state())
        actions, state = agent.act_batch([observation] * 2, agent.initial_state(2))
        agent.act_batch([observation] * 2, agent.restart(state, [True, False]))
        np.testing.assert_allclose(actions[0], action, atol=1e-4)
        assert sise_lightning.evaluate(tmp_path, env)["return"] == run.summary["return"]
        if env == "light-dark":
            assert sise_lightning.export(tmp_path)["inputs"]["state"]["dtype"] == "float32"


def test_slurm_variables_and_stray_checkpoint_are_ignored(expected_weights, tmp_path, monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lightning.pytorch.utilities.rank_zero_only, "rank", 2)  # read on import
    monkeypatch.chdir(tmp_path)
    Path("hpc_ckpt_1.ckpt").write_text("another project's")
    run = fit_run("run", trainer={"loggers": "csv"})
    torch.testing.assert_close(run.agent.state_dict(), expected_weights, rtol=0, atol=0)
    assert Path("run/logs/csv/metrics.csv").is_file()


def test_seed_everything_leaves_each_rank_its_own_stream(tmp_path, monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")  # so that they are removed afterwards
    lightning.seed_everything(42)
    run = fit_run(tmp_path, trainer={"devices": 2})
    first, second = (
        rank["generators"]["cpu"] for rank in torch.load(run.path / "checkpoint.pt")["rank_states"]
    )
    assert not torch.equal(first, second)
    assert os.environ["PL_GLOBAL_SEED"] == "42" and run.summary["simulator_steps"] == run.summary["steps"]
