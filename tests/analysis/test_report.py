import json
import re
import subprocess
import sys
from html import escape

import pytest

import sise_lightning
from sise_lightning import analysis
from sise_lightning.cli import main
from sise_lightning.utils.errors import InputError

TRAINING = ["Learning curve", "Fitting losses"]
STATE = ["What the state predicts", "What the memory retains", "Predicted against observed densities"]
BELIEF = ["The learned state against the true belief", "How far from an information state", "Value bounds"]


def read_headings(path):
    return re.findall("<h2>(.*?)</h2>", path.read_text("utf-8"))


def test_fit_writes_a_self_contained_report(tiger_run):
    path = tiger_run.path / "report.html"
    assert tiger_run.summary["report"] == str(path)
    assert read_headings(path) == TRAINING + STATE + BELIEF
    page = path.read_text("utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "<dt>Optimum</dt><dd>20.39</dd>" in page


def test_report_command_needs_no_torch(tiger_run, tmp_path):
    out = tmp_path / "new directory/é.html"
    code = "import sys; sys.modules['torch'] = None; from sise_lightning.cli import main; sys.exit(main())"
    arguments = [sys.executable, "-c", code, "report", str(tiger_run.path), "--out", str(out), "--json"]
    assert json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout) == {
        "report": str(out)
    }
    assert out.read_bytes() == (tiger_run.path / "report.html").read_bytes()


def test_run_tables(tiger_run):
    errors, bounds = analysis.errors(tiger_run), analysis.bounds(tiger_run)
    assert errors.loc["exact belief"].drop("cells").max() < 1e-5
    assert errors.loc["learned state", "epsilon_mean"] > 0
    assert (bounds["error"] <= bounds[["bound_tv", "bound_wasserstein"]].min(axis=1) + 0.01).all()
    assert bounds.loc[(5, "exact belief"), "estimate"] == pytest.approx(19.3714, abs=0.01)
    assert analysis.learning_curve(tiger_run)["score"].iloc[-1] == tiger_run.summary["return"]


@pytest.mark.parametrize("stored", ["{", '{"stamp": "of another agent", "prediction": []}'])
def test_invalid_measurements_are_recomputed(tiger_run, run_copy, stored):
    (run_copy / "measurements.json").write_text(stored)
    assert analysis.prediction(run_copy).equals(analysis.prediction(tiger_run))


def test_module_env_is_not_imported_and_its_name_is_escaped(run_copy):
    name = "<b>$x^$:make"
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("env: tiger", f"env: '{name}'"))
    (run_copy / "measurements.json").unlink()
    path = analysis.report(run_copy)
    page = path.read_text("utf-8")
    assert read_headings(path) == TRAINING
    assert "imports code" in page and escape(name) in page and name not in page


def test_task_without_a_model_gets_the_general_panels(tmp_path):
    settings = {"config": "ais-paper", "steps": 1000, "episodes": 3, "progress": False}
    run = sise_lightning.fit("light-dark", out=tmp_path / "run", **settings)
    assert read_headings(run.path / "report.html") == TRAINING + STATE
    with pytest.raises(InputError, match="needs a finite POMDP"):
        analysis.errors(run)


def test_report_failure_keeps_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(analysis, "report", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="has no report. ZeroDivisionError"):
        run = sise_lightning.fit(config="ais-paper", steps=1000, episodes=2, out=tmp_path, progress=False)
    assert "return" in run.summary and "report" not in run.summary


def test_bad_input(run_copy, capsys):
    agent = (run_copy / "agent.pt").read_bytes()
    for arguments, message in [
        ([run_copy, "--out", run_copy / "agent.pt"], "must end in .html"),
        ([run_copy, "--env", "tigr"], "Closest match: 'tiger'"),
        ([run_copy.with_name("cop")], "Closest match"),
    ]:
        assert main(["report", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err
    assert (run_copy / "agent.pt").read_bytes() == agent
