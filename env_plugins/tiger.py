"""The Tiger problem: listen for the tiger behind one of two doors, then open the other."""

import numpy as np

from env_plugins.arguments import check_numbers
from sise_lightning.tabular.model import FinitePOMDP


def tiger(
    accuracy: float = 0.85,
    left_probability: float = 0.5,
    listen_reward: float = -1,
    tiger_reward: float = -100,
    escape_reward: float = 10,
    discount: float = 0.95,
    step_limit: int = 20,
) -> FinitePOMDP:
    """Listening names the tiger's side with probability `accuracy`. Opening a door resamples the side."""
    check_numbers(0, 1, accuracy=accuracy, left_probability=left_probability)
    check_numbers(listen_reward=listen_reward, tiger_reward=tiger_reward, escape_reward=escape_reward)
    start = [left_probability, 1 - left_probability]
    reset, uniform = [start, start], np.full((2, 2), 0.5)
    return FinitePOMDP(
        transition=np.array([np.eye(2), reset, reset]),
        observation=np.array([[[accuracy, 1 - accuracy], [1 - accuracy, accuracy]], uniform, uniform]),
        reward=[[listen_reward] * 2, [tiger_reward, escape_reward], [escape_reward, tiger_reward]],
        start=start,
        discount=discount,
        step_limit=step_limit,
        score="return",
        state_names=["tiger-left", "tiger-right"],
        action_names=["listen", "open-left", "open-right"],
        observation_names=["hear-left", "hear-right"],
    )
