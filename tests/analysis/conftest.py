import shutil

import pytest

import sise_lightning


@pytest.fixture(scope="session")
def tiger_run(tmp_path_factory):
    """Shared, so never to be changed."""
    directory = tmp_path_factory.mktemp("shared") / "tiger"
    settings = {"steps": 1000, "control.effort": 0.1, "trainer.loggers": "csv"}
    return sise_lightning.fit("tiger", out=directory, progress=False, **settings)


@pytest.fixture
def run_copy(tiger_run, tmp_path):
    return shutil.copytree(tiger_run.path, tmp_path / "copy")
