"""Starts the other ranks on this machine, or joins those that torchrun started."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch.distributed as dist

from sise_lightning.config.schema import Config
from sise_lightning.envs.errors import wrap_env_errors
from sise_lightning.runs.storage import write_atomically
from sise_lightning.training.loop import open_training_env, train_agent
from sise_lightning.training.ranks import BACKEND, SINGLE_PROCESS, Ranks
from sise_lightning.utils.errors import InputError, describe_error
from sise_lightning.utils.signals import SIGNALS

EXCHANGE_TIMEOUT = timedelta(hours=2)  # an exchange may wait for a long update or callback
EXIT_TIMEOUT_SECONDS = 10.0
INTERFACE_VARIABLE = "GLOO_SOCKET_IFNAME"
LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}
# The path comes first, so that a follower imports what its leader did.
FOLLOWER_PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from sise_lightning.utils.imports import freeze_imported_objects
with freeze_imported_objects():
    from sise_lightning.training.launch import start_follower
start_follower()
"""


class RankConnectionError(InputError):
    """Another process of this run has ended, or cannot be reached."""


def _is_connection_error(error: Exception) -> bool:
    """Gloo reports a closed connection as a plain RuntimeError."""
    return isinstance(error, dist.DistError) or (
        type(error) is RuntimeError and BACKEND in str(error).lower()
    )


@contextmanager
def _init_process_group(**rendezvous: Any) -> Iterator[None]:
    try:
        dist.init_process_group(BACKEND, timeout=EXCHANGE_TIMEOUT, **rendezvous)
        yield
    except RuntimeError as error:
        if _is_connection_error(error):
            raise RankConnectionError(
                "Lost contact with another rank; its own output may say why."
            ) from error
        raise
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _init_local_process_group(directory: Path, ranks: Ranks) -> AbstractContextManager[None]:
    return _init_process_group(
        store=dist.FileStore(str(directory / "store"), ranks.size), rank=ranks.rank, world_size=ranks.size
    )


def detect_torchrun() -> tuple[Ranks, dict[str, int]]:
    """This process's rank among those that torchrun started, and the settings that follow from it."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return SINGLE_PROCESS, {}
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    local_size = 1 if size % local_size else local_size
    ranks = Ranks(int(os.environ["RANK"]), size, int(os.environ.get("LOCAL_RANK", 0)))
    return ranks, {"trainer.devices": local_size, "trainer.num_nodes": size // local_size}


@contextmanager
def join_process_group(ranks: Ranks) -> Iterator[None]:
    """Joins the other processes that torchrun started, if there are any."""
    if ranks.size == 1:
        yield
        return
    with _init_process_group(init_method="env://"):
        yield


def send_job(ranks: Ranks, config: Config, checkpoint: dict[str, Any] | None) -> None:
    """Tells the followers what to train, so that only the leader needs the run directory."""
    if checkpoint:  # only the leader keeps transitions
        schedule_state = checkpoint.get("schedule", {}) | {"buffer": None}
        checkpoint = checkpoint | {"schedule": schedule_state, "experience": {}}
    ranks.broadcast((cloudpickle.dumps(config), checkpoint))  # it may hold classes from `__main__`


def run_follower(ranks: Ranks, source: Any) -> None:
    """Trains the job that the leader sends. Without a `source`, on the environment that the leader names."""
    job: Any = ranks.broadcast(None)
    if job is not None:  # else nothing is left to train
        config, checkpoint = pickle.loads(job[0]), job[1]
        with closing(open_training_env(config, config.env if source is None else source, ranks)) as env:
            train_agent(config, env, ranks=ranks, checkpoint=checkpoint)


def _find_failure(directory: Path, followers: dict[int, subprocess.Popen]) -> InputError | None:
    for rank in followers:
        if (error_path := directory / f"error-{rank}").exists():
            return InputError(f"Rank {rank}: {error_path.read_text('utf-8')}")
    for rank, process in followers.items():
        if process.poll():
            return InputError(f"Rank {rank} died with exit code {process.returncode}.")
    return None


@contextmanager
def _use_loopback_interface() -> Iterator[None]:
    is_overridden = INTERFACE_VARIABLE not in os.environ and sys.platform in LOOPBACK_INTERFACES
    if is_overridden:
        os.environ[INTERFACE_VARIABLE] = LOOPBACK_INTERFACES[sys.platform]
    try:
        yield
    finally:
        if is_overridden:
            del os.environ[INTERFACE_VARIABLE]


@contextmanager
def start_local_followers(size: int, source: Any) -> Iterator[Ranks]:
    """Makes this process the leader of `size` ranks. No other outlives the block, or the process."""
    with wrap_env_errors(
        "With several devices the environment must be sent to other processes, and that failed"
    ):
        pickled_source = cloudpickle.dumps(source)
    followers: dict[int, subprocess.Popen] = {}
    with TemporaryDirectory() as name, _use_loopback_interface():
        directory, leader = Path(name), Ranks(0, size)
        try:
            for rank in range(1, size):
                command = [sys.executable, "-c", FOLLOWER_PROGRAM]
                followers[rank] = subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True)
            (directory / "env").write_bytes(pickled_source)
            for rank, process in followers.items():
                assert process.stdin is not None
                process.stdin.write(pickle.dumps(sys.path) + pickle.dumps((name, rank, size)))
            # The rendezvous cannot be interrupted, and would wait for a process that has already died.
            while not all((directory / f"ready-{rank}").exists() for rank in followers):
                if failure := _find_failure(directory, followers):
                    raise failure
                time.sleep(0.02)
            with _init_local_process_group(directory, leader):
                yield leader
            for process in followers.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(EXIT_TIMEOUT_SECONDS)
        except RankConnectionError as error:
            time.sleep(0.5)  # its sockets close just before its exit code is known
            raise _find_failure(directory, followers) or error from error
        finally:
            for process in followers.values():
                with process:
                    process.kill()


def _exit_with_leader() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the leader's end of the pipe closes
    os._exit(1)


def start_follower() -> None:
    """A follower that `start_local_followers` started. Signals are the leader's to act on."""
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    name, rank, size = pickle.load(sys.stdin.buffer)
    directory, ranks = Path(name), Ranks(rank, size, rank)
    threading.Thread(target=_exit_with_leader, daemon=True).start()

    @contextmanager
    def report_errors() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if _is_connection_error(error):  # not this rank's fault, so it writes no error file
                raise SystemExit(0) from None
            write_atomically(directory / f"error-{rank}", describe_error(error))
            raise SystemExit(1) from None

    with report_errors():
        source = pickle.loads((directory / "env").read_bytes())
    (directory / f"ready-{rank}").touch()
    with _init_local_process_group(directory, ranks), report_errors():
        run_follower(ranks, source)
