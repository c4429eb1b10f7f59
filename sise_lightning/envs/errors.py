"""Failures inside a user's env."""

from contextlib import AbstractContextManager, suppress
from typing import Any

from sise_lightning.utils.errors import UserCodeError, wrap_user_errors


class EnvError(UserCodeError):
    """A user's env raised an exception, returned an invalid value, or terminated its process."""


def wrap_env_errors(prefix: str) -> AbstractContextManager[None]:
    return wrap_user_errors(prefix, EnvError)


def close_env(env: Any) -> None:
    """Ignores exceptions, which would hide the error that ended a run or leave other envs open."""
    with suppress(Exception):
        env.close()
