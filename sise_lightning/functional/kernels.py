"""SISE eq. 4 and 5 with scalar bandwidths and a choice of kernel."""

import math

import torch
from torch import Tensor

from sise_lightning.functional.density import compute_squared_distances, encode_two_hot
from sise_lightning.functional.precision import full_precision

MAX_BINS = 64
MAX_CHUNK_DRAWS = 2**14  # each takes `MAX_BINS` numbers while it is encoded
# The integral of each kernel over the line.
KERNEL_INTEGRALS = {
    "gaussian": math.sqrt(2 * math.pi),
    "smooth-l1": math.sqrt(2 * math.pi) * math.erf(math.sqrt(0.5)) + 2 * math.exp(-0.5),
}


def compute_log_kernel(squared_distance: Tensor, kernel: str) -> Tensor:
    """log K(z) up to a constant, given z². The smooth-L1 kernel is exp(-smoothL1(z))."""
    if kernel == "gaussian":
        return -0.5 * squared_distance
    return 1 - 0.5 * squared_distance.clamp(max=1) - squared_distance.clamp(min=1).sqrt()


@full_precision
def compute_log_weights(points: Tensor, queries: Tensor, bandwidth: float, kernel: str) -> Tensor:
    """log K(‖x - x_i‖ / b) [m, n] between the rows `queries` [m] of `points` [n, d] and all of them."""
    points = (points - points.detach().mean(0)) / bandwidth  # centered, against cancellation
    return compute_log_kernel(compute_squared_distances(points[queries], points), kernel)


def compute_reference_bandwidth(draws: Tensor) -> float:
    """Silverman's normal reference rule."""
    return 1.06 * float(draws.std(correction=0)) * draws.numel() ** -0.2 or 1.0


def _compute_histograms(draws: Tensor, centers: Tensor) -> Tensor:
    """Histograms [n, bins] of `draws` [n, L]."""
    if len(centers) == 1:
        return draws.new_ones(len(draws), 1)
    chunks = draws.split(max(1, MAX_CHUNK_DRAWS // draws.shape[1]))
    return torch.cat([encode_two_hot(chunk, centers).mean(1) for chunk in chunks])


@full_precision
def compute_outcome_densities(draws: Tensor, bandwidth: float | None, kernel: str) -> tuple[Tensor, Tensor]:
    """Each anchor's histogram [n, bins] of its `draws` [n, L], and its kernel density at the bins.

    Both are exact where the draws take at most `MAX_BINS` values. Otherwise the bins are evenly spaced.
    """
    centers, bandwidth = draws.unique(), bandwidth or compute_reference_bandwidth(draws)
    if len(centers) > MAX_BINS:
        centers = torch.linspace(centers[0], centers[-1], MAX_BINS, dtype=draws.dtype, device=draws.device)
        bandwidth = max(bandwidth, float(centers[1] - centers[0]) / 2)  # the bins resolve nothing finer
    histogram = _compute_histograms(draws, centers)
    kernel_matrix = compute_log_kernel(((centers[:, None] - centers) / bandwidth).square(), kernel).exp()
    return histogram, histogram @ kernel_matrix / (KERNEL_INTEGRALS[kernel] * bandwidth)
