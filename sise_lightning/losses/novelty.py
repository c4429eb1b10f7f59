"""An exploration bonus from the density network's embedding."""

import torch
from torch import Tensor, nn

from sise_lightning.functional.precision import full_precision


class Novelty(nn.Module):
    """The posterior deviation of a linear model on the embeddings of all transitions: about 1 / √count."""

    covariance: Tensor
    whitening: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("covariance", torch.zeros(size, size))
        self.register_buffer("whitening", torch.zeros(size, size), persistent=False)

    @full_precision
    def update(self, embeddings: Tensor, weights: Tensor, sample_count: Tensor, rate: Tensor) -> None:
        """`embeddings` [n, size] are a sample of all `sample_count`, with `weights` [n] that sum to 1."""
        self.covariance.lerp_((embeddings.T * weights) @ embeddings, rate)
        identity = torch.eye(len(self.covariance), device=embeddings.device)
        # The second term exceeds the rounding error of the covariance.
        ridge = self.covariance.diagonal().sum() * (0.03 + 1e-6 * sample_count) + 1e-12
        factor = torch.linalg.cholesky_ex(self.covariance * sample_count + identity * ridge).L
        self.whitening.copy_(torch.linalg.solve_triangular(factor, identity, upper=False).T)

    @full_precision
    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.linalg.vector_norm(embeddings @ self.whitening, dim=-1).clamp(max=1)
