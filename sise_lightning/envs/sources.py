"""From what a user types as ENV to the callable that makes it. Nothing heavy is imported here."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sise_lightning.envs.errors import wrap_env_errors
from sise_lightning.utils.errors import InputError, create_name_error
from sise_lightning.utils.plugins import check_argument_names, import_callable, list_plugins, load_plugin

_GYM_PREFIX = "gym:"


@dataclass(frozen=True)
class EnvFactory:
    """Calls `function` with `args`, and reports a failure under `name`."""

    function: Callable[..., Any]
    args: dict[str, Any]
    name: str

    def __call__(self) -> Any:
        with wrap_env_errors(f"Making '{self.name}' failed"):
            return self.function(**self.args)

    def list_captured_objects(self) -> list[Any]:
        """The existing objects that `function` may return, such as a user's instance."""
        function, objects = self.function, list(self.args.values())
        if isinstance(function, partial):
            objects += [*function.args, *function.keywords.values()]
            function = function.func
        return objects + list_referenced_objects(function)


def list_referenced_objects(function: Any) -> list[Any]:
    """The closure variables, globals and default arguments of a Python function."""
    if not inspect.isfunction(function):
        return []
    objects = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not assigned yet
            objects.append(cell.cell_contents)
    return [*objects, *(function.__defaults__ or ())]


def imports_code(env: str) -> bool:
    """Whether resolving `env` imports a module that is not an installed plugin."""
    if _is_path(env):
        return False
    return ":" in env.removeprefix(_GYM_PREFIX) and all(plugin.name != env for plugin in list_plugins())


def resolve_env(
    env: Any,
    args: dict[str, Any] | None = None,
    step_limit: int | None = None,
    default_discount: float | None = None,
) -> EnvFactory:
    """A callable without arguments that makes `env`.

    `step_limit` replaces a Gymnasium id's own. `default_discount` is for a `.pomdp` file that states none.
    """
    args = dict(args or {})
    if isinstance(env, str) and env.startswith(_GYM_PREFIX):
        return _create_gymnasium_factory(env.removeprefix(_GYM_PREFIX), args, step_limit)
    if isinstance(env, os.PathLike) or (isinstance(env, str) and _is_path(env)):
        return _create_factory(partial(_read_file, Path(env).expanduser(), default_discount), args, str(env))
    if isinstance(env, str):
        return _create_factory(_load_callable(env, default_discount), args, env)
    # A TorchRL env can be called too, being a torch module.
    if callable(env) and (inspect.isclass(env) or not hasattr(env, "reset")):
        return _create_factory(env, args, getattr(env, "__name__", "the callable"))
    return _create_factory(lambda: env, args, type(env).__name__)


def _is_path(env: str) -> bool:
    if env.startswith(_GYM_PREFIX) or ".py:" in env:
        return False
    return env.lower().endswith(".pomdp") or "/" in env or os.sep in env


def _read_file(path: Path, default_discount: float | None) -> Any:
    from sise_lightning.tabular import read_pomdp

    return read_pomdp(path, default_discount)


def _load_callable(env: str, default_discount: float | None) -> Callable[..., Any]:
    if plugin := load_plugin("envs", env):
        return plugin
    if ":" in env:
        _add_working_directory()
        return import_callable(env, f"'{env}'")
    if Path(env).is_file() and not env.endswith(".py"):
        return partial(_read_file, Path(env), default_discount)
    unknown = create_name_error("environment", env, {plugin.name for plugin in list_plugins()})
    raise InputError(f"{unknown} Other forms: FILE.pomdp, gym:ID, module:callable.")


def _add_working_directory() -> None:
    """As `python -m` does. It goes last, so that a stray file shadows no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()


def _create_factory(function: Callable[..., Any], args: dict[str, Any], name: str) -> EnvFactory:
    check_argument_names(function, args, name)
    return EnvFactory(function, args, name)


def _create_gymnasium_factory(env_id: str, args: dict[str, Any], step_limit: int | None) -> EnvFactory:
    import gymnasium
    from gymnasium.envs.registration import load_env_creator, parse_env_id

    module, _, name = env_id.rpartition(":")
    with wrap_env_errors(f"'{_GYM_PREFIX}{env_id}' cannot be loaded"):
        if module:
            _add_working_directory()
            importlib.import_module(module)
        spec = gymnasium.registry.get(name)
        # Gymnasium takes an id without a version to mean the latest.
        if spec is None and not any(known.startswith(f"{name}-v") for known in gymnasium.registry):
            parse_env_id(name)
            raise create_name_error("Gymnasium id", name, gymnasium.registry)
        if spec and spec.entry_point and args:
            creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
            check_argument_names(creator, args, name, extra_names=("max_episode_steps",))
    limit = {"max_episode_steps": step_limit} if step_limit else {}
    make = partial(gymnasium.make, env_id, disable_env_checker=True)
    return EnvFactory(make, args | limit, _GYM_PREFIX + env_id)
