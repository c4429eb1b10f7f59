import base64
import re

import pytest

import sise_lightning
from sise_lightning.analysis.redaction import redact_labels, redact_text

SECRET = "hunter2-s3cr3t"
QUICK = {"steps": 1000, "episodes": 2, "progress": False}


def read_with_plots(path):
    page = path.read_text("utf-8")
    plots = [base64.b64decode(plot).decode() for plot in re.findall(r'base64,([^"]+)', page)]
    return "\n".join([re.sub(r'base64,[^"]+', "", page), *plots])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a user/maze.pomdp", "maze.pomdp"),
        ("Cannot read '/home/o'neil/a b/x.txt': denied.", "Cannot read 'x.txt': denied."),
        ("KeyError: 1 (/srv/envs.py, line 3)", "KeyError: 1 (envs.py, line 3)"),
        (r"at C:\Users\name\x.py", "at x.py"),
        ("data=~/private/x.csv", "data=x.csv"),
        ("postgres://name:password@host/db failed", "(hidden) failed"),
        ("gym:ALE/Pong-v5 at 1/2, and a / b", "gym:ALE/Pong-v5 at 1/2, and a / b"),
    ],
)
def test_redact_text(text, expected):
    assert redact_text(text) == expected


def test_redacted_labels_stay_distinct():
    assert list(redact_labels(["/a/x", "/b/x", "y"]).values()) == ["x (1)", "x (2)", "y"]


def test_run_report_holds_no_argument_value_and_no_path(tmp_path):
    run = sise_lightning.fit(
        "evaluation.scoring_cases:MatchBit",
        config="ais-paper",
        out=tmp_path / "run",
        env_args={"api_key": SECRET, "pin": 987654321, "nested": {SECRET: [str(tmp_path)]}},
        trainer={"loggers": [{"kind": "csv", "name": SECRET, "save_dir": str(tmp_path / "logs")}]},
        **QUICK,
    )
    pages = [read_with_plots(run.path / "report.html")]
    (run.path / "measurements.json").unlink()
    pages.append(read_with_plots(sise_lightning.report(run)))
    assert "was not measured" in pages[1]
    for page in pages:
        assert "api_key" in page and not re.search(f"{SECRET}|987654321|{tmp_path.name}", page)


def test_comparison_report_holds_no_argument_value_and_no_path(tmp_path):
    failing_env = "evaluation.scoring_cases:raise_with_arguments"
    comparison = sise_lightning.compare(
        {str(tmp_path / "task"): "evaluation.scoring_cases:MatchBit", "failing": failing_env},
        {
            str(tmp_path / "a/config"): "ais-paper",
            str(tmp_path / "b/config"): {"config": "ais-paper", "env_args": {"api_key": SECRET}},
        },
        seeds=1,
        out=tmp_path / "out",
        **QUICK,
    )
    assert SECRET in comparison.missing()["reason"].iloc[1]
    page = read_with_plots(comparison.path / "report.html")
    assert all(text in page for text in ("config (2)", "cannot log in", "settings.ini", "s arguments: set 1"))
    assert not re.search(f"{SECRET}|{tmp_path.name}|a user|/scoring_cases", page)
