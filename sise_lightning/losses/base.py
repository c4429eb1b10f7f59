"""The interface of an objective, which fits a memory, and of a controller, which fits a policy."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim import Adam, Optimizer
from torchrl.objectives import LossModule

# Takes one gradient step on a loss. The trainer supplies it, with loss scaling.
StepOptimizer = Callable[[Optimizer, Tensor], None]
Metrics = dict[str, Any]  # numbers, or tensors with one element


class Progress(NamedTuple):
    """What the smooth schedules of the default learner depend on."""

    fraction: float  # of the budget
    sample_count: int
    max_episode_length: int
    has_fixed_length: bool  # whether episodes repeatedly terminate at `max_episode_length`

    @property
    def learning_rate_factor(self) -> float:
        return min(1.0, 2.5 * (1.01 - self.fraction))


class PhaseLoss(LossModule):
    """`forward` maps a batch to a TensorDict of losses, and `update` takes its gradient steps."""

    is_capturable = False  # whether `update` has fixed shapes and never synchronizes with the host

    def create_optimizers(self) -> list[Optimizer]:
        """Called once, when the parameters are on their device."""
        return []

    def set_progress(self, progress: Progress) -> None:
        """Updates scheduled values in place, so that a captured `update` sees them."""

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        """Returns the batch for the next phase, and the metrics. The base class trains nothing."""
        return batch, {}


def create_adam(parameters: Iterable[Tensor], learning_rate: float) -> Adam:
    """Its learning rate is a tensor, which `set_learning_rate` changes in place."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    rate = torch.tensor(learning_rate, device=trainable[0].device)
    return Adam(trainable, rate, betas=(0.9, 0.99), fused=True, capturable=rate.is_cuda)


def set_learning_rate(optimizer: Optimizer, learning_rate: float) -> None:
    optimizer.param_groups[0]["lr"].fill_(learning_rate)
