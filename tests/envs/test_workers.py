"""Starting a worker takes seconds, so each test covers several behaviours."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from envs.toy_envs import (
    Counter,
    Shop,
    assert_masks_match_observations,
    collect_rollout,
    create_constant_action,
    open_env,
)

from sise_lightning.envs.errors import EnvError

UNGUARDED_SCRIPT = """
import os, signal, threading, gymnasium, numpy as np, torch
from gymnasium.envs.classic_control import CartPoleEnv
from sise_lightning.envs.registry import make_env

class NoisyPole(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.random(), *rest

gymnasium.register("NoisyPole-v0", NoisyPole)
threading.Thread(target=threading.Event().wait, daemon=True).start()
envs = [make_env("gym:NoisyPole-v0", 3, np.random.SeedSequence(0), workers=count) for count in (0, 2)]
assert torch.equal(*(env.restart() for env in envs))
for _ in range(25):
    local, remote = (env.advance(torch.zeros(3, 1, dtype=torch.long)) for env in envs)
    assert torch.equal(local.observation, remote.observation) and len(remote.reward.unique()) == 3
    assert torch.equal(*(env.restart(local.terminated) for env in envs))
print("finished", flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_workers_serve_an_unguarded_threaded_script_and_end_with_it(tmp_path):
    (script := tmp_path / "train.py").write_text(UNGUARDED_SCRIPT)
    # The workers inherit stdout, so `run` returns only after they have ended.
    command = [sys.executable, "-W", "always::DeprecationWarning", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout == "finished\n", result.stderr
    assert "fork()" not in result.stderr


def test_workers_pass_masks_and_ignore_sigterm():
    class SignalsItself(Shop):
        def step(self, action):
            os.kill(os.getpid(), signal.SIGINT), os.kill(os.getpid(), signal.SIGTERM)
            return super().step(action)

    assert_masks_match_observations(open_env(SignalsItself, 3, workers=2))


@pytest.mark.parametrize(
    ("fail", "message"),
    [(lambda: 1 / 0, "Env 0, step 2 .*ZeroDivisionError"), (lambda: os._exit(3), "died with exit code 3")],
)
def test_failure_is_reported_and_ends_the_worker(fail, message):
    env = open_env(
        lambda: Counter(edit=lambda count, *rest: fail() if count == 2 else ([os.getpid()], *rest)), workers=1
    )
    pid = int(torch.max(collect_rollout(env, [create_constant_action(env)])[1]))
    with pytest.raises(EnvError, match=message):
        env.advance(create_constant_action(env))
    assert not psutil.pid_exists(pid)
