"""Keeps chosen computations out of mixed precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch


def _cast_to_float32(value: Any) -> Any:
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def full_precision[Function: Callable[..., Any]](function: Function) -> Function:
    """Switches autocast off inside `function`: kernel logits and recurrent states do not survive 16 bits."""

    @wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                with torch.autocast(device, enabled=False):
                    return wrapped(*map(_cast_to_float32, args), **kwargs)
        return function(*args, **kwargs)

    return cast(Function, wrapped)
