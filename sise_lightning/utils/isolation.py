"""Separates this package from the process-wide PyTorch state of the program that calls it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_caller_dtype: ContextVar[torch.dtype | None] = ContextVar("caller_dtype", default=None)


@contextmanager
def use_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Applies PyTorch's defaults: float32, gradients enabled, no inference mode and no autocast."""
    with (
        _caller_dtype.set(_caller_dtype.get() or torch.get_default_dtype()),
        use_default_dtype(torch.float32),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


@contextmanager
def restore_caller_dtype() -> Iterator[None]:
    """Inside `isolate_torch_state`, runs the user's code with the default dtype that the user set."""
    with use_default_dtype(_caller_dtype.get() or torch.get_default_dtype()):
        yield
