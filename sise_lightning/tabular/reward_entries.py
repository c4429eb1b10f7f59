"""Builds a compact reward table from entries that overwrite one another."""

from collections.abc import Callable

import numpy as np

from sise_lightning.tabular.model import MAX_CELLS, RewardTable
from sise_lightning.utils.errors import InputError

Cells = tuple[int | slice, ...]
# What sorting a cell and rebuilding a row cost, counted in plain writes of a cell.
_SORT_COST, _ROW_COST = 8, 200


class RewardEntries:
    """Each (a, s, s') points at a row of rewards: one number, or one per observation. Equal rows are shared.

    `add_writes` receives the cost of each update, and may raise to enforce a limit.
    """

    def __init__(
        self, actions: int, states: int, observations: int, add_writes: Callable[[int], None]
    ) -> None:
        self._index = np.zeros((actions, states, states), dtype=np.int32)
        self._observations = observations
        self._add_writes = add_writes
        self._rows: list[bytes] = []
        self._ids: dict[bytes, int] = {}
        self._element_count = 0
        self._patched_cells: Cells = ()
        self._patch: dict[int, float] = {}
        self._get_row_id(np.zeros(1))

    def set_rows(self, cells: Cells, rows: np.ndarray) -> None:
        """Replace whole rows. The last axis of `rows` is o or of size 1; the rest broadcast to `cells`."""
        self._apply_patch()
        self._add_writes(self._index[cells].size)
        ids = [self._get_row_id(row) for row in rows.reshape(-1, rows.shape[-1])]
        self._index[cells] = np.reshape(ids, rows.shape[:-1])

    def set_observation(self, cells: Cells, observation: int, value: float) -> None:
        """Change one column. Successive changes to the same cells are merged, to make no rows in between."""
        if cells != self._patched_cells:
            self._apply_patch()
        self._patched_cells = cells
        self._patch[observation] = value

    def create_table(self, sign: float) -> RewardTable:
        self._apply_patch()
        index = self._index
        for axis in (2, 1, 0):
            first = index.take([0], axis)
            index = first if (index == first).all() else index
        is_used = np.bincount(index.ravel()) > 0
        rows = [np.frombuffer(self._rows[i]) for i in np.flatnonzero(is_used)]
        width = max(map(len, rows))
        self._check_size(len(rows) * width)
        table = np.empty((len(rows), width))
        for i, row in enumerate(rows):
            table[i] = sign * row + 0.0  # adding zero turns -0.0 into 0.0
        return RewardTable((np.cumsum(is_used) - 1).astype(np.int32)[index], table)

    def _apply_patch(self) -> None:
        if not self._patch:
            return
        old_ids = self._index[self._patched_cells]
        self._add_writes(_SORT_COST * old_ids.size)
        ids = np.unique(old_ids)
        self._add_writes(len(ids) * (_ROW_COST + self._observations))
        columns, values = np.array(list(self._patch)), np.array(list(self._patch.values()))
        new_ids = np.empty_like(ids)
        for i, old in enumerate(ids):
            row = np.full(self._observations, np.frombuffer(self._rows[old]))
            row[columns] = values
            new_ids[i] = self._get_row_id(row)
        self._index[self._patched_cells] = new_ids[np.searchsorted(ids, old_ids)]
        self._patch = {}

    def _get_row_id(self, row: np.ndarray) -> int:
        row = row[:1] if len(row) == 1 or (row == row[0]).all() else row
        key = row.tobytes()
        if key not in self._ids:
            self._element_count += len(row)
            self._check_size(self._element_count)
            self._ids[key] = len(self._rows)
            self._rows.append(key)
        return self._ids[key]

    @staticmethod
    def _check_size(cells: int) -> None:
        if cells > MAX_CELLS:
            raise InputError(
                f"The rewards are too large: their distinct rows exceed the limit of {MAX_CELLS:,} cells."
            )
