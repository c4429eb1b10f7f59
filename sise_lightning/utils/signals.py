"""SIGINT and SIGTERM as an exception, so that training stops immediately and can save a checkpoint."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers often send one signal twice, to the process and its group. That must not interrupt saving.
GRACE_PERIOD_SECONDS = 10.0


class StopSignal(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into exit status 1."""

    def __init__(self, number: int) -> None:
        self.number, self.time = number, time.monotonic()


class _Handler:
    stopped: StopSignal | None = None

    def __call__(self, number: int, _frame: Any) -> None:
        if self.stopped is None or time.monotonic() > self.stopped.time + GRACE_PERIOD_SECONDS:
            self.stopped = StopSignal(number)
            raise self.stopped


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def raise_if_stopped() -> None:
    """The first raise is lost if it occurs in a finalizer, or in an environment that catches everything."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _Handler) and handler.stopped is not None:
        raise handler.stopped


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Inside, a signal raises `StopSignal`. That comes out as KeyboardInterrupt, or as SystemExit(143)."""
    if not is_main_thread() or isinstance(signal.getsignal(signal.SIGINT), _Handler):
        yield
        return
    handler = _Handler()
    previous_handlers = {number: signal.signal(number, handler) for number in SIGNALS}
    try:
        yield
    except StopSignal as stopped:
        if stopped.number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(128 + stopped.number) from None
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous or signal.SIG_DFL)
