"""The env that the trainer uses: a TorchRL env with a second interface that needs no TensorDict."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
from torchrl.envs import EnvBase

from sise_lightning.envs.simulator import Simulator, Step, Task
from sise_lightning.utils.errors import InputError

_NO_LIMIT = 2**62


class _StepCounter:
    """Episode lengths, kept as deadlines so that most steps cost one comparison of integers."""

    def __init__(self, num_envs: int, limit: int | None) -> None:
        self.limit = limit or _NO_LIMIT
        self.current_step = self.branch_count = 0
        self.deadlines = np.full(num_envs, self.limit)
        self.earliest_deadline = self.limit

    def set_lengths(self, rows: np.ndarray | slice, lengths: np.ndarray | int) -> None:
        self.deadlines[rows] = self.current_step + self.limit - lengths
        self.earliest_deadline = int(self.deadlines.min())

    def get_lengths(self) -> np.ndarray:
        return self.current_step + self.limit - self.deadlines


class BatchedEnv(EnvBase):
    """`num_envs` copies of a task.

    TorchRL's `reset` and `step` work as usual. `restart` and `advance` do the same without TensorDicts.
    Actions are [B, components], as `ActionCodec` defines them.
    `is_tensor_env` is true for finite POMDPs and `Dynamics`, whose copies cost nothing.

    Without `supports_partial_reset`, rows restart only after their episode has ended, or all together, so
    all rows are truncated when one reaches the step limit.
    """

    def __init__(self, simulator: Simulator, task: Task | None = None) -> None:
        super().__init__(device=simulator.device, batch_size=torch.Size([simulator.num_envs]))
        self.simulator = simulator
        self.task = task or simulator.task
        self.num_envs = simulator.num_envs
        self._counter = _StepCounter(self.num_envs, self.task.step_limit)
        self.is_tensor_env = simulator.is_tensor_env
        self.supports_partial_reset = simulator.supports_partial_reset
        self._declare_specs()

    @property
    def step_count(self) -> int:
        """Every simulator step taken through this object, branches included."""
        return self.num_envs * (self._counter.current_step + self._counter.branch_count)

    @property
    def action_mask(self) -> Tensor | None:
        """The legal options [B, sum(choices)] for the latest observation, or None if the env has no masks."""
        return self.simulator.action_mask

    @property
    def padding_rows(self) -> Tensor | None:
        """The rows [B] whose latest step was no transition, or None if there are none.

        A vector env with next-step autoreset and no partial reset spends a step on resetting a row. That step
        appears as an episode of its own, terminated and with reward 0, which callers must discard.
        """
        return self.simulator.padding_rows

    def reseed(self, seed: np.random.SeedSequence) -> None:
        """Makes the episodes from the next `restart()` on depend only on `seed` and the actions."""
        self.simulator.seed(seed)

    def restart(self, mask: Tensor | None = None) -> Tensor:
        """Starts new episodes where `mask` is set, or everywhere. Returns every row's observation."""
        rows = None if mask is None else mask.cpu().numpy()
        if rows is None or rows.all():
            self._counter.set_lengths(slice(None), 0)
            return self.simulator.restart(None)
        self._counter.set_lengths(rows, 0)
        return self.simulator.restart(mask)

    def advance(self, action: Tensor) -> Step:
        """One step of every copy. Restart the rows that finish before the next call."""
        step = self.simulator.advance(action)
        counter = self._counter
        counter.current_step += 1
        if counter.current_step < counter.earliest_deadline:
            return step
        is_at_limit = self._is_at_limit(counter.current_step)
        if not self.supports_partial_reset and (is_at_limit & ~(step.terminated | step.truncated)).any():
            is_at_limit |= ~step.terminated
        return step._replace(truncated=step.truncated | is_at_limit)

    def track_history(self) -> None:
        """Starts the filter that `branch` needs. Call it before the episodes begin."""
        self.simulator.track_history()

    def branch(self, action: Tensor, draws: int) -> Step:
        """Independent outcomes [B, draws, ...] of one action, the hidden state drawn given the history.

        The episodes under way, and the random numbers that they will use, stay as they were.
        """
        step = self.simulator.branch(action, draws)
        self._counter.branch_count += draws
        return step._replace(
            truncated=step.truncated | self._is_at_limit(self._counter.current_step + 1)[:, None]
        )

    def snapshot(self) -> dict[str, Any] | None:
        """The whole state as tensors and plain data, or None where the env's state cannot be saved."""
        state = self.simulator.snapshot()
        return None if state is None else {"simulator": state, "ages": self._counter.get_lengths().tolist()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Continues from a `snapshot` of the same task."""
        if len(snapshot["ages"]) != self.num_envs:
            raise InputError(f"The saved state has {len(snapshot['ages'])} envs, not {self.num_envs}.")
        self.simulator.restore(snapshot["simulator"])
        self._counter.set_lengths(slice(None), np.array(snapshot["ages"]))

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Ends the workers and closes every env but a user's instance. A second call does nothing."""
        self.simulator.close()
        super().close(raise_if_closed=False)

    def _is_at_limit(self, step_index: int) -> Tensor:
        return torch.from_numpy(self._counter.deadlines <= step_index).to(self.simulator.device)

    def _declare_specs(self) -> None:
        rows, observations, actions = self.num_envs, self.task.observations, self.task.actions
        self.observation_spec = Composite(
            observation=Unbounded((rows, observations.size), dtype=observations.dtype), shape=(rows,)
        )
        shape = torch.Size([rows, actions.components])
        if actions.continuous_size:
            low = torch.tensor([0] * len(actions.choices) + [-1] * actions.continuous_size)
            high = torch.tensor([count - 1 for count in actions.choices] + [1] * actions.continuous_size)
            self.action_spec = Bounded(low.expand(shape), high.expand(shape), shape, dtype=torch.float32)
        else:
            self.action_spec = MultiCategorical(actions.choices, shape)
        if self.task.has_action_mask:
            option_count = sum(actions.choices)
            self.observation_spec["action_mask"] = Binary(
                option_count, (rows, option_count), dtype=torch.bool
            )
        self.reward_spec = Unbounded((rows, 1), dtype=torch.float32)
        flag = Categorical(2, torch.Size([rows, 1]), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag.clone(), truncated=flag.clone(), shape=(rows,))

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        observation = self.restart(None if mask is None else mask.reshape(-1))
        return self.full_done_spec.zero().update(self._get_observation_columns(observation))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, reward, terminated, truncated = self.advance(tensordict["action"])
        columns = {
            **self._get_observation_columns(observation),
            "reward": reward[:, None],
            "done": (terminated | truncated)[:, None],
            "terminated": terminated[:, None],
            "truncated": truncated[:, None],
        }
        return TensorDict(columns, self.batch_size, device=self.device)

    def _get_observation_columns(self, observation: Tensor) -> dict[str, Tensor]:
        columns = {"observation": observation, "action_mask": self.action_mask}
        # TorchRL may write into them.
        return {key: column.clone() for key, column in columns.items() if column is not None}

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        action = self.task.actions.sample(self.num_envs, self.action_mask, device=self.simulator.device)
        return (TensorDict({}, self.batch_size) if tensordict is None else tensordict).set("action", action)

    def _set_seed(self, seed: int | None) -> None:
        self.reseed(np.random.SeedSequence(seed))
