"""Steps copies of a slow env in the processes of an `AsyncVectorEnv`, a `SyncBatch` in each."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from multiprocessing.util import Finalize
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv
from joblib.externals.loky.backend import get_context

from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.foreign import BatchResult, LocalBatch
from sise_lightning.envs.gym_registry import export_specs, import_specs
from sise_lightning.envs.wrappers import get_longest_limit
from sise_lightning.utils.errors import describe_error
from sise_lightning.utils.isolation import restore_caller_dtype

_CLOSE_TIMEOUT_SECONDS = 2.0


class WorkerBatch:
    """Splits `num_envs` rows among `worker_count` processes. Any failure ends them all."""

    supports_partial_reset = True

    def __init__(self, create_batch: Callable[[range], LocalBatch], num_envs: int, worker_count: int) -> None:
        self.num_envs = num_envs
        boundaries = [num_envs * index // worker_count for index in range(worker_count + 1)]
        self._shards = [range(*pair) for pair in pairwise(boundaries)]
        with restore_caller_dtype():
            create_shard = partial(_Shard, create_batch, export_specs(), torch.get_default_dtype())
        # Loky starts a new interpreter: unlike fork it is thread-safe, and unlike spawn it reruns no script.
        self._vector_env: AsyncVectorEnv = AsyncVectorEnv(
            [partial(create_shard, indices) for indices in self._shards],
            shared_memory=False,
            context=get_context("loky").get_start_method(),
            daemon=False,
        )
        # Runs once: on `close`, on garbage collection, or at exit before multiprocessing joins its children.
        self._stop = Finalize(self, _stop_workers, (self._vector_env,), exitpriority=10)
        self.time_limit = get_longest_limit(self._call("open_batch"))

    def seed(self, seed: np.random.SeedSequence) -> None:
        self._call("seed_batch", seed)

    def restart(self, mask: np.ndarray) -> BatchResult:
        return _concatenate_results(self._call("restart_batch", mask))

    def advance(self, actions: np.ndarray) -> BatchResult:
        return _concatenate_results(self._call("advance_batch", actions))

    def close(self) -> None:
        self._stop()

    def _call(self, method: str, *args: Any) -> list[Any]:
        if not self._stop.still_active():
            raise EnvError("The env's worker processes have been closed.")
        try:
            results = self._vector_env.call("dispatch", method, *args)
            for result in results:
                if isinstance(result, EnvError):
                    raise result
        except EOFError, OSError:
            self.close()
            exit_codes = [process.exitcode for process in self._vector_env.processes]
            indices, exit_code = max(
                zip(self._shards, exit_codes, strict=True), key=lambda pair: bool(pair[1])
            )
            raise EnvError(
                f"The worker for envs {indices[0]} to {indices[-1]} died with exit code {exit_code}."
            ) from None
        except BaseException:
            self.close()
            raise
        return list(results)


class _Shard(gymnasium.Env):
    """One worker's rows, opened on request, since `AsyncVectorEnv` also builds a shard in the parent."""

    observation_space = action_space = Discrete(1)

    def __init__(
        self,
        create_batch: Callable[[range], LocalBatch],
        specs: dict[str, bytes],
        default_dtype: torch.dtype,
        indices: range,
    ) -> None:
        self._create_batch, self._specs, self._default_dtype = create_batch, specs, default_dtype
        self._indices, self._rows = indices, slice(indices.start, indices.stop)

    def dispatch(self, method: str, *args: Any) -> Any:
        """Returns an error instead of raising it, for which Gymnasium would print a traceback."""
        try:
            return getattr(self, method)(*args)
        except Exception as error:
            return EnvError(describe_error(error))

    def open_batch(self) -> int | None:
        # A signal to the process group must leave the trainer time to finish its step and save.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: None)
        torch.set_num_threads(1)
        torch.set_default_dtype(self._default_dtype)
        import_specs(self._specs)
        self._batch = self._create_batch(self._indices)
        return self._batch.time_limit

    def seed_batch(self, seed: np.random.SeedSequence) -> None:
        self._batch.seed(seed)

    def restart_batch(self, mask: np.ndarray) -> BatchResult:
        if mask[self._rows].any():
            return self._batch.restart(mask[self._rows])
        codec = self._batch.task.observations
        return BatchResult(np.zeros((len(self._indices), codec.size), codec.numpy_dtype), None)

    def advance_batch(self, actions: np.ndarray) -> BatchResult:
        return self._batch.advance(actions[self._rows])

    def close(self) -> None:
        if hasattr(self, "_batch"):
            self._batch.close()


def _concatenate_results(results: list[BatchResult]) -> BatchResult:
    option_count = max(
        0 if result.action_masks is None else result.action_masks.shape[1] for result in results
    )
    for index, result in enumerate(results):
        if option_count and result.action_masks is None:
            results[index] = result._replace(
                action_masks=np.ones((len(result.observations), option_count), bool)
            )
    columns: Any = (
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*results, strict=True)
    )
    return BatchResult(*columns)


def _stop_workers(vector_env: AsyncVectorEnv) -> None:
    """Replaces `AsyncVectorEnv.close`, which raises for a dead worker and blocks on a hung one."""
    vector_env.closed = True
    for pipe in filter(None, vector_env.parent_pipes):
        with suppress(OSError):
            pipe.send(("close", None))
    for process in vector_env.processes:
        process.join(_CLOSE_TIMEOUT_SECONDS)
        if process.pid and process.is_alive():
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            process.join()
    for pipe in filter(None, vector_env.parent_pipes):
        pipe.close()
