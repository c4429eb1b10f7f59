import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from training.helpers import Cue

from sise_lightning import InputError, fit, load
from sise_lightning.cli import main

ROOT = Path(__file__).parents[1]


def install_example(name, directory, monkeypatch):
    source, site = shutil.copytree(ROOT / "examples" / name, directory / "source"), directory / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True)
    shutil.rmtree(source)
    monkeypatch.syspath_prepend(site)


def test_memory_example_installs_learns_resumes_and_loads(tmp_path, monkeypatch):
    assert len((ROOT / "examples/gated_memory/gated_memory.py").read_text().splitlines()) < 40
    install_example("gated_memory", tmp_path, monkeypatch)
    out, settings = tmp_path / "run", {"steps": 2000, "episodes": 20, "progress": False, "report": False}
    # Without memory the expected return is 0.5.
    assert fit(Cue, out=out, memory={"kind": "gated", "units": 8}, **settings).summary["return"] == 1
    assert fit(Cue, out=out, resume=True, **settings | {"steps": 2200}).summary["steps"] > 2000
    assert load(out).memory.units == 8 and main(["export", str(out)]) == 0
    monkeypatch.undo()
    with pytest.raises(InputError, match=r"not installed\. Unknown memory.kind 'gated'"):
        load(out)


def test_env_example_installs_and_trains(tmp_path, monkeypatch):
    install_example("corridor", tmp_path, monkeypatch)
    run = fit("corridor", steps=2000, out=tmp_path / "run", progress=False, report=False)
    # Without memory the expected return is 0.
    assert run.summary["return"] > 0.5
