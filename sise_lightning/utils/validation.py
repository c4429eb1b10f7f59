"""Range checks of numeric arguments."""

from math import inf
from numbers import Integral, Real

from sise_lightning.utils.errors import InputError


def validate_discount(discount: float) -> float:
    if not isinstance(discount, Real) or not 0 <= float(discount) <= 1:
        raise InputError(f"discount must be a number from 0 to 1, not {discount!r}.")
    return float(discount)


def validate_integer(name: str, value: int, minimum: int, maximum: float = inf) -> int:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        span = f"{minimum} or more" if maximum == inf else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer, {span}, not {value!r}.")
    return int(value)
