"""The leaky echo state network (SISE eq. 6), one step at a time and over whole sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Each activation, in place, with its derivative written in terms of its own output.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "tanh": (torch.tanh_, lambda out: 1 - out * out),
    "sigmoid": (torch.sigmoid_, lambda out: out * (1 - out)),
    "relu": (torch.relu_, lambda out: (out > 0).to(out.dtype)),
}


def reservoir_step(state: Tensor, drive: Tensor, leak: Tensor, recurrent: Tensor, activation: str) -> Tensor:
    """Eq. 6 for a state [B, n], where `drive` is the projected input and `recurrent` is W^x transposed."""
    return torch.lerp(state, ACTIVATIONS[activation][0](torch.addmm(drive, state, recurrent)), leak)


def reservoir_scan(
    state: Tensor, drive: Tensor, leak: Tensor, recurrent: Tensor, activation: str, keep: Tensor | None = None
) -> Tensor:
    """The states [T, B, n] that `reservoir_step` visits for `drive` [T, B, n].

    `leak` broadcasts to that shape. Before each step the state is multiplied by `keep` [T, B, 1], if given.
    """
    keep = drive.new_ones(len(drive), 1, 1) if keep is None else keep
    return _Scan.apply(state, drive, leak.expand_as(drive), recurrent, keep, activation)


class _Scan(torch.autograd.Function):
    """Four operations a step forward and three backward; all that is not recurrent is outside the loops."""

    @staticmethod
    def forward(
        ctx: Any, state: Tensor, drive: Tensor, leak: Tensor, recurrent: Tensor, keep: Tensor, activation: str
    ) -> Tensor:
        activate, ctx.compute_slope = ACTIVATIONS[activation]
        targets = drive.clone(memory_format=torch.contiguous_format)
        previous_states, states = torch.empty_like(targets), torch.empty_like(targets)
        columns = (targets, leak, keep, previous_states, states)
        for target, rate, mask, previous, out in zip(*(column.unbind() for column in columns), strict=True):
            torch.mul(state, mask, out=previous)
            state = torch.lerp(previous, activate(target.addmm_(previous, recurrent)), rate, out=out)
        ctx.save_for_backward(previous_states, targets, leak, recurrent, keep)
        return states

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None, None]:
        previous_states, targets, leak, recurrent, keep = ctx.saved_tensors
        grad = torch.cat([torch.zeros_like(targets[:1]), grad_outputs[0]])
        slope = leak * ctx.compute_slope(targets)
        grads, slopes, retention = grad.unbind(), (slope * keep).unbind(), ((1 - leak) * keep).unbind()
        transposed = recurrent.T.contiguous()
        for t in reversed(range(len(slopes))):
            grads[t].addcmul_(grads[t + 1], retention[t]).addmm_(slopes[t].mul_(grads[t + 1]), transposed)
        grad_drive = slope.mul_(grad[1:])
        grad_recurrent = previous_states.flatten(0, 1).T @ grad_drive.flatten(0, 1)
        return grad[0], grad_drive, grad[1:] * (targets - previous_states), grad_recurrent, None, None
