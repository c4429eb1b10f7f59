"""Conditional kernel densities (SISE eq. 4, 5) as attention over binned outcomes, and the loss (9 to 11)."""

import torch
from torch import Tensor

from sise_lightning.functional.precision import full_precision

# Finite, so that a query with nothing else to attend to gives no NaN.
EXCLUDED = -1e9


@full_precision
def compute_squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """[m, n] for `points` [m, d] and `others` [n, d]."""
    cross = torch.addmm(others.square().sum(-1), points, others.T, alpha=-2)
    return cross.add_(points.square().sum(-1, keepdim=True)).clamp_(min=0)


def compute_cross_entropy(density: Tensor, histogram: Tensor, floor: Tensor | float) -> Tensor:
    """Eq. 9 or 10 without its constant factor: the mean of -log(density + floor) over each row's draws.

    Columns may hold several marginals side by side, whose losses add (Assumption 4).
    """
    return -(histogram * (density + floor).log()).sum(-1).mean()


@full_precision
def compute_kernel_density(keys: Tensor, outcomes: Tensor, mask: Tensor) -> Tensor:
    """Eq. 4 and 5 at each of `keys` [G, n, d]: the Gaussian-kernel average of `outcomes` [G, n, c].

    exp(-|q - k|²/2), normalized over the anchors k, is softmax(q·k - |k|²/2). `mask` [G, n, n] is added.
    """
    ones, half_norms = torch.ones_like(keys[..., :1]), 0.5 * (keys * keys).sum(-1, keepdim=True)
    logits = torch.baddbmm(mask, torch.cat([keys, ones], -1), torch.cat([keys, -half_norms], -1).mT)
    return logits.softmax(-1) @ outcomes


def encode_two_hot(values: Tensor, bins: Tensor) -> Tensor:
    """Weights [..., bins] on the two increasing `bins` around each of `values`, whose mean is that value."""
    upper = torch.bucketize(values.contiguous(), bins).clamp(1, len(bins) - 1)
    share = ((values - bins[upper - 1]) / (bins[upper] - bins[upper - 1])).clamp(0, 1)[..., None]
    weights = values.new_zeros(*values.shape, len(bins))
    return weights.scatter_(-1, upper[..., None], share).scatter_(-1, upper[..., None] - 1, 1 - share)
