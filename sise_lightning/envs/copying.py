"""Decides whether `deepcopy` gives a faithful, independent copy of a user's env instance."""

import inspect
import io
import pickle
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from sise_lightning.envs.sources import list_referenced_objects
from sise_lightning.envs.wrappers import is_library_code

_COPY_HOOKS = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")


def can_copy(env: gymnasium.Env) -> bool:
    try:
        _CopyInspector(io.BytesIO()).dump(env)
    except Exception:  # also raised for locks, sockets and native handles
        return False
    return True


class _CopyInspector(pickle.Pickler):
    """Visits every object that `deepcopy` would, and raises at one whose copy could differ or share state."""

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        if _is_unsafe_to_copy(value):
            raise pickle.PicklingError(type(value).__name__)
        # `deepcopy` shares functions and classes, so they need not be importable.
        return (str, ()) if inspect.isfunction(value) or inspect.isclass(value) else NotImplemented


def _is_unsafe_to_copy(value: Any) -> bool:
    if isinstance(value, EzPickle):  # rebuilt from its constructor's arguments, without later changes
        return True
    if isinstance(value, gymnasium.Env):
        owns_resource = not is_library_code(type(value).close)
        return owns_resource or any(
            getattr(type(value), hook, None) is not getattr(object, hook, None) for hook in _COPY_HOOKS
        )
    if not inspect.isfunction(value) or is_library_code(value):
        return False
    # A copy shares its functions, which would still read the original env or a closure's mutable state.
    return any(isinstance(item, gymnasium.Env) for item in list_referenced_objects(value)) or any(
        isinstance(cell.cell_contents, dict | list | set) for cell in value.__closure__ or ()
    )
