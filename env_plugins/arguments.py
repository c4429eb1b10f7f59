"""Range checks for the tasks' arguments, which may come from a command line."""

import math
from numbers import Real

from sise_lightning.utils.errors import InputError


def check_numbers(minimum: float = -math.inf, maximum: float = math.inf, /, **values: float) -> None:
    """Refuses, by name, a value that is not a finite number from `minimum` to `maximum`."""
    for name, value in values.items():
        if not (isinstance(value, Real) and math.isfinite(value) and minimum <= value <= maximum):
            range_text = (
                f" from {minimum:g} to {maximum:g}" if maximum < math.inf else f" of at least {minimum:g}"
            )
            raise InputError(
                f"{name} must be a finite number{range_text if minimum > -math.inf else ''}, not {value!r}."
            )


def check_positive(**values: float) -> None:
    check_numbers(1e-12, **values)
