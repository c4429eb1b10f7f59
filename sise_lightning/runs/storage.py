"""Reads and writes in a directory whose entries are untrusted: they may be links, FIFOs or huge files."""

import hashlib
import io
import json
import os
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from sise_lightning.utils.errors import InputError

MAX_FILE_SIZE = 64_000_000  # bytes; the default limit of files that are read whole
PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}.partial"


def create_partial_path(directory: Path) -> Path:
    """An unpredictable hidden name for a file or directory that is still being written."""
    return directory / f".{uuid4().hex}.partial"


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Afterwards `path` holds all of `content`, or what it held before. A link is replaced, not followed."""
    partial_path = create_partial_path(path.parent)
    try:
        with partial_path.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror}.") from error
    finally:
        with suppress(OSError):
            partial_path.unlink()


def create_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create '{path}': {error.strerror}.") from error


def remove_file(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot remove '{path}': {error.strerror}.") from error


@contextmanager
def _open_regular_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a FIFO or a device may block
            raise InputError(f"Cannot read '{path}': it is not a regular file.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from error


def read_file(path: Path, max_size: int = MAX_FILE_SIZE) -> bytes:
    with _open_regular_file(path) as file:
        content = file.read(max_size + 1)
    if len(content) > max_size:
        raise InputError(f"Cannot read '{path}': it is larger than {max_size:,} bytes.")
    return content


def read_json(path: Path, max_size: int = MAX_FILE_SIZE) -> Any:
    content = read_file(path, max_size)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"'{path}' is damaged: {error}.") from error


def hash_file(path: Path) -> str:
    with _open_regular_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def move_to_cpu(data: Any, copy: bool = False) -> Any:
    """Nested `data` with each tensor contiguous and on the CPU. Saving a view would save its base too."""
    if isinstance(data, dict):
        return {key: move_to_cpu(value, copy) for key, value in data.items()}
    if isinstance(data, list):
        return [move_to_cpu(value, copy) for value in data]
    return data.to("cpu", copy=copy).contiguous() if hasattr(data, "is_cuda") else data


def serialize_tensors(data: Any) -> memoryview:
    import torch

    buffer = io.BytesIO()
    torch.save(move_to_cpu(data), buffer)
    return buffer.getbuffer()


def save_tensors(path: Path, data: Any) -> None:
    write_atomically(path, serialize_tensors(data))


def load_tensors(path: Path) -> Any:
    """Reads tensors and plain data, and never runs code."""
    import torch

    with _open_regular_file(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # torch.save does not compress, and torch.load ignores the checksums.
                unpacked_size = sum(entry.file_size for entry in archive.infolist())
                if unpacked_size > os.fstat(file.fileno()).st_size or archive.testzip() is not None:
                    raise zipfile.BadZipFile
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise InputError(f"'{path}' is damaged, or holds more than tensors and plain data.") from error
