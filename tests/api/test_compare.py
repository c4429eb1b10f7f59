import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from evaluation.scoring_cases import KEEP_OR_SELL, Interrupting
from filelock import FileLock

import sise_lightning
from sise_lightning import Comparison, InputError, compare
from sise_lightning.cli import main

QUICK = {"steps": 1000, "episodes": 20, "step_limit": 4, "progress": False}
OBSERVING_LABEL = "<i>$sees^$"
CONFIGS = {"blind": "ais-paper", OBSERVING_LABEL: {"config": "ais-paper", "observe_reward": True}}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return compare(["tiger", "light-dark"], CONFIGS, seeds=2, out=tmp_path_factory.mktemp("c"), **QUICK)


@pytest.fixture
def comparison_copy(comparison, tmp_path):
    return shutil.copytree(comparison.path, tmp_path / "copy")


def test_compared_run_equals_fit_without_report(comparison, tmp_path):
    single_run = sise_lightning.fit("tiger", config="ais-paper", seed=1, out=tmp_path, report=False, **QUICK)
    compared_run = comparison.runs["tiger", "blind", 1]
    assert (
        compared_run.config == single_run.config
        and compared_run.summary["return"] == single_run.summary["return"]
    )
    assert list(comparison.path.rglob("*.html")) == [comparison.path / "report.html"]


def test_tables_summarize_the_runs(comparison):
    first, second = (comparison.runs["light-dark", "blind", seed].summary["return"] for seed in (0, 1))
    row = comparison.summary().set_index(["env", "config"]).loc["light-dark", "blind"]
    assert (row["runs"], row["iqm_low"], row["iqm_high"]) == (2, min(first, second), max(first, second))
    assert row["deviation"] == pytest.approx(abs(first - second) / 2**0.5)
    curve = comparison.curves("mean").query("env == 'light-dark' and config == 'blind'")
    assert curve["centre"].iloc[-1] == pytest.approx((first + second) / 2)
    overall = comparison.overall()
    assert overall["runs"].tolist() == [4, 4] and overall["iqm"].between(0, 1).all()


def test_different_observe_reward_is_reported(comparison):
    assert comparison.summary()["sees_rewards"].tolist() == [False, True] * 2
    assert comparison.overall()["tasks_seeing_rewards"].tolist() == [0, 2]
    [caution] = comparison.cautions()
    assert (
        caution.startswith("On tiger, light-dark")
        and f"False for blind; True for {OBSERVING_LABEL}" in caution
    )
    page = (comparison.path / "report.html").read_text("utf-8")
    assert "reads rewards" in page and "&lt;i&gt;$sees^$" in page and OBSERVING_LABEL not in page


def test_second_call_trains_only_what_is_missing(comparison, comparison_copy):
    finished_directory, unfinished_directory = (
        comparison_copy / f"tiger/blind/seed-{seed}" for seed in (0, 1)
    )
    modification_time = (finished_directory / "agent.pt").stat().st_mtime_ns
    manifest = json.loads((unfinished_directory / "run.json").read_text())
    (unfinished_directory / "run.json").write_text(json.dumps(manifest | {"summary": {}}))
    assert Comparison(comparison_copy).missing().values.tolist() == [["tiger", "blind", 1, "Not finished."]]
    resumed = compare("tiger", {"blind": "ais-paper"}, seeds=3, out=comparison_copy, **QUICK)
    assert (finished_directory / "agent.pt").stat().st_mtime_ns == modification_time
    assert len(resumed.runs) == 9 and resumed.missing().empty
    assert resumed.scores()["score"][:2].tolist() == comparison.scores()["score"][:2].tolist()


def test_changed_settings_and_concurrent_writers_are_refused(comparison_copy):
    plan = (comparison_copy / "comparison.json").read_bytes()
    with pytest.raises(InputError, match="another value of steps"):
        compare("tiger", CONFIGS, out=comparison_copy, **QUICK | {"steps": 2000})
    with FileLock(comparison_copy / ".lock"), pytest.raises(InputError, match="Another process"):
        compare("tiger", CONFIGS, out=comparison_copy, **QUICK)
    with pytest.raises(InputError, match="empty"):
        compare("tiger", CONFIGS, out=comparison_copy / "tiger", **QUICK)
    assert (comparison_copy / "comparison.json").read_bytes() == plan


def test_failed_run_is_isolated_and_retried(tmp_path, capsys):
    file = tmp_path / "coin.pomdp"
    file.write_text("discount: 0.5\nvalues: reward\nstates: 1\nactions: 1\nobservations: 1\nT: 0 nonsense\n")
    arguments = ["compare", "--envs", str(file), "light-dark", "--configs", "ais-paper", "--seeds", "1"]
    arguments += ["--steps", "1000", "--episodes", "2", "--out", str(tmp_path / "out")]
    assert main([*arguments, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert [row["env"] for row in result["summary"]] == ["light-dark"]
    assert [(row["env"], "line 6" in row["reason"]) for row in result["missing"]] == [("coin", True)]
    file.write_text(file.read_text().replace("nonsense", "identity\nO: 0 uniform\nR: * : * : * : * 1"))
    assert main(arguments) == 0
    assert "coin" in capsys.readouterr().out and not list(tmp_path.rglob("*.error"))


def test_interrupted_runs_are_resumed_or_excluded_and_never_deleted(tmp_path, monkeypatch):
    def run_comparison():
        return compare({"task": env}, "ais-paper", seeds=2, out=tmp_path, **QUICK)

    def read_files(directory):
        return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}

    env = "evaluation.scoring_cases:Interrupting"
    first, second = (tmp_path / f"task/ais-paper/seed-{seed}" for seed in (0, 1))
    monkeypatch.setattr(Interrupting, "remaining_steps", 700)
    with pytest.raises(KeyboardInterrupt):
        run_comparison()
    (first / "notes.txt").write_text("the user's file")
    assert len(run_comparison().runs) == 2 and (first / "notes.txt").exists()

    Interrupting.remaining_steps = 700
    with pytest.raises(KeyboardInterrupt):
        sise_lightning.fit(env, out=second, resume=True, steps=3000, progress=False)
    files = read_files(second)
    assert run_comparison().missing()["seed"].tolist() == [1] and read_files(second) == files

    sise_lightning.fit(env, out=second, resume=True, progress=False, report=False)
    comparison = run_comparison()
    assert comparison.summary()["runs"].tolist() == [1]
    assert "steps is 3000, but the comparison planned 1000" in comparison.missing()["reason"][0]


def test_runs_of_an_edited_file_are_never_pooled(tmp_path):
    path, out = tmp_path / "task.pomdp", tmp_path / "out"
    path.write_text(KEEP_OR_SELL)
    compare(path, "ais-paper", seeds=1, out=out, **QUICK)
    path.write_text(KEEP_OR_SELL + "# A comment\n")
    assert len(compare(path, "ais-paper", seeds=2, out=out, **QUICK).runs) == 2

    path.write_text(KEEP_OR_SELL.replace("* 50", "* 5000"))
    plan = (out / "comparison.json").read_bytes()
    for config in ("ais-paper", "rpg"):
        with pytest.raises(InputError, match="has changed since"):
            compare(path, config, seeds=3, out=out, **QUICK)
    assert (out / "comparison.json").read_bytes() == plan

    directory = out / "task/ais-paper/seed-1"
    shutil.rmtree(directory)
    run = sise_lightning.fit(path, config="ais-paper", seed=1, out=directory, report=False, **QUICK)
    assert "another version of the problem" in Comparison(out).missing()["reason"][0]
    run.update_manifest(fingerprint=None)  # as in formats 1 and 2
    assert "optimum differs" in Comparison(out).missing()["reason"][0]


def test_env_args_keep_their_types_in_the_plan(tmp_path):
    settings = QUICK | {"env_args": {"table": {1: (2, float("inf"))}}, "seeds": 1, "out": tmp_path}
    for _ in range(2):
        comparison = compare({"task": "evaluation.scoring_cases:MatchBit"}, "ais-paper", **settings)
    assert comparison.runs["task", "ais-paper", 0].config.env_args == settings["env_args"]
    json.loads((tmp_path / "comparison.json").read_text(), parse_constant=pytest.fail)


def test_labels_and_symlinks_cannot_escape_the_directory(tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    (out / "task/default").mkdir(parents=True)
    outside.mkdir()
    (outside / "file").write_text("private text")
    (out / "task/default/seed-0.error").symlink_to(outside / "file")
    (out / "tiger").symlink_to(outside)
    labels = ["task", "../outside", str(outside), ".."]
    entries = [{"env": label, "config": "default", "seeds": 1, "settings": {}} for label in labels]
    (out / "comparison.json").write_text(json.dumps({"format": 1, "entries": entries}))
    assert all(path.resolve().is_relative_to(out) for *_, path in Comparison(out).list_planned_runs())
    assert "private text" not in sise_lightning.report(out).read_text("utf-8")
    with pytest.raises(InputError, match="symbolic link"):
        compare("tiger", seeds=1, out=out, **QUICK)
    assert [path.name for path in outside.iterdir()] == ["file"]


@pytest.mark.parametrize(
    "changes", [{"seeds": float("inf")}, {"seeds": 10**9}, {"env": None}, {"settings": "["}, {"settings": 1}]
)
def test_damaged_plan_is_refused(tmp_path, changes):
    entry = {"env": "tiger", "config": "default", "seeds": 1, "settings": {}} | changes
    (tmp_path / "comparison.json").write_text(json.dumps({"format": 2, "entries": [entry]}))
    with pytest.raises(InputError, match="Cannot read"):
        Comparison(tmp_path)


CALLING_SCRIPT = """
import os, sys, gymnasium, sise_lightning

class Constant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, 1.0, False, False, {}

def crash():
    os._exit(1)

gymnasium.register("Constant-v0", Constant, max_episode_steps=4)
envs = {"registered": "gym:Constant-v0", "attribute": "__main__:Constant", "crash": "__main__:crash"}
settings = {"steps": 1000, "episodes": 2, "step_limit": 4}
sise_lightning.compare(envs, "ais-paper", seeds=1, jobs=2, out=sys.argv[1], **settings)
"""


def test_workers_inherit_script_envs_and_crashes_are_isolated(tmp_path):
    subprocess.run([sys.executable, "-c", CALLING_SCRIPT, str(tmp_path)], check=True, timeout=600)
    comparison = Comparison(tmp_path)
    assert comparison.scores()[["env", "score"]].values.tolist() == [["registered", 4], ["attribute", 4]]
    assert "died" in comparison.missing()["reason"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--envs tiger tigr", "Closest match: 'tiger'"),
        ("--envs gone.pomdp", "gone.pomdp"),
        ("--configs default memoryles", "Closest match: 'memoryless'"),
        ("--stpes 2000", "Closest match: 'steps'"),
        ("--seed 3", "--seeds"),
        ("--seeds 0", "seeds must be"),
        ("--jobs 0", "jobs must be"),
        ("--episodes 0", "cannot be 0"),
        ("--backend rey", "Closest match: 'ray'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, tmp_path, capsys):
    assert main(["compare", *arguments.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


ON_RAY = """
import sys, ray
from sise_lightning.cli import main

# Even with the dashboard and usage statistics off, this server would look for a cloud's metadata service.
assert ray._private.node.Node.start_api_server
ray._private.node.Node.start_api_server = lambda *_, **__: None
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80_000_000)
try:
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    sys.exit(main() or "sise_lightning.api.fit" in sys.modules)  # the workers train, not this process
finally:
    ray.shutdown()
"""


def test_local_ray_cluster_gives_the_same_runs(comparison, tmp_path):
    pytest.importorskip("ray", reason="install the extra [ray]")
    arguments = "compare --backend ray --jobs 2 --seeds 1 --configs ais-paper"
    arguments += " --steps 1000 --episodes 20 --step_limit 4"
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    loopback["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # under `uv run`, Ray would install the project again
    command = [sys.executable, "-c", ON_RAY, *arguments.split(), "--out", str(tmp_path)]
    subprocess.run(command, env=os.environ | loopback, check=True, timeout=300)
    on_ray, local = Comparison(tmp_path).runs["tiger", "ais-paper", 0], comparison.runs["tiger", "blind", 0]
    assert Path(on_ray, "agent.pt").read_bytes() == Path(local, "agent.pt").read_bytes()
