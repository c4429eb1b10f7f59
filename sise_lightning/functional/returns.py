"""Targets for policy gradients. Only termination ends a sum; a time limit leaves the value that remains."""

from torch import Tensor


def compute_td_target(reward: Tensor, next_value: Tensor, terminated: Tensor, discount: float) -> Tensor:
    """The first two terms of SISE eq. 13, given the value of the next state."""
    return reward + discount * next_value * ~terminated


def accumulate_backward(terms: Tensor, factors: Tensor) -> Tensor:
    """G[t] = terms[t] + factors[t] G[t + 1] for `terms` and `factors` [T, ...], in log T passes."""
    terms, factors, shift = terms.clone(), factors.clone(), 1
    while shift < len(terms):
        terms[:-shift] += factors[:-shift] * terms[shift:]
        factors[:-shift] = factors[:-shift] * factors[shift:]
        shift *= 2
    return terms
