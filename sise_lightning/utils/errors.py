"""Errors that are shown to users as one message, without a traceback."""

import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_LIBRARY_PATHS = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_INTERNAL_PATHS = (str(Path(__file__).parents[1]), "<frozen", str(Path(_LIBRARY_PATHS[0], "importlib")))


class InputError(ValueError):
    """Something a user supplied is wrong: a name, setting, file, run or environment."""


class UserCodeError(InputError):
    """A user's env or part raised an exception."""


def create_name_error(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the closest one that does."""
    names = sorted(valid)
    closest = get_close_matches(name, names, n=1, cutoff=0.4)
    hint = f" Closest match: '{closest[0]}'." if closest else ""
    listing = f" Available: {', '.join(names)}." if 0 < len(names) <= 20 else ""
    return InputError(f"Unknown {kind} '{name}'.{hint}{listing}")


def describe_error(error: BaseException) -> str:
    """An exception in one line, with the last location in the user's code, since users see no traceback."""
    if isinstance(error, InputError):
        return str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_INTERNAL_PATHS)
    ]
    frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_PATHS)] or frames
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


@contextmanager
def wrap_user_errors(prefix: str, error_class: type[UserCodeError] = UserCodeError) -> Iterator[None]:
    """Reports an exception in the user's code as an `error_class` whose message starts with `prefix`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise error_class(f"{prefix}: {describe_error(error)}") from error
