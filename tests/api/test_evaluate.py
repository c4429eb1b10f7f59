import json
from functools import partial

import pytest
from evaluation.scoring_cases import KEEP_OR_SELL, Exclusive, NamedBits

import sise_lightning
from sise_lightning import InputError, analysis, evaluate
from sise_lightning.cli import main

fit = partial(sise_lightning.fit, config="ais-paper", steps=1000, episodes=4, progress=False, report=False)


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "keep-or-sell.pomdp"
    path.write_text(KEEP_OR_SELL)
    return path


@pytest.mark.parametrize(
    ("settings", "horizon", "optimum"),
    [({}, None, 66.89), ({"step_limit": 100}, 100, 63.09), ({"discount": 1}, 100, 108.68)],
)
def test_run_keeps_its_horizon(model_file, tmp_path, settings, horizon, optimum):
    run = fit(model_file, out=tmp_path / "run", **settings)
    result = evaluate(run.path)
    assert run.config.step_limit == result["horizon"] == horizon
    assert result["optimal"] == run.summary["optimal"]
    assert result["optimal"]["lower"] == pytest.approx(optimum, abs=0.02)


def test_changed_file_is_noticed_but_changed_comments_are_not(model_file, tmp_path):
    run = fit(model_file, out=tmp_path / "run", step_limit=5)
    model_file.write_text("# A comment\n" + KEEP_OR_SELL.replace(" ", "  "))
    assert evaluate(run)["return"] == run.summary["return"]
    model_file.write_text(KEEP_OR_SELL.replace("* 50", "* 5000"))
    with pytest.raises(InputError, match="has changed since"):
        evaluate(run)
    assert "has changed since" in analysis.report(run).read_text("utf-8")
    assert evaluate(run, model_file)["optimal"]["lower"] == pytest.approx(5000)
    assert "errors" in analysis.measure(run, model_file)
    assert not (run.path / "measurements.json").exists()


def test_discount_option_completes_a_file_without_one(model_file, tmp_path, capsys):
    model_file.write_text(KEEP_OR_SELL.replace("discount: 0.99", ""))
    assert main(["solve", str(model_file)]) == 2
    assert "--discount" in capsys.readouterr().err
    assert main(["solve", str(model_file), "--discount", "0.5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lower"] == pytest.approx(50)
    result = evaluate(fit(model_file, out=tmp_path / "run", discount=0.5))
    assert (result["discount"], result["optimal"]["lower"]) == (0.5, pytest.approx(50))


def test_order_of_dict_keys_does_not_change_the_score(tmp_path):
    run = fit(NamedBits, out=tmp_path, config=None, episodes=0, control={"effort": 0.5})
    result = evaluate(run, NamedBits)
    assert result["return"] > 7
    assert evaluate(run, lambda: NamedBits(keys=("inverse", "bit"))) == result


def test_evaluate_and_report_open_no_more_than_num_envs(tmp_path):
    run = fit(Exclusive, out=tmp_path, num_envs=1, episodes=0)
    assert evaluate(run, Exclusive, episodes=30)["episodes"] == 30
    assert "What the state predicts" in analysis.report(run, env=Exclusive).read_text("utf-8")
    assert Exclusive.open_instance is None
