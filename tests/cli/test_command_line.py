import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sise_lightning
from sise_lightning.cli import main


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "tiger"
    return sise_lightning.fit(
        "tiger", steps=1000, out=out, episodes=0, control={"effort": 0.05}, progress=False
    ).path


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("fitt", "Closest match: 'fit'"),
        ("fit --env tigr", "Closest match: 'tiger'"),
        ("fit --stpes 2000", "Closest match: 'steps'"),
        ("fit --memory.unit 8", "Closest match: 'memory.units'"),
        ("fit --memory.kind resevoir", "Closest match: 'reservoir'"),
        ("fit --config memoryles", "Closest match: 'memoryless'"),
        ("fit --config absent.yaml", "absent.yaml"),
        ("fit --steps 10", "steps: 10"),
        ("fit --steps many", "steps: 'many'"),
        ("fit --seed -1", "seed: -1"),
        ("fit --discount 1.5", "discount: 1.5"),
        ("fit --objective.learning_rate .nan", "objective.learning_rate"),
        ("evaluate nowhere", "nowhere"),
        ("evaluate . ", "not a run directory"),
        ("solve cartpole", "not a finite POMDP"),
        ("solve tiger --horizn 3", "--horizn"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_file(argv, cause, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(argv.split()) == 2
    out, error = capfd.readouterr()
    assert not out and error.count("\n") == 1 and cause in error
    assert not list(tmp_path.iterdir())


def test_run_is_never_overwritten(run, capfd):
    before = {file: file.read_bytes() for file in run.iterdir()}
    assert main(["fit", "--steps", "1000", "--out", str(run)]) == 2
    assert str(run) in capfd.readouterr().err
    assert before == {file: file.read_bytes() for file in run.iterdir()}


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "agent.pt"])
@pytest.mark.parametrize("damage", ["deleted", "empty", "halved"])
def test_damaged_run_is_refused_by_file(run, name, damage, tmp_path, capfd):
    file = Path(shutil.copytree(run, tmp_path / "copy"), name)
    content = file.read_bytes()
    file.unlink()
    if damage != "deleted":
        file.write_bytes(content[: len(content) // 3] if damage == "halved" else b"")
    assert main(["evaluate", str(file.parent), "--episodes", "2"]) == 2
    assert name in capfd.readouterr().err


def test_json_is_the_only_output_and_a_seed_repeats_it(run, capfd):
    def evaluate(seed):
        assert main(["evaluate", str(run), "--episodes", "30", "--seed", seed, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    result = evaluate("1")
    assert result == evaluate("1")
    assert result.keys() >= {"return", "return_se", "discounted_return"} and result["episodes"] == 30
    assert result["optimal"] == pytest.approx({"lower": 20.39, "upper": 20.39}, abs=0.01)
    assert main(["solve", "tiger", "--json"]) == 0
    solved = json.loads(capfd.readouterr().out)
    assert solved["lower"] <= 19.3714 <= solved["upper"] + 1e-4
    assert [solved[key] for key in ("states", "actions", "observations", "discount")] == [2, 3, 2, 0.95]


def test_help_imports_no_torch_or_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "sise_lightning", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in process.stdout and not re.search(
        r"\| +(torch|numpy|lightning)$", process.stderr, re.M
    )


def test_naming_a_runs_file_by_another_path_keeps_its_step_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = "discount: 0.9 values: reward states: 1 actions: 1 observations: 1 T: * identity O: * uniform"
    Path("one.pomdp").write_text(f"{model} R: * : * : * : * 1")
    run = sise_lightning.fit("one.pomdp", config="rpg", steps=1000, step_limit=7, episodes=0, progress=False)
    assert sise_lightning.evaluate(run, "./one.pomdp", episodes=2)["return"] == 7
