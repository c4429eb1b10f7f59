import pytest
import torch

import sise_lightning
from benchmarks.papers.__main__ import main
from benchmarks.papers.figures import EXPERIMENTS
from sise_lightning.config.loading import make_config


@pytest.fixture
def run_benchmark(tmp_path):
    page = tmp_path / "reproduction.md"
    page.write_text("".join(f"<!-- begin {name} --><!-- end {name} -->" for name in EXPERIMENTS))

    def run_command(*arguments):
        return main([*arguments, "--out", str(tmp_path), "--docs", str(tmp_path)]), page.read_text()

    return run_command


@pytest.mark.parametrize("experiment", EXPERIMENTS.values(), ids=EXPERIMENTS)
def test_settings_are_valid_and_observe_rewards_on_light_dark(experiment):
    for task, task_settings in experiment.tasks.items():
        for method in experiment.methods:
            settings = task_settings | method.settings
            config = make_config(settings.pop("config"), settings)
            assert config.observe_reward or task != "light-dark"


def test_table_summarizes_held_out_seeds(run_benchmark, tmp_path):
    arguments = ["sise", "--methods", "AIS", "--tasks", "light-dark", "--seeds", "2", "--steps"]
    status, page = run_benchmark(*arguments, "1600")
    runs = [sise_lightning.Run(path) for path in sorted(tmp_path.glob("sise/light-dark/AIS-tuned/*"))]
    assert status == 0 and [run.config.seed for run in runs] == [100, 101]
    mean_return = sum(run.summary["return"] for run in runs) / 2
    assert f"| AIS tuned | 1,600 | 2 | not run | not run | {mean_return:.1f} ± " in page
    assert (tmp_path / "images" / "papers-sise.png").is_file()
    assert run_benchmark(*arguments, "1600") == (0, page)


def test_probe_detects_collapse_without_affecting_training(run_benchmark, tmp_path):
    status, page = run_benchmark("collapse", "--methods", "unchanged", "--seeds", "1", "--steps", "4800")
    assert status == 0 and "| printed | unchanged | 4,800 | 1 | " in page
    run = sise_lightning.Run(tmp_path / "collapse/grid-4x4/unchanged-printed/seed-100")
    deviations = run.metrics["state_std"].dropna()
    assert deviations.iloc[-1] < deviations.iloc[0] / 5
    reference_run = sise_lightning.fit(config=run.config, out=tmp_path / "run", progress=False, report=False)
    torch.testing.assert_close(run.agent.state_dict(), reference_run.agent.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--methods", "AIZ"], "'AIZ'"), (["--tasks", "tigr"], "'tigr'"), (["--methods"], "no finished run")],
)
def test_invalid_arguments_are_reported(run_benchmark, capsys, arguments, message):
    assert run_benchmark("ais", *arguments)[0] == 2
    assert message in capsys.readouterr().err
