"""Shortens the slow imports of a process that this package owns."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """Modules live as long as the process, so no garbage collection needs to traverse them."""
    if "torch" in sys.modules or not gc.isenabled():  # freezing again would keep earlier garbage alive
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or extension modules report their frozen objects as leaks
        gc.enable()
