"""Gymnasium spaces as rows of numbers."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import Tensor

from sise_lightning.utils.errors import InputError

MAX_OBSERVATION_SIZE = 100_000
MAX_ACTION_SIZE = 100_000
_EXACT_IN_FLOAT32 = 2**24

KeyPath = tuple[Any, ...]
_Decoder = Callable[[np.ndarray], np.ndarray]
_Leaf = Box | Discrete | MultiBinary | MultiDiscrete
_Writer = Callable[[np.ndarray, Any], None]


class ObservationCodec:
    """Turns values of a space into rows, laid out as Gymnasium's `flatten` does.

    `categorical` lists the one-hot groups of columns and `continuous` every other column.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.size = 0
        self.categorical: list[slice] = []
        self.continuous: list[int] = []
        self._writers: list[tuple[KeyPath, _Writer]] = []
        leaves = list(iterate_leaves(space, ()))
        size = sum(_get_width(leaf) for _, leaf in leaves)
        if not 0 < size <= MAX_OBSERVATION_SIZE:
            raise InputError(
                f"An observation takes {size:,} numbers once discrete parts are one-hot; "
                f"from 1 to {MAX_OBSERVATION_SIZE:,} are supported."
            )
        for path, leaf in leaves:
            self._writers.append((path, self._add_columns(leaf)))
        needs_float64 = any(_needs_float64(leaf) for _, leaf in leaves)
        self.dtype = torch.float64 if needs_float64 else torch.float32
        self.numpy_dtype = np.float64 if needs_float64 else np.float32

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.space,)

    def _add_columns(self, leaf: _Leaf) -> _Writer:
        first = self.size
        if isinstance(leaf, Box | MultiBinary):
            self.size += _get_width(leaf)
            self.continuous.extend(range(first, self.size))
            return _create_array_writer(leaf.shape, slice(first, self.size))
        for count in get_choices(leaf):
            self.categorical.append(slice(self.size, self.size + count))
            self.size += count
        if isinstance(leaf, Discrete):
            return _create_index_writer(int(leaf.start), int(leaf.n), first)
        return _create_indices_writer(leaf, first)

    def write(self, row: np.ndarray, value: Any) -> None:
        """Fill a row of zeros with one value. The caller checks the row for NaN and inf."""
        for path, writer in self._writers:
            try:
                part = value
                for key in path:
                    part = part[key]
            except LookupError, TypeError:
                raise InputError(f"The {_format_path(path)} is missing from {value!r:.200}.") from None
            try:
                writer(row, part)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"The {_format_path(path)} does not fit its space: {error}.") from None

    def encode(self, value: Any) -> np.ndarray:
        """One value of the space as a row of `size` numbers."""
        row = np.zeros(self.size, self.numpy_dtype)
        self.write(row, value)
        if self.continuous and not np.isfinite(row).all():
            raise InputError(self.describe_non_finite(row))
        return row

    def encode_batch(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """A sequence of values as an array [B, size]."""
        rows = np.zeros((len(values), self.size), self.numpy_dtype)
        for row, value in zip(rows, values, strict=True):
            self.write(row, value)
        if self.continuous and not np.isfinite(rows).all():
            index = int(np.isfinite(rows).all(1).argmin())
            raise InputError(f"Row {index}: {self.describe_non_finite(rows[index])}")
        return rows

    def describe_non_finite(self, row: np.ndarray) -> str:
        """Names the first NaN or inf in a row by its key path in the space."""
        column = int(np.isfinite(row).argmin())
        entry = column
        for path, leaf in iterate_leaves(self.space, ()):
            if entry < _get_width(leaf):
                return f"The {_format_path(path)} holds {row[column]} at entry {entry}; it must be finite."
            entry -= _get_width(leaf)
        raise ValueError("The row is longer than the space.")


class ActionCodec:
    """Converts action rows into values of an action space.

    A row holds a 0-based index for each entry of `choices`, then `continuous_size` numbers in [-1, 1].
    `continuous` is true if it holds no index.
    """

    def __init__(self, space: Space) -> None:
        leaves = list(iterate_leaves(space, (), "action"))
        size = sum(_get_width(leaf) for _, leaf in leaves)
        if not 0 < size <= MAX_ACTION_SIZE:
            raise InputError(
                f"The action space has {size:,} options or dimensions; "
                f"from 1 to {MAX_ACTION_SIZE:,} are supported."
            )
        self.space = space
        self.choices = [n for _, leaf in leaves if not isinstance(leaf, Box) for n in get_choices(leaf)]
        self.continuous_size = sum(_get_width(leaf) for _, leaf in leaves if isinstance(leaf, Box))
        self.components = len(self.choices) + self.continuous_size
        self.continuous = not self.choices
        self.dtype = torch.float32 if self.continuous_size else torch.int64
        self._decoders: dict[KeyPath, _Decoder] = {}
        self._column_ranges: dict[KeyPath, range] = {}
        self._option_ranges: dict[KeyPath, range] = {}
        next_column, option_count = {False: 0, True: len(self.choices)}, 0
        for path, leaf in leaves:
            is_box = isinstance(leaf, Box)
            first_column = next_column[is_box]
            next_column[is_box] += math.prod(leaf.shape or ())
            self._decoders[path] = _create_decoder(leaf, slice(first_column, next_column[is_box]))
            self._column_ranges[path] = range(first_column, next_column[is_box])
            if not isinstance(leaf, Box):
                first_option, option_count = option_count, option_count + sum(get_choices(leaf))
                self._option_ranges[path] = range(first_option, option_count)
        self._first_options = np.cumsum([0, *self.choices])[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.space,)

    def encode(self, value: Any) -> np.ndarray:
        """The row [components] of one value of the space: the inverse of `decode`."""
        row = np.zeros(self.components, np.float32 if self.continuous_size else np.int64)
        for path, leaf in iterate_leaves(self.space, (), "action"):
            try:
                part = _to_array(reduce(operator.getitem, path, value), leaf.shape or ())
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"The {_format_path(path, 'action')} does not fit its space: {error}."
                ) from None
            if isinstance(leaf, Box):
                low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
                part = (part - (high / 2 + low / 2)) / np.where(high > low, high / 2 - low / 2, 1)
                is_valid = np.abs(part) <= 1 + 1e-6
            else:
                part = part - np.ravel(getattr(leaf, "start", 0)).astype(np.int64)
                is_valid = (part >= 0) & (part < get_choices(leaf)) & (part == part.round())
            if not is_valid.all():
                raise InputError(f"The action {value!r:.200} is not in the space {self.space}.")
            row[self._column_ranges[path]] = part
        return row

    def decode_leaves(self, actions: np.ndarray) -> dict[KeyPath, np.ndarray]:
        """Rows [B, components] as an array [B, *leaf.shape] for each leaf of the space."""
        return {path: decoder(actions) for path, decoder in self._decoders.items()}

    def decode(self, action: np.ndarray) -> Any:
        """One row [components] as a value of the space, with a plain int for each `Discrete`."""
        if isinstance(self.space, Discrete):
            return int(action.item()) + int(self.space.start)
        return self._decode_row(self.space, (), action)

    def decode_batch(self, actions: np.ndarray) -> Any:
        """Rows [B, components] as a new array [B, *space.shape], or as a list for `Dict` and `Tuple`."""
        if decoder := self._decoders.get(()):
            return decoder(actions)
        return [self.decode(action) for action in actions]

    def encode_mask(self, mask: Any, *, is_final: bool = False) -> np.ndarray:
        """A user's action mask as a new bool array [sum(choices)].

        `mask` is flat, or nested by component or by key. Every component needs a legal option, unless
        `is_final` says that the episode has ended; a mask without one then becomes all True.
        """
        if not self.choices:
            raise InputError(f"An action mask needs discrete actions, but the action space is {self.space}.")
        try:
            values = _flatten_mask(self.space, mask)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The action mask does not match the space {self.space}: {error}.") from None
        if values.size != sum(self.choices):
            raise InputError(f"The action mask has {values.size} entries; expected {sum(self.choices)}.")
        is_legal = values.astype(bool)
        if values.dtype != bool and (values != is_legal).any():
            raise InputError(f"The action mask must hold only 0 and 1, or booleans, not {mask!r:.200}.")
        has_option = np.logical_or.reduceat(is_legal, self._first_options)
        if has_option.all():
            return is_legal
        if is_final:
            return np.ones_like(is_legal)
        raise InputError(f"The action mask has no legal option for component {has_option.argmin()}.")

    def get_bounds(self) -> np.ndarray:
        """The low and the high bounds [2, continuous_size] of the continuous components."""
        boxes = [leaf for _, leaf in iterate_leaves(self.space, (), "action") if isinstance(leaf, Box)]
        return np.hstack([np.zeros((2, 0)), *([box.low.ravel(), box.high.ravel()] for box in boxes)])

    def get_action_permutation(self, source: ActionCodec) -> list[int]:
        """The indices that reorder a row of `source`, the same space with another key order, for this one."""
        paths = sorted(self._column_ranges, key=lambda path: self._column_ranges[path].start)
        return [column for path in paths for column in source._column_ranges[path]]

    def get_mask_permutation(self, source: ActionCodec) -> list[int]:
        """As `get_action_permutation`, for a mask."""
        return [option for path in self._option_ranges for option in source._option_ranges[path]]

    def sample(
        self,
        count: int,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
        device: str | torch.device = "cpu",
    ) -> Tensor:
        """Uniform random rows [count, components], among the legal options of `mask`."""
        uniform = torch.rand(count, self.components, generator=generator, device=device, dtype=torch.float32)
        for_indices, for_numbers = uniform.split([len(self.choices), self.continuous_size], 1)
        if mask is None:
            indices = (for_indices * torch.tensor(self.choices, device=device, dtype=torch.long)).long()
        else:
            # Inverse CDF: draw a rank among a component's legal options, then look up that option.
            boundaries = torch.tensor([*self._first_options.tolist(), mask.shape[1]], device=device)
            legal_counts = torch.nn.functional.pad(mask.cumsum(1), (1, 0))
            at_boundaries = legal_counts[:, boundaries]
            ranks = at_boundaries[:, :-1] + (for_indices * at_boundaries.diff(dim=1)).long()
            indices = torch.searchsorted(legal_counts, ranks, right=True) - 1 - boundaries[:-1]
        return torch.cat([indices.float(), 2 * for_numbers - 1], 1) if self.continuous_size else indices

    def _decode_row(self, space: Space, path: KeyPath, action: np.ndarray) -> Any:
        if isinstance(space, Dict | Tuple):
            values = {key: self._decode_row(sub, (*path, key), action) for key, sub in get_subspaces(space)}
            return values if isinstance(space, Dict) else tuple(values.values())
        value = self._decoders[path](action[None])
        return value.item() if isinstance(space, Discrete) else value[0]


def get_subspaces(space: Dict | Tuple) -> Iterable[tuple[Any, Space]]:
    return space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)


def is_bounded(space: Box) -> bool:
    # The largest float is a common way to write "no bound".
    largest = np.finfo(space.low.dtype.name).max
    return bool((space.low > -largest).all() and (space.high < largest).all())


def _create_decoder(leaf: _Leaf, columns: slice) -> _Decoder:
    shape, dtype = leaf.shape or (), leaf.dtype
    if not isinstance(leaf, Box):
        start = np.ravel(getattr(leaf, "start", 0)).astype(np.int64)
        return lambda rows: (rows[:, columns] + start).astype(dtype).reshape(len(rows), *shape)
    if not np.issubdtype(dtype, np.floating):
        raise InputError(f"The action space is a Box of {dtype}. Use MultiDiscrete for integers.")
    if not is_bounded(leaf):
        raise InputError(f"The action space is an unbounded Box: {leaf}. Give it a finite low and high.")
    low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
    center, radius = high / 2 + low / 2, high / 2 - low / 2

    def decode(rows: np.ndarray) -> np.ndarray:
        values = np.minimum(np.maximum(center + radius * rows[:, columns], low), high)
        return values.astype(dtype).reshape(len(rows), *shape)

    return decode


def _flatten_mask(space: Space | None, mask: Any) -> np.ndarray:
    if isinstance(space, Box):
        return np.zeros(0, bool)
    parts: list[tuple[Space | None, Any]]
    expected: Sequence[int | None]
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        parts = [(sub, None if isinstance(sub, Box) else mask[key]) for key, sub in space.spaces.items()]
    elif isinstance(mask, np.ndarray | Tensor) and mask.dtype != object:
        return _to_array(mask.cpu() if isinstance(mask, Tensor) else mask, tuple(mask.shape))
    elif isinstance(mask, str) or not isinstance(mask, Sequence | np.ndarray):
        raise TypeError(f"expected an array or a sequence, got {mask!r:.200}")
    elif all(map(np.isscalar, mask)):
        return _to_array(mask, (len(mask),))
    elif isinstance(space, Tuple):
        parts = list(zip(space.spaces, mask, strict=True))
    else:
        parts = [(None, part) for part in mask]
    arrays = [_flatten_mask(subspace, part) for subspace, part in parts]
    if isinstance(space, MultiDiscrete) and len(space.shape) == 1:
        expected = get_choices(space)
    else:
        expected = [_get_width(sub) if isinstance(sub, Discrete) else None for sub, _ in parts]
    if any(size not in (None, array.size) for size, array in zip(expected, arrays, strict=True)):
        raise ValueError(f"its components have {[array.size for array in arrays]} entries")
    return np.concatenate(arrays)


def iterate_leaves(space: Space, path: KeyPath, name: str = "observation") -> Iterator[tuple[KeyPath, _Leaf]]:
    if isinstance(space, Dict | Tuple):
        for key, subspace in get_subspaces(space):
            yield from iterate_leaves(subspace, (*path, key), name)
    elif isinstance(space, _Leaf):
        yield path, space
    else:
        raise InputError(
            f"The {_format_path(path, name)} has a {type(space).__name__} space, which is not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, alone or inside Dict and Tuple."
        )


def _format_path(path: KeyPath, name: str = "observation") -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def get_choices(leaf: Discrete | MultiBinary | MultiDiscrete) -> list[int]:
    if isinstance(leaf, MultiBinary):
        return [2] * _get_width(leaf)
    return [int(leaf.n)] if isinstance(leaf, Discrete) else leaf.nvec.ravel().tolist()


def _get_width(leaf: _Leaf) -> int:
    return int(np.prod(leaf.shape)) if isinstance(leaf, Box | MultiBinary) else sum(get_choices(leaf))


def _needs_float64(leaf: _Leaf) -> bool:
    if not isinstance(leaf, Box):
        return False
    if np.issubdtype(leaf.dtype, np.floating):
        return leaf.low.itemsize > 4
    return bool((np.abs(np.array([leaf.low, leaf.high], float)) > _EXACT_IN_FLOAT32).any())


def _to_array(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected numbers, got {value!r:.200}")
    # A single number is unambiguous in any shape.
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        raise ValueError(f"expected shape {shape}, got {array.shape}")
    return array if array.ndim == 1 else array.ravel()


def _to_integers(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = _to_array(value, shape)
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all():
        raise ValueError(f"expected integers, got {value!r:.200}")
    return array.astype(np.int64)


def _create_array_writer(shape: tuple[int, ...], columns: slice) -> _Writer:
    def write(row: np.ndarray, value: Any) -> None:
        row[columns] = _to_array(value, shape)

    return write


def _create_index_writer(start: int, count: int, first_column: int) -> _Writer:
    def write(row: np.ndarray, value: Any) -> None:
        try:
            index = operator.index(value) - start
        except TypeError:
            index = _to_integers(value, ()).item() - start
        if not 0 <= index < count:
            raise ValueError(f"expected {start} to {start + count - 1}, got {value}")
        row[first_column + index] = 1

    return write


def _create_indices_writer(leaf: MultiDiscrete, first_column: int) -> _Writer:
    shape, starts = leaf.shape, leaf.start.ravel().astype(np.int64)
    counts = leaf.nvec.ravel().astype(np.int64)
    first_columns = first_column + counts.cumsum() - counts

    def write(row: np.ndarray, value: Any) -> None:
        indices = _to_integers(value, shape) - starts
        if ((indices < 0) | (indices >= counts)).any():
            raise ValueError(f"expected {starts} to {starts + counts - 1}, got {value}")
        row[first_columns + indices] = 1

    return write
