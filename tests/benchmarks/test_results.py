import pytest

from benchmarks import rewrite_section
from benchmarks.control import running
from benchmarks.control.__main__ import main, parse_arguments, plan_jobs
from benchmarks.control.methods import LEARNERS
from benchmarks.control.problems import Problem
from benchmarks.control.records import Job
from benchmarks.control.tables import format_suite
from sise_lightning.config.loading import make_config
from sise_lightning.utils.errors import InputError

A, B = Problem("a", "", target=1), Problem("b", "", target=1)


def save_scores(output_directory, problem, method, budget, scores, steps=None, seconds=1.0, suite="targets"):
    for seed, score in enumerate(scores):
        step_count = budget if steps is None else steps[seed]
        record = {"score": score, "steps": step_count, "seconds": seconds, "import_seconds": 2.0}
        Job(suite, problem, method, budget, seed).save_record(output_directory, record)


def test_ratios_compare_the_smallest_passing_budget_with_the_median_crossing(tmp_path):
    save_scores(tmp_path, A, "default", 1000, [0, 0.9, 5])
    save_scores(tmp_path, A, "default", 2000, [0, 1, 1])
    save_scores(tmp_path, A, "default", 3000, [1, 1, 1])
    save_scores(tmp_path, B, "default", 1000, [1, 1, 1])
    save_scores(tmp_path, A, "recurrent-ppo", 90_000, [1, 1, 0], [4000, 16_000, 90_000], seconds=4.0)
    save_scores(tmp_path, B, "recurrent-ppo", 90_000, [1, 1, 1], [500, 500, 700], seconds=4.0)
    text = format_suite("targets", tmp_path)
    assert "| a, 1 | default | 3 | 1.00 (0.00 to 1.00) | 2,000 |" in text
    assert "16,000 (4,000 to over 90,000)" in text
    assert "| a | 8.00 | 4.00 | 2.00 |" in text
    assert "| b | 0.50 | 4.00 | 2.00 |" in text
    assert "| **Geometric mean of 2** | 2.00 | 4.00 | 2.00 |" in text


def test_missed_target_gives_no_mean(tmp_path):
    for problem, score in ((A, 0), (B, 1)):
        save_scores(tmp_path, problem, "default", 1000, [score])
        save_scores(tmp_path, problem, "recurrent-ppo", 9000, [1])
    assert "of 2** | a target was missed" in format_suite("targets", tmp_path)


def test_files_are_summed_up_by_the_mean_of_medians_and_the_worst_seed(tmp_path):
    save_scores(tmp_path, Problem("a", "", best=1), "default", 10, [0.2, 0.9, 1], suite="small")
    save_scores(tmp_path, Problem("b", "", best=1), "default", 10, [0.5], suite="small")
    text = format_suite("small", tmp_path)
    assert "0.90 (0.20 to 1.00), n=3" in text
    assert "| 0.700, 2 tasks |\n| **Worst seed** | 0.20 |" in text


def test_budgets_stop_at_the_target_and_resume(tmp_path, monkeypatch):
    finished_jobs = []

    def run_job(output_directory, job):
        finished_jobs.append((job.problem.name, job.budget))
        job.save_record(output_directory, {"score": job.budget / (2000 if job.problem is A else 1000)})
        return True

    monkeypatch.setattr(running, "run_job", run_job)
    jobs = [
        Job("targets", problem, "default", budget, 0) for problem in (A, B) for budget in (1000, 2000, 3000)
    ]
    for _ in range(2):
        running.Runner(tmp_path).run_until_target(jobs)
    assert finished_jobs == [("a", 1000), ("b", 1000), ("a", 2000)]


def test_only_the_marked_section_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- begin a -->\nold\n<!-- end a -->\nafter")
    rewrite_section(page, "a", r"new \1")
    with pytest.raises(InputError, match="begin b"):
        rewrite_section(page, "b", "lost")
    assert page.read_text() == "before\n<!-- begin a -->\nnew \\1\n<!-- end a -->\nafter"


@pytest.mark.parametrize("method", LEARNERS)
def test_each_variant_has_valid_settings_that_differ_from_the_default(method):
    settings = dict(LEARNERS[method])
    config = make_config(settings.pop("config", None), settings)
    assert (config.model_dump() == make_config(None, {}).model_dump()) == (method == "default")


def plan_command(command):
    pytest.importorskip("sb3_contrib")
    (jobs,) = plan_jobs(parse_arguments(command.split())).values()
    return [(job.suite, job.problem.name, job.method, job.budget, job.seed) for job in jobs]


def test_only_applicable_methods_are_planned_from_the_first_seed():
    assert plan_command(
        "practical --tasks TMaze Heating --methods stacked-sac --first-seed 100 --seeds 2"
    ) == [("practical", "Heating", "stacked-sac", 20_000, seed) for seed in (100, 101)]
    with pytest.raises(InputError, match="None of the selected methods"):
        plan_command("held-out --tasks Irrigation --methods stacked-ppo")


def test_ablation_shares_default_runs_with_the_practical_suite(tmp_path):
    assert plan_command("ablation --tasks Heating --methods default no-prior --seeds 1") == [
        ("practical", "Heating", "default", 20_000, 0),
        ("ablation", "Heating", "no-prior", 20_000, 0),
    ]
    save_scores(tmp_path, A, "default", 10, [1, 2, 3], suite="practical")
    for problem in (A, B):
        save_scores(tmp_path, problem, "no-prior", 10, [0.5], suite="ablation")
    assert format_suite("ablation", tmp_path).splitlines()[2:] == [
        "| no-prior | a | 10 | 0.50, n=1, 1.0 s | 2.00 (1.00 to 3.00), n=3, 1.0 s |",
        "| no-prior | b | 10 | 0.50, n=1, 1.0 s | not run |",
    ]


def test_docs_show_missing_cells_and_leave_out_lower_seeds(tmp_path):
    (page := tmp_path / "benchmarks.md").write_text("<!-- begin practical -->\n<!-- end practical -->")
    save_scores(tmp_path, A, "default", 10, [9, 1, 3], suite="practical")
    save_scores(tmp_path, B, "stacked-ppo", 10, [9, 4], suite="practical")
    assert main(["--tables", "--first-seed", "1", "--out", str(tmp_path), "--docs", str(tmp_path)]) == 0
    assert page.read_text().splitlines()[3:5] == [
        "| a | 10 | 2.00 (1.00 to 3.00), n=2, 1.0 s | not run |",
        "| b | 10 | not run | 4.00, n=1, 1.0 s |",
    ]
