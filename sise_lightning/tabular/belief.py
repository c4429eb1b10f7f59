"""The exact belief: the distribution of the hidden state given the history."""

import numpy as np

from sise_lightning.tabular.model import FinitePOMDP


def predict_states(model: FinitePOMDP, beliefs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The distributions [B, S] of the next state, before anything is observed."""
    predicted = np.empty(beliefs.shape)
    for action in np.unique(actions):
        is_selected = actions == action
        predicted[is_selected] = beliefs[is_selected] @ model.transition[action]
    return predicted


def update_belief(
    model: FinitePOMDP,
    beliefs: np.ndarray,
    actions: np.ndarray,
    observations: np.ndarray,
    rewards: np.ndarray | None = None,
) -> np.ndarray:
    """Bayes' rule for a batch: beliefs [B, S], then actions [B] and the observations [B] that followed.

    `rewards` [B], if given, are evidence too. They are compared in float32, as simulators return them.
    An observation of probability 0 is ignored, so the result is always a distribution.
    """
    beliefs, actions = np.asarray(beliefs), np.asarray(actions)
    if rewards is None:
        predicted = predict_states(model, beliefs, actions)
    else:
        predicted = np.empty(beliefs.shape)
        # Rows with the same evidence share one matrix; a matrix per row would take B × S × S memory.
        evidence = np.c_[actions, observations, rewards]
        for key in np.unique(evidence, axis=0):
            is_member, action = (evidence == key).all(1), int(key[0])
            state, next_state = np.indices(model.transition.shape[1:], sparse=True)
            all_rewards = model.reward[action, state, next_state, int(key[1])]
            is_possible = all_rewards.astype(np.float32) == np.float32(key[2])
            predicted[is_member] = beliefs[is_member] @ (model.transition[action] * is_possible)
    joint = predicted * model.observation[actions, :, observations]
    probability = joint.sum(axis=1, keepdims=True)
    return np.divide(joint, probability, out=predicted, where=probability > 0)
