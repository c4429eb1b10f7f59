"""Reads Cassandra's `.pomdp` format and its common dialects."""

import re
import warnings
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from sise_lightning.tabular.model import MAX_CELLS, FinitePOMDP, RowError, check_size
from sise_lightning.tabular.reward_entries import Cells, RewardEntries
from sise_lightning.tabular.statements import (
    NUMBER,
    ParseError,
    Statement,
    normalize_text,
    parse_statements,
    quote_token,
)
from sise_lightning.utils.errors import InputError, create_name_error

MAX_CHARACTERS = 64_000_000
MAX_NAMES = 100_000
# A short line with wildcards can set millions of cells, so a file's length alone does not bound the work.
MAX_WRITES = 10 * MAX_CELLS
_WARNING_THRESHOLD = 1.001e-5

_LISTS = ("states", "actions", "observations")
_PREAMBLE = ("discount", "values", *_LISTS)
_STARTS = ("start", "start include", "start exclude")
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_ARRAYS = {"T": "transition", "O": "observation"}
_SHORTHANDS = ("uniform", "identity", "reset")
_RESERVED = {*_PREAMBLE, *_AXES, *_SHORTHANDS, "start", "include", "exclude", "reward", "cost"}
_NAME = re.compile(r"[^\W\d_][\w-]*")
_INDEX = re.compile(r"[0-9]{1,100}")


def read_pomdp(path: str | PathLike[str], default_discount: float | None = None) -> FinitePOMDP:
    """The model in a `.pomdp` file. An error in it raises an `InputError` with the line and the cause.

    `default_discount` applies if the file has no `discount:` line.
    """
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is too large: the limit is {MAX_CHARACTERS:,} characters.")
    text = normalize_text(text)
    reader = _Reader(default_discount)
    try:
        for statement in parse_statements(text):
            reader.read(statement)
        model = reader.create_model()
    except ParseError as error:
        line = text.count("\n", 0, error.offset) + 1
        raise InputError(f"{path}, line {line}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    max_row_error = max(np.abs(rows.sum(axis=-1) - 1).max() for rows in reader.arrays.values())
    if max_row_error > _WARNING_THRESHOLD:
        warnings.warn(
            f"{path}: rescaled rows of probabilities that missed 1 by up to {max_row_error:.2g}.",
            stacklevel=2,
        )
    return model


class _WriteBudget:
    writes = 0

    def add_writes(self, writes: int) -> None:
        self.writes += writes
        if self.writes > MAX_WRITES:
            raise InputError(
                f"The entries up to here exceed the limit of {MAX_WRITES:,} cells written. "
                "Remove wildcard entries that later ones overwrite."
            )


class _Reader:
    """Applies statements in order, so that the last one to set a cell wins."""

    def __init__(self, default_discount: float | None) -> None:
        self.discount = default_discount
        self.parsed_keys: set[str] = set()
        self.names: dict[str, dict[str, int]] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.last_write_offsets: dict[
            str, np.ndarray
        ] = {}  # per row, the offset of the last statement that wrote to it
        self._add_writes = _WriteBudget().add_writes

    def read(self, statement: Statement) -> None:
        try:
            if statement.key in _AXES:
                self._read_entry(statement)
            elif statement.key in _PREAMBLE or statement.key in _STARTS:
                self._read_setting(statement)
            elif statement.key == "OO":
                raise InputError(
                    "'OO:' is not supported: an observation cannot depend on the state before a move."
                )
            else:
                raise create_name_error(
                    "key", quote_token(statement.key)[1:-1], (*_PREAMBLE, *_STARTS, *_AXES)
                )
        except ParseError:
            raise
        except InputError as error:
            raise statement.create_error(error) from None

    def create_model(self) -> FinitePOMDP:
        self._end_preamble()
        assert self.discount is not None
        try:
            return FinitePOMDP(
                self.arrays["transition"],
                self.arrays["observation"],
                self.rewards.create_table(self.sign),
                self.arrays["start"],
                self.discount,
                start_observation="state" if self.is_mdp else None,
                state_names=list(self.names["states"]),
                action_names=list(self.names["actions"]),
                observation_names=list(self.names["observations"]),
            )
        except RowError as error:
            offset = int(self.last_write_offsets[error.array][error.row])
            if offset < 0:
                raise InputError(f"{error} No line sets them.") from None
            raise ParseError(offset, error) from None

    def _read_setting(self, statement: Statement) -> None:
        key = statement.key.split()[0]
        if key in self.parsed_keys:
            raise InputError(f"'{key}:' is given twice.")
        if len(statement.fields) > 1:
            raise InputError(f"'{statement.key}:' has no value, or an extra colon.")
        if key != "start" and self.arrays:
            raise InputError(f"'{key}:' must come before the start and the T, O and R entries.")
        self.parsed_keys.add(key)
        statement.tokens.insert(0, statement.fields.pop())
        if key == "start":
            self._read_start(statement)
        elif key == "discount":
            self.discount = float(statement.parse_numbers(1, probabilities=True)[0])
        elif key == "values":
            if statement.tokens not in (["reward"], ["rewards"], ["cost"], ["costs"]):
                raise InputError(
                    f"'values:' must be 'reward' or 'cost', not {quote_token(' '.join(statement.tokens))}."
                )
            self.sign = -1.0 if statement.tokens[0].startswith("cost") else 1.0
        else:
            self.names[key] = _parse_names(statement)
            self._check_size()

    def _check_size(self) -> None:
        states, actions, observations = (len(self.names.get(key, ())) or 1 for key in _LISTS)
        check_size(states, actions, observations, "The model")

    def _end_preamble(self) -> None:
        if self.arrays:
            return
        if self.discount is None:
            raise InputError(
                "'discount:' is missing. Add it before the start and the T, O and R entries, "
                "or pass --discount."
            )
        for key in ("values", "states", "actions"):
            if key not in self.parsed_keys:
                raise InputError(
                    f"'{key}:' is missing. It must come before the start and the T, O and R entries."
                )
        self.is_mdp = "observations" not in self.parsed_keys
        self.names.setdefault("observations", self.names["states"])
        states, actions, observations = (len(self.names[key]) for key in _LISTS)
        self.arrays = {
            "transition": np.zeros((actions, states, states)),
            "observation": np.zeros((actions, states, observations)),
            "start": np.full(states, 1 / states),
        }
        if self.is_mdp:
            self.arrays["observation"][:] = np.eye(states)
        self.last_write_offsets = {name: np.full(rows.shape[:-1], -1) for name, rows in self.arrays.items()}
        self.rewards = RewardEntries(actions, states, observations, self._add_writes)

    def _read_start(self, statement: Statement) -> None:
        self._end_preamble()
        if "reset" in self.parsed_keys:
            raise InputError("The start must come before any row that is set to 'reset'.")
        start, tokens = self.arrays["start"], statement.tokens
        self.last_write_offsets["start"][()] = statement.offset
        if statement.key == "start":
            if tokens == ["uniform"]:
                return
            is_single_index = (
                len(tokens) == 1 and _INDEX.fullmatch(tokens[0]) and (len(start) > 1 or tokens == ["0"])
            )
            if NUMBER.match(tokens[0]) and not is_single_index:
                start[:] = statement.parse_numbers(len(start), probabilities=True)
                return
        is_listed = np.zeros(len(start), dtype=bool)
        for token in dict.fromkeys(tokens):
            is_listed[self._resolve_index(statement, "states", token)] = True
        is_start = ~is_listed if statement.key == "start exclude" else is_listed
        if not is_start.any():
            raise InputError("'start exclude:' leaves no state to start in.")
        start[:] = is_start / is_start.sum()

    def _read_entry(self, statement: Statement) -> None:
        self._end_preamble()
        key, fields = statement.key, statement.fields
        if self.is_mdp and (key == "O" or (key == "R" and len(fields) > 3 and statement.tokens)):
            raise InputError("This entry has observations, but no 'observations:' line comes before it.")
        axes = _AXES[key][:3] if self.is_mdp else _AXES[key]
        is_last_field_a_value = fields[-1] in _SHORTHANDS or (
            NUMBER.fullmatch(fields[-1]) and not fields[-1].isdigit()
        )
        if len(fields) > len(axes) or (is_last_field_a_value and len(fields) > 1):  # a colon before the value
            statement.tokens.insert(0, fields.pop())
        if not len(axes) - 2 <= len(fields) <= len(axes):
            raise InputError(f"'{key}:' takes {len(axes) - 2} to {len(axes)} fields, separated by colons.")
        cells = tuple(
            self._resolve_index(statement, axis, token) for axis, token in zip(axes, fields, strict=False)
        )
        shape = tuple(len(self.names[axis]) for axis in axes[len(fields) :])
        if key == "R":
            self._set_rewards(cells, statement.parse_numbers(prod(shape), probabilities=False).reshape(shape))
        else:
            self._set_probabilities(statement, cells, shape)

    def _set_rewards(self, cells: Cells, values: np.ndarray) -> None:
        if len(cells) == 4 and isinstance(cells[3], int):
            self.rewards.set_observation(cells[:3], cells[3], float(values))
        else:
            self.rewards.set_rows(cells[:3], values[..., None] if self.is_mdp or len(cells) == 4 else values)

    def _set_probabilities(self, statement: Statement, cells: Cells, shape: tuple[int, ...]) -> None:
        name = _ARRAYS[statement.key]
        array = self.arrays[name]
        self._add_writes(array[cells].size)
        self.last_write_offsets[name][cells[:2]] = statement.offset
        if statement.tokens == ["uniform"] and shape:
            array[cells] = 1 / shape[-1]
        elif statement.tokens == ["identity"] and len(shape) == 2 and shape[0] == shape[1]:
            array[cells] = np.eye(shape[0], dtype=bool)
        elif statement.tokens == ["reset"] and shape and name == "transition":
            array[cells] = self.arrays["start"]
            self.parsed_keys.add("reset")
        else:
            array[cells] = statement.parse_numbers(prod(shape), probabilities=True).reshape(shape)

    def _resolve_index(self, statement: Statement, axis: str, token: str) -> int | slice:
        names = self.names[axis]
        if token in names:
            return names[token]
        if token == "*":
            return slice(None)
        if not _INDEX.fullmatch(token):
            raise statement.create_error(create_name_error(axis[:-1], quote_token(token)[1:-1], names), token)
        if int(token) >= len(names):
            raise statement.create_error(
                f"There is no {axis[:-1]} {token}: they run from 0 to {len(names) - 1}.", token
            )
        return int(token)


def _parse_names(statement: Statement) -> dict[str, int]:
    tokens = statement.tokens
    is_count = len(tokens) == 1 and _INDEX.fullmatch(tokens[0])
    count = int(tokens[0]) if is_count else len(tokens)
    if not 1 <= count <= MAX_NAMES:
        raise InputError(f"There must be from 1 to {MAX_NAMES:,} {statement.key} (the limit), not {count:,}.")
    if is_count:
        return {str(i): i for i in range(count)}
    names: dict[str, int] = {}
    for token in tokens:
        if token in _RESERVED:
            raise statement.create_error(
                f"'{token}' is a keyword: it cannot be a name, or its colon is missing.", token
            )
        if not _NAME.fullmatch(token):
            raise statement.create_error(
                f"'{statement.key}:' takes one count, or names that are a letter followed by letters, "
                f"digits, '_' or '-'. Found {quote_token(token)}.",
                token,
            )
        if token in names:
            raise statement.create_error(
                f"The name {quote_token(token)} is given twice.", token, occurrence=1
            )
        names[token] = len(names)
    return names
