import subprocess
import sys

import pytest
from envs.toy_envs import Counter, open_env

from sise_lightning.envs.registry import imports_code, list_plugins, load_finite_model
from sise_lightning.utils.errors import InputError

COIN = "discount: 0.9\nvalues: reward\nstates: 2\nactions: 3\nobservations: 1\nT: * uniform\nO: * uniform\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves the metadata that pip would."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(package, line):
        directory = tmp_path / f"{package}-1.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (directory / "entry_points.txt").write_text(f"[sise_lightning.envs]\n{line}\n")

    return install


def test_broken_plugin_does_not_affect_others(install):
    install("shaky", "wobble = no_such_module:make")
    assert ("wobble", "shaky", "no_such_module:make") in list_plugins()
    assert load_finite_model("tiger").n_actions == 3
    with pytest.raises(InputError, match=r"'wobble' of the package shaky .*No module named 'no_such_module'"):
        open_env("wobble")


def test_duplicate_plugin_name_reports_both_packages(install):
    install("zoo", "tiger = zoo:tiger")
    with pytest.raises(InputError, match=r"sise.lightning .* and zoo"):
        open_env("tiger")
    assert load_finite_model("voicemail").n_actions == 3


def test_modules_and_files_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "my_counter.py").write_text("from envs.toy_envs import Counter as make\n")
    assert open_env("my_counter:make", args={"length": 2}).task.actions.choices == [2]
    for name in "pièce 1:2.POMDP", "coin.txt":
        (tmp_path / name).write_text(COIN)
        for form in name, tmp_path / name, str(tmp_path / name):
            assert open_env(form).task.actions.choices == [3]
        assert not imports_code(name)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("tigr", {}, "Closest match: 'tiger'"),
        ("tiger", {"args": {"acuracy": 1}}, "Closest match: 'accuracy'"),
        ("tiger", {"step_limit": 0}, "step_limit must be"),
        ("tiger", {"workers": -1}, "workers must be"),
        ("missing.pomdp", {}, "missing.pomdp"),
        ("missing.pomdp", {"args": {"size": 1}}, "takes no arguments"),
        ("gym:Pendulm-v1", {}, "Closest match: 'Pendulum-v1'"),
        ("gym:Pendulum-v1", {"args": {"gg": 1}}, "Closest match: 'g'"),
        ("gym:no_such_module:Env-v0", {}, "No module named 'no_such_module'"),
        ("gym:", {}, "gym:"),
        ("CartPole-v1", {}, "gym:ID"),
        ("envs.toy_envs:Countr", {}, "Closest match: 'Counter'"),
        ("toy_envs.py:Counter", {}, "module:callable"),
        ("some/directory/toy_envs.py:Counter", {}, "module:callable"),
        ("math:pi", {}, "names a float"),
        ("builtins:dict", {}, "must be a gymnasium.Env"),
        (lambda size: Counter(), {}, "missing 1 required"),
    ],
)
def test_bad_input_is_named(env, options, message):
    with pytest.raises(InputError, match=message):
        open_env(env, **options)


def test_only_finite_tasks_have_a_model():
    with pytest.raises(InputError, match="'cartpole' is not a finite POMDP"):
        load_finite_model("cartpole")


def test_which_names_import_code():
    assert not any(map(imports_code, ["tiger", "a.pomdp", "gym:CartPole-v1", "gym:ALE/Pong-v5"]))
    assert all(
        map(imports_code, ["os:getcwd", "gym:popgym:popgym-X-v0", "gym:ale_py:ALE/Pong-v5", "gym:m:x.pomdp"])
    )


def test_registry_and_finite_tasks_import_no_torch():
    script = """
import sys
from sise_lightning.envs.registry import load_finite_model, list_plugins
assert len(list_plugins()) >= 7 and not {"numpy", "env_plugins"} & set(sys.modules)
for name in "tiger", "voicemail", "grid-4x4", "machine-maintenance":
    load_finite_model(name)
assert not {"torch", "gymnasium"} & set(sys.modules)
import sise_lightning.envs.spaces
assert not {"torchrl", "tensordict", "lightning"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
