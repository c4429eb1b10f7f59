"""Separates a Lightning `Trainer` from the calling program and from the cluster that it runs on."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import torch
from lightning.fabric.utilities.rank_zero import rank_zero_only

from sise_lightning.utils.isolation import isolate_torch_state

# `seed_everything` sets these, and a distributed strategy would reseed every rank alike from them.
SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


@contextmanager
def isolate_lightning(rank: int) -> Iterator[str]:
    """Yields the Trainer's `default_root_dir`: an empty directory, where it finds no `hpc_ckpt_*` to load.

    The Trainer must also be given a `LightningEnvironment`, or it detects SLURM, LSF and MPI.
    """
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        hidden_variables = {name: os.environ.pop(name) for name in SEED_VARIABLES if name in os.environ}
        stack.callback(os.environ.update, hidden_variables)
        # Lightning reads this from RANK or SLURM_PROCID on import, and its loggers write only on rank 0.
        stack.callback(setattr, rank_zero_only, "rank", rank_zero_only.rank)  # type: ignore[attr-defined]
        rank_zero_only.rank = rank  # type: ignore[attr-defined]
        yield stack.enter_context(TemporaryDirectory())


@contextmanager
def isolate_learner(seed: np.random.SeedSequence, thread_count: int, device: torch.device) -> Iterator[None]:
    """Seeds and configures PyTorch, and restores its global state afterwards."""
    previous_thread_count = torch.get_num_threads()
    with isolate_torch_state(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(int(seed.generate_state(1, np.uint64)[0]))
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(True)  # far kernel weights underflow, and denormals are very slow
        try:
            yield
        finally:
            torch.set_num_threads(previous_thread_count)
            torch.set_flush_denormal(False)
