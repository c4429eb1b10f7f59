"""Lightning loggers from the setting `trainer.loggers`."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import loggers
from lightning.pytorch.loggers import Logger

from sise_lightning.config.trainer import LOGGERS
from sise_lightning.utils.errors import InputError


def _create_logger(run_directory: Path, kind: str, **arguments: Any) -> Logger:
    logger_class = getattr(loggers, LOGGERS[kind], None)
    if logger_class is None:
        raise InputError(f"This release of Lightning has no {LOGGERS[kind]}.")
    parameters = inspect.signature(logger_class).parameters
    defaults = {name: str(run_directory / "logs") for name in ("save_dir", "root_dir") if name in parameters}
    if kind in ("csv", "tensorboard"):
        defaults |= {"name": kind, "version": ""}
    try:
        logger = logger_class(**defaults | arguments)
        _ = logger.experiment  # made on first use, and that is where wrong arguments fail
    except Exception as error:
        raise InputError(f"Cannot start the logger '{kind}': {' '.join(str(error).split())}") from error
    return logger


def create_loggers(settings: Sequence[Mapping[str, Any]], run_directory: Path) -> list[Logger]:
    """Unless its arguments say otherwise, each writes under `logs` in `run_directory`."""
    return [_create_logger(run_directory, **entry) for entry in settings]
