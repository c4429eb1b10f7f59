"""Creates the output directory of a run or a comparison, and locks it against other writers."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sise_lightning.config.plugins import get_part_classes
from sise_lightning.config.schema import Config
from sise_lightning.runs.run import CHECKPOINT, CONFIG, LOGS, MANIFEST, METRICS, Run
from sise_lightning.runs.storage import PARTIAL_PATTERN, create_partial_path
from sise_lightning.utils.errors import InputError

LOCK = ".lock"
DEFAULT_PARENT = Path("runs")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock when its process ends, however that happens."""
    path = directory / LOCK
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(f"'{path}' is not a regular file. Delete it.")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=0))
        except Timeout as error:
            raise InputError(f"Another process is writing to '{directory}'.") from error
        except OSError as error:
            raise InputError(f"Cannot write to '{directory}': {error.strerror}.") from error
        yield


def _is_leftover(path: Path) -> bool:
    """Whether `path` is what a process leaves when it is killed while it creates a run."""
    if path.name == MANIFEST:
        with suppress(InputError):
            run = Run(path.parent)
            return "asked_schedule" in run.manifest and not run.summary
    return path.match(PARTIAL_PATTERN) or (path.name == LOCK and not path.lstat().st_size)


def check_directory_is_empty(directory: Path) -> None:
    """A directory that does not exist passes too."""
    try:
        is_empty = all(map(_is_leftover, directory.iterdir()))
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(
            f"'{directory}' cannot be used as a directory: {error.strerror}. Choose another --out."
        ) from error
    if not is_empty:
        hint = ", or add --resume to continue that run" if (directory / MANIFEST).exists() else ""
        raise InputError(f"'{directory}' already exists and is not empty. Choose another --out{hint}.")


def _find_unused_path(name: str) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that does not exist."""
    paths = (DEFAULT_PARENT / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists(follow_symlinks=False))


def claim_directory(out: Path | None, name: str) -> Path:
    """Creates `out`, which must be new or empty, or by default a new directory under runs/."""
    try:
        if out is not None:
            check_directory_is_empty(out)
            out.mkdir(parents=True, exist_ok=True)
            return out
        DEFAULT_PARENT.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (directory := _find_unused_path(name)).mkdir()
                return directory
    except OSError as error:
        raise InputError(f"Cannot create '{error.filename}': {error.strerror}.") from error


@contextmanager
def reopen_run(directory: Path, **part_classes: type) -> Iterator[Run]:
    with lock_directory(Run(directory).path):
        for path in directory.glob(PARTIAL_PATTERN):
            with suppress(OSError):
                path.unlink()
        yield Run(directory, **part_classes)  # read again, now that no other process can change it


def _create_run_directory(out: Path | None, name: str, config: Config, entries: dict[str, Any]) -> Path:
    """Fills a hidden directory and then renames it, so that the run can be resumed as soon as it exists."""
    partial_path = create_partial_path(DEFAULT_PARENT if out is None else out.parent)
    try:
        partial_path.mkdir(parents=True)
        Run.create(partial_path, config, **entries)
        while True:
            directory = out or _find_unused_path(name)
            try:
                return partial_path.rename(directory)
            except OSError:
                if not directory.exists():
                    raise
                if out is not None:  # another process created it first
                    check_directory_is_empty(out)
                    raise
    except OSError as error:
        raise InputError(f"Cannot create '{out or partial_path.parent}': {error.strerror}.") from error
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)


def _remove_new_run(directory: Path, keep_directory: bool) -> None:
    shutil.rmtree(directory / LOGS, ignore_errors=True)
    with suppress(OSError):
        for name in (METRICS, CONFIG, MANIFEST, LOCK):
            (directory / name).unlink(missing_ok=True)
        if not keep_directory:
            directory.rmdir()


@contextmanager
def create_run(out: Path | None, name: str, config: Config, **manifest_entries: Any) -> Iterator[Run]:
    """A locked run in `out`, or under runs/. If it fails before its first checkpoint, it is removed."""
    existing = out if out is not None and out.exists() else None
    directory = existing or _create_run_directory(out, name, config, manifest_entries)
    with lock_directory(directory):
        if existing:
            check_directory_is_empty(directory)
        try:
            if existing:
                Run.create(directory, config, **manifest_entries)
            yield Run(directory, **get_part_classes(config.model_dump()))
        except Exception:
            if not (directory / CHECKPOINT).exists():
                _remove_new_run(directory, keep_directory=existing is not None)
            raise
