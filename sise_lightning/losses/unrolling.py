"""Runs a memory over a batch of slices."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch.nn.functional import pad

from sise_lightning.functional.precision import full_precision
from sise_lightning.losses.base import Metrics, PhaseLoss, Progress, StepOptimizer
from sise_lightning.models.memory import Memory
from sise_lightning.models.robust_encoder import RobustEncoder

STATISTICS_SAMPLE_SIZE = 64


class UnrollingObjective(PhaseLoss):
    """Keeps the normalizers current and computes the memory's states. By itself it fits nothing."""

    is_capturable = True
    update_count: torch.Tensor
    statistics_rate: torch.Tensor

    def __init__(self, encoder: RobustEncoder, memory: Memory) -> None:
        super().__init__()
        self.encoder, self.memory = encoder, memory
        self.register_buffer("update_count", torch.zeros(()))
        self.register_buffer("statistics_rate", torch.tensor(0.03), persistent=False)

    def set_progress(self, progress: Progress) -> None:
        self.statistics_rate.fill_(0.03 * progress.learning_rate_factor**2)

    @torch.no_grad()
    @full_precision
    def update_statistics(self, slices: TensorDictBase) -> None:
        rate = torch.maximum(self.update_count.add_(1).reciprocal(), self.statistics_rate)
        is_valid = slices["is_valid"][:-1].flatten().float()
        weights = is_valid / is_valid.sum().clamp(min=1)
        self.encoder.update_reward_statistics(slices["reward"][:-1].flatten(), weights, rate)
        if self.encoder.changes:
            rows = (torch.rand_like(is_valid) * is_valid).topk(STATISTICS_SAMPLE_SIZE, sorted=False).indices
            observations = slices["observation"].flatten(0, 1)
            self.encoder.update_observation_statistics(
                observations[rows], observations[rows + slices.shape[1]], rate
            )

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        self.update_statistics(batch)
        with torch.no_grad():
            return unroll_slices(self.encoder, self.memory, batch), {}


@full_precision
def unroll_slices(encoder: RobustEncoder, memory: Memory, slices: TensorDictBase) -> TensorDict:
    """`slices` [T + 2, B] without their first row, which only gives the others their history.

    In the result, "inputs" are the memory's inputs and "state" its current states.
    """
    rows = dict(slices.items())
    result = {key: value[1:] for key, value in rows.items()}
    is_init = result["step_count"][..., None] == 0
    previous = (rows["observation"][:-1], rows["action"][:-1], rows["reward"][:-1, :, None])
    result["inputs"] = encoder.forward(result["observation"], *previous, (~is_init).float())
    first_state = pad(rows["state"][0], (0, memory.state_size - memory.recurrent_size))
    result["state"] = memory.unroll(first_state, result["inputs"], is_init)
    return TensorDict(result, is_init.shape[:2])
