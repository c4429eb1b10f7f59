import pytest
from envs.toy_envs import open_env
from run_helpers import Bandit
from training.helpers import fit

from sise_lightning.config.loading import make_config
from sise_lightning.config.sizing import get_default_num_envs
from sise_lightning.tabular.generate import random_pomdp
from sise_lightning.training.defaults import resolve_config, resolve_num_envs


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [("tiger", {}, None), ("tiger", {"discount": 0.9}, 0.9), ("tiger", {"control.discount": 0.5}, 0.5)],
)
def test_critic_discount_is_set_only_if_given(env, settings, expected):
    task = open_env(env).task
    config = resolve_config(make_config(None, settings), task)
    assert config.control.discount == expected
    assert resolve_config(config, task).model_dump() == config.model_dump()


def test_critic_takes_the_discount_of_a_discounted_score():
    task = open_env(random_pomdp(0)).task
    assert task.score == "discounted"
    assert resolve_config(make_config(None, {}), task).control.discount == task.discount


@pytest.mark.parametrize(("env", "episode_length"), [("tiger", 20), (Bandit, None)])
def test_only_tensor_envs_are_counted_by_their_episode_length(env, episode_length, tmp_path):
    run = fit(tmp_path, env, None, steps=20_000, trainer={"max_steps": 1})
    assert run.config.num_envs == get_default_num_envs(20_000, episode_length)


def test_each_worker_has_an_env():
    assert resolve_num_envs(make_config(None, {"workers": 6})) == 6
