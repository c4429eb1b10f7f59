import torch
from model_helpers import create_rollout

from sise_lightning.training.episode_log import EpisodeLog


def add_steps(log, step_counts, rewards, terminated, is_valid=None, is_exploring=True):
    rollout = create_rollout([step_counts], [rewards], is_valid and [is_valid], [terminated])
    rollout["next", "truncated"] = torch.zeros_like(rollout["is_valid"])
    log.add_rollout(rollout, is_exploring)


def test_returns_span_rollouts_and_omit_restarts_padding_and_validation():
    log = EpisodeLog(1)
    add_steps(log, [0, 1], [1, 2], [0, 0])
    assert log.finish_round() == {"episodes": 0} and log.get_latest_return() == 3
    add_steps(log, [2, 0, 0, 0, 1], [4, 0, 100, 8, 16], [1, 1, 0, 0, 1], is_valid=[1, 0, 1, 1, 1])
    add_steps(log, [0], [1000], [1], is_exploring=False)
    assert log.finish_round() == {"episodes": 3, "train_return": (7 + 24) / 2}
