"""Small encoders and hand-made rollouts for the tests of models, losses and data."""

from types import SimpleNamespace

import torch
from gymnasium.spaces import Box, Discrete
from tensordict import TensorDict

from sise_lightning.data.replay_buffer import ReplayBuffer
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.robust_encoder import RobustEncoder


def create_encoder(observation_space=None, action_space=None, observe_reward=False):
    observations = ObservationCodec(observation_space or Box(-1e9, 1e9, (1,)))
    actions = ActionCodec(Discrete(2) if action_space is None else action_space)
    return RobustEncoder(observations, actions, observe_reward)


def create_buffer(num_envs, max_steps, recurrent_size=1, has_action_mask=False):
    encoder = create_encoder()
    task = SimpleNamespace(
        observations=encoder.observations, actions=encoder.actions, has_action_mask=has_action_mask
    )
    return ReplayBuffer(task, recurrent_size, num_envs, max_steps)


def create_rollout(step_counts, rewards=None, is_valid=None, terminated=None):
    """A collector's rollout for `step_counts` [envs, time].

    The observations of env e at time t are 10,000 e + t + 1 before the step and 0.5 more after it. The
    default reward is minus the former.
    """
    step_count = torch.as_tensor(step_counts)[..., None]
    env_count, length, _ = step_count.shape
    observation = (10_000.0 * torch.arange(env_count)[:, None] + torch.arange(length) + 1)[..., None]

    def create_column(values, default):
        return default if values is None else torch.as_tensor(values, dtype=default.dtype)[..., None]

    columns = {
        "observation": observation,
        "step_count": step_count,
        "is_valid": create_column(is_valid, step_count >= 0),
        "state": 2 * observation,
        "action": step_count % 2,
        "next": {
            "observation": observation + 0.5,
            "reward": create_column(rewards, -observation),
            "terminated": create_column(terminated, step_count < 0),
        },
    }
    return TensorDict(columns, [env_count, length])
