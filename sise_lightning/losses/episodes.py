"""Runs a memory over a batch of episodes of unequal lengths, as the papers' losses need."""

from functools import cached_property

import torch
from tensordict import TensorDictBase
from torch import Tensor

from sise_lightning.functional.precision import full_precision
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.memory import Memory

MAX_BLOCK_SIZE = 2**22  # numbers in one unrolled block of states


class EpisodeLayout:
    """Indexes a batch with one row for each observation: an episode of n steps has n + 1 rows, in order.

    | Key | Content |
    | --- | --- |
    | observation, is_first | [rows, ...]; `is_first` is true on each episode's first row |
    | action, reward, terminated | [rows, ...], of the transition that ends in the row |
    | source_rows | [transitions], the row that each transition leaves. It ends in the next row |
    | observation_draws, reward_draws | [transitions, L, ...], outcomes of each action, the real one first |
    | action_mask | [transitions, options], if the env has masks |
    | continued_rows | The first rows of episodes that began before the batch |
    | previous_state, previous_observation | What preceded each of `continued_rows` |
    | inputs, state | [rows, ...], which `add_states` computes |
    """

    def __init__(self, batch: TensorDictBase) -> None:
        self.batch, is_first = batch, batch["is_first"]
        self.episode_index = is_first.cumsum(0) - 1
        self.first_rows = is_first.nonzero()[:, 0]
        self.row_counts = self.episode_index.bincount()

    @cached_property
    def padded_rows(self) -> tuple[Tensor, Tensor]:
        """Rows [T, episodes] with the episodes side by side, and which of them are not padding."""
        offsets = torch.arange(int(self.row_counts.max()), device=self.first_rows.device)[:, None]
        is_valid = offsets < self.row_counts
        return (self.first_rows + offsets) * is_valid, is_valid

    def unpad(self, values: Tensor) -> Tensor:
        """Converts `values` [T, episodes, ...] in the layout of `padded_rows` to [rows, ...]."""
        episodes = self.episode_index
        times = torch.arange(len(episodes), device=values.device) - self.first_rows[episodes]
        return values.flatten(0, 1).index_select(0, times * len(self.first_rows) + episodes)

    def get_first_states(self, memory: Memory, is_random: bool = False) -> Tensor:
        """The state before each episode's first row: an initial one, unless the episode is continued."""
        create_states = memory.draw_initial_state if is_random else memory.initial_state
        states = create_states(len(self.first_rows), self.first_rows.device)
        continued_episodes = self.episode_index[self.batch["continued_rows"]]
        return states.index_copy(0, continued_episodes, self.batch["previous_state"])

    def unroll(self, memory: Memory, first_states: Tensor | None = None) -> Tensor:
        """The information state [rows, size] at every row, with gradients."""
        if first_states is None:
            first_states = self.get_first_states(memory)
        states = memory.unroll(first_states, self.batch["inputs"][self.padded_rows[0]])
        return self.unpad(states)[:, : memory.size]


@torch.no_grad()
@full_precision
def add_states(batch: TensorDictBase, encoder: Encoder, memory: Memory) -> None:
    """Sets the batch's "inputs" and "state". Episodes advance in blocks, which limits the padding."""
    started, previous = (~batch["is_first"]).float()[:, None], batch["observation"].roll(1, 0)
    started[batch["continued_rows"]], previous[batch["continued_rows"]] = 1, batch["previous_observation"]
    inputs = encoder(batch["observation"], previous, batch["action"], batch["reward"][:, None], started)

    layout = EpisodeLayout(batch)
    row_counts, order = layout.row_counts.sort(descending=True)
    first_rows, state = layout.first_rows[order], layout.get_first_states(memory)[order]
    states, time = inputs.new_empty(len(inputs), memory.state_size), 0
    while running_count := int((row_counts > time).sum()):
        median_length = int(row_counts[running_count // 2]) - time
        length = max(1, min(median_length, MAX_BLOCK_SIZE // (running_count * memory.state_size)))
        offsets = torch.arange(time, time + length, device=inputs.device)[:, None]
        is_valid = offsets < row_counts[:running_count]
        rows = (first_rows[:running_count] + offsets) * is_valid
        block = memory.unroll(state[:running_count], inputs[rows])
        states[rows[is_valid]] = block[is_valid]
        state, time = block[-1], time + length
    batch["inputs"], batch["state"] = inputs, states
