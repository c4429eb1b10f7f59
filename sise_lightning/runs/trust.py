"""Which stored settings a command may act on without being given them: a run may be someone else's."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sise_lightning.envs.sources import imports_code
from sise_lightning.runs.run import LOGS, Run
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.plugins import list_plugins

# The environments in these modules neither write files nor open connections, whatever their arguments.
_SELF_CONTAINED_MODULES = ("env_plugins.", "gymnasium.envs.")
_LOCAL_LOGGERS = ("csv", "tensorboard")

log = logging.getLogger("sise_lightning")


def _contains_text(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_text, value.items()))
    if isinstance(value, list | tuple | set):
        return any(map(_contains_text, value))
    return isinstance(value, str | bytes | Path) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "U"
    )


def _is_self_contained(env_name: str) -> bool:
    import gymnasium

    entry_points: list[Any] = [plugin.target for plugin in list_plugins() if plugin.name == env_name]
    for spec in gymnasium.registry.values():
        if env_name in (f"gym:{spec.id}", f"gym:{spec.id.rpartition('-v')[0]}"):
            entry_points.append(spec.entry_point)
    return all(str(entry_point).startswith(_SELF_CONTAINED_MODULES) for entry_point in entry_points)


def check_stored_env(run: Run) -> None:
    """Refuses to open the run's env if that imports a module, or passes it a possible path or address."""
    name, arguments = run.config.env, run.config.env_args
    if imports_code(name):
        raise InputError(
            f"'{run.path}' names '{name}', which imports code. If you trust it, pass it as --env."
        )
    text_arguments = [f"{key}={value!r}" for key, value in arguments.items() if _contains_text(value)]
    if text_arguments and not _is_self_contained(name):
        raise InputError(
            f"'{run.path}' passes {', '.join(text_arguments)} to '{name}', "
            f"which may name a file or a server. If you trust it, pass --env {name}."
        )


def _writes_inside_run(logger: Mapping[str, Any]) -> bool:
    """Arguments other than a plain `name` or `version` may redirect the output."""
    return logger["kind"] in _LOCAL_LOGGERS and all(
        key in ("kind", "name", "version", "prefix", "flush_logs_every_n_steps")
        and re.fullmatch(r"(\w[\w .-]*)?", str(value))
        for key, value in logger.items()
    )


def _find_link(directory: Path) -> Path | None:
    """A symbolic link, hard link or special file in `directory`. Loggers would write through it."""
    for path in (directory, *directory.rglob("*")):
        is_private_file = path.is_file() and path.stat().st_nlink == 1
        if path.is_symlink() or (path.exists() and not path.is_dir() and not is_private_file):
            return path
    return None


def select_loggers(run: Run, loggers: Sequence[dict[str, Any]], are_requested: bool) -> list[dict[str, Any]]:
    """The `loggers` that a resumed run starts. `are_requested` says whether this command named them."""
    link = _find_link(run.path / LOGS) if loggers else None
    if link is not None:
        problem = f"'{link}' is a link or a special file, so a logger could write outside the run."
        if are_requested:
            raise InputError(f"{problem} Remove it.")
        log.warning(f"{problem} No logger is started.")
        return []
    selected = [logger for logger in loggers if are_requested or _writes_inside_run(logger)]
    for logger in loggers:
        if logger not in selected:
            log.warning(
                f"The stored logger '{logger['kind']}' may write outside the run, so it is not started. "
                "To start it, give trainer.loggers again."
            )
    return selected
