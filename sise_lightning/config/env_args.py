"""The values of `env_args` that a run can store, so that every later command opens the same environment."""

from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from sise_lightning.config.yaml_format import ARRAY_KINDS, MAX_DEPTH

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes, date, datetime, type(Path()))


def copy_storable(value: Any, name: str = "env_args", depth: int = 0) -> Any:
    """A deep copy of `value`, with NumPy scalars as Python scalars and mappings as dicts."""
    if depth > MAX_DEPTH // 2:
        raise ValueError(f"env_args is nested more than {MAX_DEPTH // 2} levels deep, or contains itself")
    if type(value) in _SCALAR_TYPES:
        return value
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    if is_numpy and value.dtype.kind in ARRAY_KINDS and value.dtype != np.longdouble:
        return value.item() if isinstance(value, np.generic) else value.copy()
    if isinstance(value, Mapping):
        return {
            copy_storable(key, name, depth + 1): copy_storable(item, f"{name}.{key}", depth + 1)
            for key, item in value.items()
        }
    if type(value) in (list, tuple, set):
        return type(value)(copy_storable(item, name, depth + 1) for item in value)
    raise ValueError(
        f"{name} holds an object of type {type(value).__name__}, which config.yaml cannot store. "
        "Use numbers, strings, paths, NumPy arrays, lists, tuples or dicts, "
        "or bind the argument in a callable, as functools.partial does"
    )
