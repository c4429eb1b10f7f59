"""Gymnasium and TorchRL envs behind the `Simulator` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor

from sise_lightning.envs.context import RandomContext
from sise_lightning.envs.errors import EnvError
from sise_lightning.envs.simulator import Simulator, Step, Task
from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.envs.validation import MAX_REWARD, RowError, check_reward
from sise_lightning.utils.errors import describe_error


class BatchResult(NamedTuple):
    """A reset or a step of every row. After a reset, only the rows that were reset are defined.

    The arrays are new, so the caller may keep them.
    """

    observations: np.ndarray
    action_masks: np.ndarray | None
    rewards: np.ndarray | None = None
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None
    padding_rows: np.ndarray | None = None


class Batch(Protocol):
    """Rows that step together, in this process or in workers."""

    num_envs: int
    time_limit: int | None
    supports_partial_reset: bool

    def seed(self, seed: np.random.SeedSequence) -> None: ...
    def restart(self, mask: np.ndarray) -> BatchResult: ...
    def advance(self, actions: np.ndarray) -> BatchResult: ...
    def close(self) -> None: ...


class LocalBatch(ABC):
    """Rows `indices` of a batch, in this process. Isolates each call, checks its result and names its row."""

    time_limit: int | None
    supports_partial_reset = True

    def __init__(self, task: Task, indices: range, context: RandomContext) -> None:
        self.task, self.indices, self.num_envs, self.context = task, indices, len(indices), context
        self._episode_lengths = np.zeros(self.num_envs, np.int64)
        self._pending_seeds: dict[int, int] = {}

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _restart(self, mask: np.ndarray) -> BatchResult: ...

    @abstractmethod
    def _advance(self, actions: Any) -> BatchResult:
        """`actions` is a value of the batched action space."""

    def seed(self, seed: np.random.SeedSequence) -> None:
        # 32 bits each, which is all that NumPy's legacy generator accepts.
        seeds = seed.generate_state(self.indices.stop)[self.indices.start :].tolist()
        self._pending_seeds = dict(enumerate(seeds))
        self.context.seed(np.random.SeedSequence(seeds))

    def restart(self, mask: np.ndarray) -> BatchResult:
        self._episode_lengths[mask] = 0
        return self._call(self._restart, mask)

    def advance(self, actions: np.ndarray) -> BatchResult:
        values = self.task.actions.decode_batch(actions)
        if isinstance(values, list):  # of a `Dict` or `Tuple` space
            space = self.task.actions.space
            values = concatenate(space, values, create_empty_array(space, self.num_envs))
        self._episode_lengths += 1
        return self._call(self._advance, values)

    def _pop_seeds(self, mask: np.ndarray) -> list[int | None]:
        return [
            self._pending_seeds.pop(row, None) if is_set else None for row, is_set in enumerate(mask.tolist())
        ]

    def _call(self, method: Callable[[Any], BatchResult], argument: Any) -> BatchResult:
        try:
            result = self.context.call(method, argument)
            self._check_finite(result)
        except RowError as error:
            length = self._episode_lengths[error.row]
            position = f"step {length} of its episode" if length else "reset"
            raise EnvError(
                f"Env {self.indices[error.row]}, {position}: {describe_error(error.cause)}"
            ) from error.cause
        except EnvError:
            raise
        except Exception as error:
            raise EnvError(f"The vector env failed: {describe_error(error)}") from error
        return result

    def _check_finite(self, result: BatchResult) -> None:
        codec = self.task.observations
        if codec.continuous and not np.isfinite(result.observations).all():
            row = int(np.isfinite(result.observations).all(1).argmin())
            raise RowError(row, EnvError(codec.describe_non_finite(result.observations[row])))
        if result.rewards is not None and not sum(map(abs, result.rewards.tolist())) <= MAX_REWARD:
            for row, reward in enumerate(result.rewards):
                try:
                    check_reward(reward)
                except EnvError as error:
                    raise RowError(row, error) from None


class ForeignSimulator(Simulator):
    """Holds the current observations and masks of a `Batch` as tensors on `device`.

    The batch lays out actions and masks by `env_actions`, which may order its keys unlike `task.actions`.
    """

    def __init__(
        self,
        batch: Batch,
        task: Task,
        seed: np.random.SeedSequence,
        device: torch.device,
        env_actions: ActionCodec,
    ) -> None:
        self._batch, self.num_envs, self.device = batch, batch.num_envs, device
        self.supports_partial_reset = batch.supports_partial_reset
        self._action_columns = _to_index(env_actions.get_action_permutation(task.actions))
        self._mask_columns = _to_index(task.actions.get_mask_permutation(env_actions))
        self._is_closed, self._is_on_cpu = False, device.type == "cpu"
        # Only a reset shows whether the env has masks. Its result serves the first `restart`.
        batch.seed(seed)
        first_result = batch.restart(np.ones(self.num_envs, bool))
        self.task = replace(task, has_action_mask=first_result.action_masks is not None)
        self._update(first_result.observations, first_result.action_masks)
        self._is_reset_unused = True

    def seed(self, seed: np.random.SeedSequence) -> None:
        self._batch.seed(seed)
        self._is_reset_unused = False

    def restart(self, mask: Tensor | None) -> Tensor:
        self._check_open()
        rows = np.ones(self.num_envs, bool) if mask is None else mask.cpu().numpy()
        if self._is_reset_unused or not rows.any():
            self._is_reset_unused = False
            return self._to_tensor(self._observations)
        result = self._batch.restart(rows)
        masks = self._complete_masks(result.action_masks)
        return self._update(
            np.where(rows[:, None], result.observations, self._observations),
            None if masks is None or self._masks is None else np.where(rows[:, None], masks, self._masks),
        )

    def advance(self, action: Tensor) -> Step:
        self._check_open()
        self._is_reset_unused = False
        result = self._batch.advance(action.numpy(force=True)[:, self._action_columns])
        assert result.rewards is not None
        self.padding_rows = None if result.padding_rows is None else self._to_tensor(result.padding_rows)
        return Step(
            self._update(result.observations, self._complete_masks(result.action_masks)),
            self._to_tensor(result.rewards.astype(np.float32)),
            self._to_tensor(result.terminated),
            self._to_tensor(result.truncated),
        )

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._batch.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise EnvError("The env has been closed.")

    def _complete_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        if masks is not None and not self.task.has_action_mask:
            raise EnvError("The env gave an action mask, but none at its first reset. Give one there too.")
        if masks is None and self.task.has_action_mask:
            return np.ones((self.num_envs, sum(self.task.actions.choices)), bool)
        return masks

    def _update(self, observations: np.ndarray, masks: np.ndarray | None) -> Tensor:
        self._observations, self._masks = observations, masks
        self.action_mask = None if masks is None else self._to_tensor(masks[:, self._mask_columns].copy())
        return self._to_tensor(observations)

    def _to_tensor(self, array: np.ndarray | None) -> Tensor:
        return torch.from_numpy(array) if self._is_on_cpu else torch.from_numpy(array).to(self.device)


def _to_index(permutation: list[int]) -> slice | list[int]:
    """A slice for the identity, which NumPy applies without a copy."""
    return slice(None) if permutation == sorted(permutation) else permutation
