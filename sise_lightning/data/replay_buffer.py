"""Stores each env's steps in order, and samples slices of them."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import TensorDictReplayBuffer, TensorStorage

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.envs.simulator import Task

MAX_BYTES = 2**29  # checkpoints hold up to two more copies
MAX_BATCH_NUMBERS = 2**21  # in the stored columns of one batch, unless it has only `MIN_SLICES`
MIN_SLICES = 4
SLICE_ROWS = CONSTANTS.slice_length + 2  # one row of history, and one for the last next observation


class ReplayBuffer(TensorDictReplayBuffer):
    """A ring of rows for each env. An episode of n steps takes n + 1 rows, so observations are stored once.

    | Key | Content |
    | --- | --- |
    | observation, action_mask, step_count | An observation; `step_count` is 0 at the start of an episode |
    | state | The memory's recurrent columns after it |
    | action, reward, terminated | The transition to the next row |
    | is_valid | Whether there is such a transition |

    TorchRL's writers advance all envs equally, so `extend` and `sample` do their own indexing.
    """

    def __init__(
        self,
        task: Task,
        recurrent_size: int,
        num_envs: int,
        max_steps: int,
        device: torch.device | str = "cpu",
    ) -> None:
        observations, actions = task.observations, task.actions
        columns: dict[str, tuple[tuple[int, ...], torch.dtype]] = {
            "observation": ((observations.size,), observations.dtype),
            "step_count": ((), torch.long),
            "state": ((recurrent_size,), torch.float32),
            "action": ((actions.components,), actions.dtype),
            "reward": ((), torch.float32),
            "terminated": ((), torch.bool),
            "is_valid": ((), torch.bool),
        }
        if task.has_action_mask:
            columns["action_mask"] = ((sum(actions.choices),), torch.bool)
        row_bytes = sum(torch.Size(shape).numel() * dtype.itemsize for shape, dtype in columns.values())
        self.max_length = max(4 * SLICE_ROWS, MAX_BYTES // row_bytes // num_envs)
        self.num_envs, self.length = (
            num_envs,
            min(self.max_length, int(1.1 * max_steps / num_envs) + SLICE_ROWS),
        )
        # Row `position` of env `e` has the index `position * num_envs + e`.
        self.columns = {
            key: torch.zeros(self.length * num_envs, *shape, dtype=dtype, device=device)
            for key, (shape, dtype) in columns.items()
        }
        self.cursor = torch.zeros(num_envs, dtype=torch.long, device=device)  # each env's latest row
        self.step_count, self.max_episode_length, self.terminations_at_max_length = 0, 0, 0
        batch_size = max(MIN_SLICES * CONSTANTS.slice_length, MAX_BATCH_NUMBERS * 4 // row_bytes)
        super().__init__(storage=self._create_storage(), batch_size=min(batch_size, CONSTANTS.batch_size))

    def _create_storage(self) -> TensorStorage:
        row_count = self.length * self.num_envs
        return TensorStorage(TensorDict(self.columns, [row_count]), row_count, device=self.cursor.device)

    def __len__(self) -> int:
        """The number of transitions added, including those that have been overwritten."""
        return self.step_count

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def _get_indices(self, positions: Tensor, envs: Tensor) -> Tensor:
        return positions % self.length * self.num_envs + envs

    def _resize(self, length: int) -> None:
        """Only for rings that have not wrapped around."""
        for key, column in self.columns.items():
            added_rows = column.new_zeros((length - self.length) * self.num_envs, *column.shape[1:])
            self.columns[key] = torch.cat([column, added_rows])
        self.length = length
        self.set_storage(self._create_storage())

    def extend(self, tensordicts: TensorDictBase, *, update_priority: bool | None = None) -> Tensor:
        """Appends a `RolloutCollector`'s rollout [envs, time], and returns the indices of its rows."""
        rollout, chunk_length = tensordicts, self.max_length // 4
        if rollout.shape[1] > chunk_length:  # one write must not wrap around onto itself
            return torch.cat([self.extend(chunk) for chunk in rollout.split(chunk_length, 1)], 1)
        step_count, next_step = rollout["step_count"][..., 0], rollout["next"]
        # A new episode skips the row that holds the last observation of the previous one.
        positions = self.cursor[:, None] + (1 + (step_count == 0)).cumsum(1) - 1
        self.cursor = positions[:, -1] + 1
        if self.length < self.max_length and (required_length := int(self.cursor.max()) + 1) > self.length:
            self._resize(min(self.max_length, max(required_length, self.length * 5 // 4)))
        envs = torch.arange(self.num_envs, device=positions.device)[:, None]
        indices, next_indices = self._get_indices(positions, envs), self._get_indices(positions + 1, envs)
        is_valid, terminated = rollout["is_valid"][..., 0], next_step["terminated"][..., 0]
        shared_keys = self.columns.keys() & {"observation", "action_mask"}
        next_rows = {key: next_step[key] for key in shared_keys}
        next_rows |= {"step_count": step_count + 1, "is_valid": torch.zeros_like(is_valid)}
        rows = {key: rollout[key] for key in (*shared_keys, "state", "action")}
        rows |= {"step_count": step_count, "reward": next_step["reward"][..., 0]}
        rows |= {"terminated": terminated, "is_valid": is_valid}
        for row_indices, values in ((next_indices, next_rows), (indices, rows)):
            for key, value in values.items():
                self.columns[key][row_indices] = value

        self.step_count += rollout.numel()
        lengths = (step_count + 1) * is_valid
        if (max_length := int(lengths.max())) > self.max_episode_length:
            self.max_episode_length, self.terminations_at_max_length = max_length, 0
        self.terminations_at_max_length += int((terminated & (lengths == self.max_episode_length)).sum())
        return indices

    def sample(self, batch_size: int | None = None, *_: Any, **__: Any) -> TensorDict:  # type: ignore[override]
        """Slices [slice_length + 2, B] that cover about `batch_size` transitions, and their "index"."""
        count, device = (batch_size or self.batch_size) // CONSTANTS.slice_length, self.cursor.device
        envs = torch.randint(self.num_envs, (count,), device=device)
        latest = self.cursor[envs]
        oldest = (latest + 1 - self.length).clamp(min=0)
        # Drawn beyond both ends and clamped, so that the rows there are not undersampled.
        starts = (
            oldest - SLICE_ROWS + (torch.rand(count, device=device) * (latest - oldest + SLICE_ROWS)).long()
        )
        starts = starts.minimum(latest + 1 - SLICE_ROWS).maximum(oldest)
        # A slice near the start of an episode moves there, where it needs no stored state.
        age = self.columns["step_count"][self._get_indices(starts + 1, envs)]
        starts = (starts - age * (age < CONSTANTS.slice_length // 2)).maximum(oldest)
        indices = self._get_indices(starts + torch.arange(SLICE_ROWS, device=device)[:, None], envs)
        rows = indices.flatten()
        slices = {
            key: column.index_select(0, rows).unflatten(0, indices.shape)
            for key, column in self.columns.items()
        }
        return TensorDict(
            slices | {"index": indices, "position": indices // self.num_envs + envs * latest.max()},
            indices.shape,
        )

    def update_states(self, indices: Tensor, states: Tensor) -> None:
        """Replaces the stored states at `indices` [T, B] by `states` [T, B, state size]."""
        column = self.columns["state"]
        # Slices may overlap. Each row takes its last occurrence, which makes the result deterministic.
        rows, order = indices.flatten().sort(stable=True)
        sources = order[torch.searchsorted(rows, rows, right=True) - 1]
        column.index_copy_(0, rows, states.flatten(0, 1)[:, : column.shape[1]].index_select(0, sources))

    def state_dict(self) -> dict[str, Any]:
        """A copy, as tensors and plain data."""
        row_count = min(self.length, int(self.cursor.max()) + 1) * self.num_envs
        return {
            "columns": {key: column[:row_count].to("cpu", copy=True) for key, column in self.columns.items()},
            "cursor": self.cursor.to("cpu", copy=True),
            "counts": [self.step_count, self.max_episode_length, self.terminations_at_max_length],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored_length = len(state_dict["columns"]["reward"]) // self.num_envs
        if stored_length > self.length:
            self._resize(stored_length)
        for key, column in self.columns.items():
            column[: stored_length * self.num_envs] = state_dict["columns"][key]
        self.cursor = state_dict["cursor"].to(self.cursor.device)
        self.step_count, self.max_episode_length, self.terminations_at_max_length = state_dict["counts"]
