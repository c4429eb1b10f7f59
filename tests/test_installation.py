"""The installed package works inside and outside a clone. Dependencies come from the tests' interpreter."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ("pyproject.toml", "README.md", "LICENSE", "sise_lightning", "env_plugins", "configs")
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
LOAD_PRESETS = """
import json, sise_lightning
from sise_lightning.config.loading import list_presets, make_config
print(json.dumps([sise_lightning.__file__, sorted(name for name in list_presets() if make_config(name))]))
"""


def run_command(*argv, **kwargs):
    process = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **kwargs)
    assert process.returncode == 0, process.stderr
    return process.stdout


def list_modules(root):
    return {path.relative_to(root) for path in (root / "sise_lightning").rglob("*.py")}


@pytest.mark.parametrize("form", ["wheel", "git", "directory"])
def test_installed_package_has_every_module_and_preset(form, tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    clone.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    requirement = clone
    if form == "wheel":
        run_command(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone)
        [requirement] = tmp_path.glob("*.whl")
    elif form == "git":
        git = ("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for argv in (["init"], ["add", "*.py", "*.yaml", "*.typed", *SOURCES[:3]], ["commit", "-m", "All"]):
            run_command(*git, *argv)
        requirement = f"git+{clone.as_uri()}"
    run_command(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)

    assert {path.name for path in site.iterdir() if not path.suffix} == {
        "bin",
        "env_plugins",
        "sise_lightning",
    }
    assert list_modules(site) == list_modules(clone) and (site / "sise_lightning/py.typed").is_file()
    variables = os.environ | {"PYTHONPATH": str(site)}
    for working_directory, expected_root in ((tmp_path, site), (clone, clone)):
        output = run_command(sys.executable, "-c", LOAD_PRESETS, cwd=working_directory, env=variables)
        module_path, presets = json.loads(output)
        assert Path(module_path).is_relative_to(expected_root)
        assert presets == sorted(path.stem for path in (ROOT / "configs").glob("*.yaml"))
    if form != "git":
        argv = ["-m", "sise_lightning", "fit", "--config=rpg", "--steps=1000", "--episodes=0", "--json"]
        output = run_command(sys.executable, *argv, cwd=tmp_path if form == "wheel" else clone, env=variables)
        assert json.loads(output)["steps"] == 1000


def test_ci_runs_the_readmes_test_command():
    [command] = (line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "pytest" in line)
    assert command in (ROOT / ".ci/run").read_text()
