"""The registry of envs and parts: the entry points in the groups `sise_lightning.GROUP`."""

import importlib
import inspect
from collections.abc import Callable
from functools import reduce
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from sise_lightning.utils.errors import InputError, UserCodeError, create_name_error, describe_error

PYTHON_PREFIX = "python:"  # of the stored name of an env or a part that was passed as an object


class Plugin(NamedTuple):
    name: str
    package: str
    target: str


def get_object_name(value: Any) -> str:
    """What a run stores in place of `value`, which must be passed again to open the run."""
    return PYTHON_PREFIX + getattr(value, "__name__", type(value).__name__)


def list_plugins(group: str = "envs") -> list[Plugin]:
    """Sorted by name. None is imported, so a broken one does not affect the others."""
    points = entry_points(group=f"sise_lightning.{group}")
    return sorted(
        {Plugin(point.name, point.dist.name if point.dist else "", point.value) for point in points}
    )


def load_plugin(group: str, name: str) -> Callable[..., Any] | None:
    """Imports the target of the entry point `name`. None if no package registers it."""
    matches = [plugin for plugin in list_plugins(group) if plugin.name == name]
    if len(matches) > 1:
        owners = " and ".join(f"{plugin.package} ({plugin.target})" for plugin in matches)
        raise InputError(f"The name '{name}' is registered by {owners}. Uninstall one of them.")
    if not matches:
        return None
    return import_callable(matches[0].target, f"Plugin '{name}' of the package {matches[0].package}")


def import_callable(target: str, subject: str) -> Callable[..., Any]:
    """The object that `module:attribute` names. Error messages start with `subject`."""
    module_name, _, attribute = (part.strip() for part in target.partition(":"))
    if not module_name or not attribute or module_name.endswith(".py"):
        raise InputError(
            f"{subject} must have the form module:callable, such as my_envs:make for my_envs.py."
        )
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{subject} cannot be imported: {describe_error(error)}") from error
    try:
        target_object: Any = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value)]
        raise InputError(f"{subject}: {create_name_error('callable', attribute, names)}") from None
    if not callable(target_object):
        raise InputError(f"{subject} names a {type(target_object).__name__}. Name a function or a class.")
    return target_object


def check_argument_names(
    function: Callable[..., Any], args: dict[str, Any], name: str, extra_names: tuple[str, ...] = ()
) -> None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except TypeError, ValueError:  # compiled code may have no signature
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    valid = [*extra_names, *(parameter.name for parameter in parameters)]
    for key in args:
        if not valid:
            raise InputError(f"'{name}' takes no arguments, but got '{key}'.")
        if key not in valid:
            raise create_name_error(f"{name} argument", str(key), valid)
