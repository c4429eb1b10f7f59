import errno
import json
import os
import signal
import subprocess
import sys
from functools import partial
from multiprocessing import active_children
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from run_helpers import read_files
from training.helpers import (
    Cue,
    ModuleCapture,
    NoiseEnv,
    RoundHook,
    assert_identical,
    fit,
    fit_and_interrupt,
    read_checkpoint,
    record_actions,
    resume,
    wait_until,
)

import sise_lightning
from sise_lightning import InputError
from sise_lightning.cli import main
from sise_lightning.models.encoder import Encoder
from sise_lightning.training import memory_estimate

TESTS = Path(__file__).parents[1]
EVERY_ROUND = {"trainer.checkpoint_seconds": 0}


def start_python(*arguments, **options):
    paths = os.pathsep.join([str(TESTS), str(TESTS.parent)])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=os.environ | {"PYTHONPATH": paths}, **options
    )


class Faulty(Cue):
    """The second copy made fails at its 7th step, or its first reset."""

    observation_space = Box(0, 40, (2,))

    def __init__(self, copies, fault):
        self.fault, self.steps = fault if len(copies) == 1 else None, 0
        copies.append(self)

    def reset(self, *, seed=None, options=None):
        return np.float32([0, np.nan if self.fault == "reset" else 1]), {}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == 7 else None
        if fault == "raise":
            raise OSError("the rig is offline")
        observation = np.float32([0, np.nan if fault == "observation" else self.steps % 3])
        return observation, np.inf if fault == "reward" else action, False, False, {}


def create_faulty_factory(fault=None):
    return partial(Faulty, [], fault)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "Env 1, step 7 .*observation holds nan"),
        ("reward", "Env 1, step 7 .*reward is inf"),
        ("reset", "Env 1, reset: .*observation holds nan"),
        ("raise", "Env 1, step 7 .*the rig is offline"),
    ],
)
def test_bad_env_reaches_no_learner_and_leaves_the_checkpoint(fault, message, tmp_path, monkeypatch):
    directory = fit_and_interrupt(
        tmp_path / "run", create_faulty_factory(), "memoryless", round_count=1, num_envs=2
    )
    before, encode = read_files(directory), Encoder.forward

    def encode_finite_inputs(self, *tensors):
        assert all(tensor.isfinite().all() for tensor in tensors)
        return encode(self, *tensors)

    monkeypatch.setattr(Encoder, "forward", encode_finite_inputs)
    with pytest.raises(InputError, match=message):
        resume(directory, create_faulty_factory(fault))
    assert read_files(directory) == before
    assert all(weight.isfinite().all() for weight in read_checkpoint(directory)["weights"].values())


@pytest.mark.parametrize("exists", [False, True])
def test_failure_in_the_first_round_removes_the_run(exists, tmp_path):
    out = tmp_path if exists else tmp_path / "run"
    with pytest.raises(InputError, match="offline"):
        fit(out, create_faulty_factory("raise"), **{"trainer.loggers": "csv"})
    assert not list(tmp_path.iterdir())
    assert fit(out, create_faulty_factory()).summary["steps"] == 1000


def test_diverged_weights_reach_no_env(tmp_path):
    with pytest.raises(InputError, match="no longer finite"):
        fit(tmp_path, partial(NoiseEnv, Box(-1, 1, (1,))), None, control={"learning_rate": 3e38, "effort": 1})


def test_diverged_weights_are_not_saved(tmp_path):
    with pytest.raises(InputError, match="no longer finite"):
        fit(tmp_path / "run", "light-dark", **{"control.learning_rate": 3e38})
    assert all(weight.isfinite().all() for weight in sise_lightning.load(tmp_path / "run").parameters())


def test_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    sync = os.fsync

    def fsync_on_full_disk(descriptor):
        if os.fstat(descriptor).st_size > 4096:  # the small metrics file still fits
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    hook = RoundHook(2, lambda: monkeypatch.setattr(os, "fsync", fsync_on_full_disk))
    with pytest.raises(InputError, match=r"checkpoint\.pt': No space left"):
        fit(tmp_path / "run", callbacks=hook, **EVERY_ROUND)
    monkeypatch.undo()
    assert read_checkpoint(tmp_path / "run")["steps"] == 600 and not list(tmp_path.rglob("*.partial"))
    assert_identical(resume(tmp_path / "run"), fit(tmp_path / "reference_run"))


def test_dead_worker_leaves_a_checkpoint_and_no_process(tmp_path):
    before = set(active_children())
    hook = RoundHook(1, lambda: os.kill((set(active_children()) - before).pop().pid, signal.SIGKILL))
    with pytest.raises(InputError, match="died"):
        fit(tmp_path / "run", Cue, callbacks=hook, workers=1)
    assert read_checkpoint(tmp_path / "run")["steps"] == 600 and set(active_children()) == before
    assert resume(tmp_path / "run", Cue, workers=0).summary["steps"] == 1000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_run_survives_kill_9():
    process = start_python(TESTS.parent / "benchmarks/kills.py", 4, stdout=subprocess.PIPE, text=True)
    assert "4 kills" in process.communicate()[0] and process.returncode == 0


def test_command_exits_with_143_and_another_process_resumes_exactly(tmp_path):
    """One env with random observations and episodes of 7 steps; an update every 10 steps."""
    model = tmp_path / "noise.pomdp"
    model.write_text(
        "discount: 0.9\nvalues: reward\nstates: 1\nactions: 2\nobservations: 3\n"
        "T: * identity\nO: * uniform\nR: 1 : * : * : 0 1\n"
    )
    settings = {"num_envs": 1, "step_limit": 7, "schedule.batch": 10, "steps": 1000, "episodes": 0}
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    out = tmp_path / "run"
    command = ["-m", "sise_lightning", "fit", "--config=ais-paper", "--env", model, "--out", out, *arguments]
    process = start_python(*command, stderr=subprocess.PIPE, text=True)
    wait_until((out / "checkpoint.pt").exists)
    process.send_signal(signal.SIGTERM)
    errors = process.communicate()[1]
    assert process.returncode == 143 and "--resume" in errors and "Traceback" not in errors
    assert read_checkpoint(out)["steps"] < 1000
    assert_identical(resume(out), fit(tmp_path / "reference_run", model, **settings))


IN_A_NEW_PROCESS = """
import json, sys, torch, sise_lightning
torch.manual_seed(123)
agent = sise_lightning.load(sys.argv[1])
agent.act([20.0], agent.initial_state())
unexpected = {"lightning", "torchrl", "tensordict", "env_plugins", "training"} & sys.modules.keys()
assert not unexpected, unexpected
from training.helpers import Cue, record_actions
print(json.dumps(record_actions(agent, Cue(), 20)))
torch.save(agent.state_dict(), sys.argv[2])
"""


def test_loaded_agent_acts_as_it_did_before_it_was_saved(tmp_path):
    capture = ModuleCapture()
    run = fit(tmp_path / "run", Cue, None, schedule={"validation_share": 0}, callbacks=capture)
    agent = capture.module.agent
    assert agent.encoder.centre > 19
    process = start_python("-c", IN_A_NEW_PROCESS, run.path, tmp_path / "after.pt", stdout=subprocess.PIPE)
    assert json.loads(process.communicate()[0]) == record_actions(agent, Cue(), 20)
    torch.testing.assert_close(torch.load(tmp_path / "after.pt"), agent.state_dict(), rtol=0, atol=0)


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_checkpoint_never_runs_code(tmp_path, capsys):
    directory, marker = fit_and_interrupt(tmp_path / "run"), tmp_path / "marker"
    for file in directory.glob("*.pt"):
        torch.save(torch.load(file, weights_only=True) | {"extra": Marker(marker)}, file)
    for arguments in (["fit", "--resume", "--out"], ["evaluate"], ["export"]):
        assert main([*arguments, str(directory)]) == 2
        assert "more than tensors and plain data" in capsys.readouterr().err
    with pytest.raises(InputError, match="more than tensors"):
        sise_lightning.load(directory)
    main(["report", str(directory)])
    assert not marker.exists()


def test_module_that_a_run_names_is_imported_only_when_named_again(tmp_path, capsys):
    name = "training.helpers:Cue"
    directory = str(fit_and_interrupt(tmp_path / "run", name))
    for arguments in (["fit", "--resume", "--out", directory], ["evaluate", directory, "--episodes", "2"]):
        assert main(arguments) == 2 and "If you trust it" in capsys.readouterr().err
        assert main([*arguments, "--env", name]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env cartpole --memory.units 4096 --memory.delays 256", "Lower the memory's size"),
        ("--objective.rank 10000000", "Lower objective.rank"),
        ("--steps 1e6 --num_envs 100000 --memory.units 4096", "Lower num_envs"),
        ("--num_envs 1000000", "too few for 1000000 environments"),
        ("--steps 1e15", "that a run can plan"),
        ("--trainer.num_nodes 2", "torchrun"),
        ("--trainer.accelerator gpu --trainer.devices 200", "CUDA device"),
    ],
)
def test_infeasible_settings_are_refused_before_directory_creation(
    arguments, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(memory_estimate, "get_available_bytes", lambda _: 2e9)
    assert main(["fit", "--out", str(tmp_path / "new/run"), *arguments.split()]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
