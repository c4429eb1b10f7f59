"""A dialogue system that must find out, over a noisy line, whether to save or delete a message."""

import numpy as np

from env_plugins.arguments import check_numbers
from sise_lightning.tabular.model import FinitePOMDP


def voicemail(
    save_probability: float = 0.65,
    save_accuracy: float = 0.8,
    delete_accuracy: float = 0.7,
    ask_reward: float = -1,
    right_reward: float = 5,
    wrong_save_reward: float = -10,
    wrong_delete_reward: float = -20,
    discount: float = 0.95,
    step_limit: int = 300,
) -> FinitePOMDP:
    """An accuracy is the probability that asking observes that intent. Acting samples a new intent."""
    check_numbers(
        0, 1, save_probability=save_probability, save_accuracy=save_accuracy, delete_accuracy=delete_accuracy
    )
    check_numbers(ask_reward=ask_reward, right_reward=right_reward)
    check_numbers(wrong_save_reward=wrong_save_reward, wrong_delete_reward=wrong_delete_reward)
    prior = np.array([save_probability, 1 - save_probability])
    transition = np.tile(prior, (3, 2, 1))
    transition[0] = np.eye(2)
    observation = np.full((3, 2, 2), 0.5)
    observation[0] = [[save_accuracy, 1 - save_accuracy], [1 - delete_accuracy, delete_accuracy]]
    return FinitePOMDP(
        transition,
        observation,
        [[ask_reward] * 2, [right_reward, wrong_save_reward], [wrong_delete_reward, right_reward]],
        prior,
        discount,
        step_limit,
        state_names=["wants-save", "wants-delete"],
        action_names=["ask", "save", "delete"],
        observation_names=["hear-save", "hear-delete"],
    )
