"""Lays out a rollout episode by episode, as the papers' losses read it."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sise_lightning.agent import AgentState


def create_episode_batch(
    rollout: TensorDictBase, previous_state: AgentState, previous_reward: Tensor
) -> TensorDict:
    """The batch that `losses.episodes.EpisodeLayout` describes.

    `previous_state` and `previous_reward` [envs, 1] are the collector's from before `rollout` [envs, time].
    """
    is_first = rollout["is_init"][..., 0].clone()
    is_first[:, 0] = True
    # A step's outcome is shifted by one row for each episode that has started so far.
    outcome_rows = torch.arange(rollout.numel(), device=is_first.device) + is_first.flatten().cumsum(0)
    first_rows = outcome_rows[is_first.flatten()] - 1

    def scatter_rows(values: Tensor) -> Tensor:
        rows = values.new_zeros(len(outcome_rows) + len(first_rows), *values.shape[2:])
        rows[outcome_rows] = values.flatten(0, 1)
        return rows

    columns = {
        "observation": scatter_rows(rollout["next", "observation"]),
        "action": scatter_rows(rollout["action"]),
        "reward": scatter_rows(rollout["next", "reward"][..., 0]),
        "terminated": scatter_rows(rollout["next", "terminated"][..., 0]),
        "is_first": scatter_rows(torch.zeros_like(is_first)),
        "source_rows": outcome_rows - 1,
    }
    columns["observation"][first_rows] = rollout["observation"][is_first]
    columns["is_first"][first_rows] = True

    is_running = previous_state.started[:, 0] > 0
    continued_rows = columns["source_rows"].view(rollout.shape)[is_running, 0]
    columns["action"][continued_rows] = previous_state.action[is_running]
    columns["reward"][continued_rows] = previous_reward[is_running, 0]
    columns["continued_rows"] = continued_rows
    columns["previous_state"] = previous_state.memory[is_running]
    columns["previous_observation"] = previous_state.observation[is_running]

    outcomes = rollout.get("draws", None)
    for key in ("observation", "reward"):
        draws = columns[key][outcome_rows, None] if outcomes is None else outcomes[key].flatten(0, 1)
        columns[f"{key}_draws"] = draws
    if (action_mask := rollout.get("action_mask", None)) is not None:
        columns["action_mask"] = action_mask.flatten(0, 1)
    return TensorDict(columns, [])
