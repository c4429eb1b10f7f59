import multiprocessing
import os
import sys
from pathlib import Path

import pytest

from sise_lightning.utils.imports import freeze_imported_objects

# Parallel test workers and the commands they start would otherwise oversubscribe the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without cached bytecode, each of those processes would compile PyTorch's sources again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with freeze_imported_objects():
        return (yield)


@pytest.fixture(scope="session")
def pomdp_dir():
    """The directory with `index.tsv` and `files/`, which have their own licences and are not shipped."""
    directory = os.environ.get("SISE_POMDP_DIR")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set SISE_POMDP_DIR to a directory of public .pomdp files")
    return Path(directory)


@pytest.fixture(scope="module", autouse=True)
def stop_idle_joblib_workers():
    """joblib keeps its pool alive, which tests that count child processes would find."""
    yield
    if any(child.name.startswith("Loky") for child in multiprocessing.active_children()):
        from joblib.externals.loky import get_reusable_executor  # after OMP_NUM_THREADS is set

        get_reusable_executor(reuse=True).shutdown(kill_workers=True)
