import json
import os
import socket
import subprocess
import sys
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from training.helpers import (
    Cue,
    NoiseEnv,
    RoundHook,
    SeedRecorder,
    assert_identical,
    fit,
    get_child_processes,
    read_checkpoint,
    resume,
)

import sise_lightning
from sise_lightning import InputError
from sise_lightning.training.ranks import Ranks

TWO_RANKS = {"trainer.devices": 2}


def test_two_ranks_share_the_budget_and_resume_exactly_after_one_dies(tmp_path):
    before = get_child_processes()
    reference_run = fit(tmp_path / "reference_run", "tiger", None, num_envs=2, **TWO_RANKS)
    observations = read_checkpoint(reference_run)["schedule"]["buffer"]["columns"]["observation"].unflatten(
        0, (-1, 4)
    )
    assert reference_run.summary["steps"] == 1000 and reference_run.metrics["validation_return"].count() > 1
    assert observations.unique(dim=1).shape[1] == 4
    hook = RoundHook(2, lambda: next(iter(get_child_processes() - before)).kill())
    with pytest.raises(InputError, match="Rank 1 died with exit code"):
        fit(tmp_path / "interrupted_run", "tiger", None, num_envs=2, callbacks=hook, **TWO_RANKS)
    assert (
        get_child_processes() == before and len(read_checkpoint(tmp_path / "interrupted_run")["metrics"]) == 2
    )
    assert_identical(reference_run, resume(tmp_path / "interrupted_run"))


def test_callbacks_of_the_leader_stop_all_ranks_of_a_masked_env(tmp_path):
    callbacks = [EarlyStopping("train_return", min_delta=1e9, patience=2), ModelCheckpoint(monitor="steps")]
    run = fit(tmp_path, partial(NoiseEnv, has_mask=True), None, callbacks=callbacks, **TWO_RANKS)
    assert run.is_finished and len(run.metrics) == 3 and run.agent.has_action_mask
    assert len(list((run.path / "logs/checkpoints").iterdir())) == 1


def test_no_rank_run_or_evaluation_repeats_a_seed_and_gradients_are_averaged(tmp_path, monkeypatch):
    changed, average = [], Ranks.average

    def record_average(self, gradients):
        own = gradients[0].clone()
        average(self, gradients)
        changed.append(not torch.equal(own, gradients[0]))

    monkeypatch.setattr(Ranks, "average", record_average)
    file = tmp_path / "draws.txt"
    fit(tmp_path / "0", partial(SeedRecorder, file), num_envs=4, **TWO_RANKS)
    fit(tmp_path / "1", partial(SeedRecorder, file), num_envs=8, seed=1)
    sise_lightning.evaluate(tmp_path / "0", partial(SeedRecorder, file), episodes=8)
    processes, draws = zip(*map(str.split, file.read_text().splitlines()), strict=True)
    assert len(set(processes)) == 2 and len(set(draws)) == len(draws) > 2 * 200
    assert changed and all(changed)


def test_env_that_raises_in_another_rank_is_named(tmp_path):
    leader = os.getpid()

    class LeaderOnlyEnv(Cue):
        def step(self, action):
            assert os.getpid() == leader, "no licence"
            return super().step(action)

    with pytest.raises(InputError, match=r"Rank 1: Env 0, step 1 .*no licence"):
        fit(tmp_path / "run", LeaderOnlyEnv, **TWO_RANKS)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_torchrun_nodes_with_no_shared_directory_give_the_agent_of_two_local_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    command = (
        "--local-addr 127.0.0.1 -m sise_lightning fit --config rpg --steps 1000 --episodes 0 --out run --json"
    )
    nodes = []
    for rank in "01":
        (tmp_path / rank).mkdir()
        nodes.append(
            subprocess.Popen(
                [sys.executable, *launcher.split(), "--node-rank", rank, *command.split()],
                cwd=tmp_path / rank,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                stdout=subprocess.PIPE,
            )
        )
    try:
        outputs = [node.communicate(timeout=180)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert json.loads(outputs[0])["steps"] == 1000 and not outputs[1] and not list((tmp_path / "1").iterdir())
    assert_identical(tmp_path / "0/run", fit(tmp_path / "local", "tiger", "rpg", **TWO_RANKS))
