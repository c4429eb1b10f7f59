"""Gymnasium spaces as plain data that a checkpoint can hold, and the comparison of two spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from sise_lightning.utils.errors import InputError


def space_to_data(space: Space) -> dict[str, Any]:
    """A space as lists, dicts, strings and numbers. Raises `InputError` if it has no such form."""
    if isinstance(space, Dict):
        # Pairs keep their order through writers that sort keys.
        pairs = [[_convert_key(key), space_to_data(subspace)] for key, subspace in space.spaces.items()]
        return {"type": "Dict", "spaces": pairs}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_data(subspace) for subspace in space.spaces]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, MultiDiscrete):
        counts, starts = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "n": counts, "start": starts, "dtype": str(space.dtype)}
    if isinstance(space, Box):
        if space.low.itemsize > 8:
            raise InputError(f"A Box of dtype {space.dtype} cannot be stored. Use float64 or narrower.")
        data = {"type": "Box", "low": space.low.tolist(), "high": space.high.tolist()}
        # Nested lists do not record the axes after one of length 0.
        return data | {"dtype": str(space.dtype)} | ({} if space.low.size else {"shape": list(space.shape)})
    raise InputError(f"{type(space).__name__} spaces are not supported.")


def space_from_data(data: dict[str, Any]) -> Space:
    """The inverse of `space_to_data`."""
    match data["type"]:
        case "Dict":
            return Dict([(key, space_from_data(subspace)) for key, subspace in data["spaces"]])
        case "Tuple":
            return Tuple([space_from_data(subspace) for subspace in data["spaces"]])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return MultiDiscrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "Box":
            low, high = (np.array(data[bound], data["dtype"]) for bound in ("low", "high"))
            shape = data.get("shape", low.shape)
            return Box(low.reshape(shape), high.reshape(shape), dtype=data["dtype"])
    raise InputError(f"Unknown space type {data['type']!r}.")


def match_space(name: str, space: Space, trained_space: Space | None) -> Space:
    """The space that defines the column layout: `trained_space` if given, else `space`.

    Raises `InputError` unless the two are equal up to the order of `Dict` keys.
    """
    if trained_space is None:
        return space
    if space != trained_space:
        raise InputError(
            f"The agent was trained for the {name} space {trained_space}, but the env has {space}."
        )
    return trained_space


def _convert_key(key: Any) -> Any:
    """The built-in value that indexes a dict as `key` does, such as `str` for `np.str_` or a `StrEnum`."""
    value = key.item() if isinstance(key, np.generic) else key
    if isinstance(value, tuple):
        return tuple(map(_convert_key, value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        value = str.__str__(value)
    elif isinstance(value, int):
        value = int(value)
    is_plain = type(value) in (str, int) or (type(value) is float and math.isfinite(value))
    if not (is_plain and value in {key}):
        raise InputError(
            f"The Dict key {key!r} of type {type(key).__name__} cannot be stored with the agent. "
            "Use strings or integers as keys."
        )
    return value
