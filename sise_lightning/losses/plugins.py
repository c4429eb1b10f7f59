"""Trains a user's `Objective` or `Controller` on slices from a replay buffer."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.optim import Optimizer

from sise_lightning.losses.base import (
    Metrics,
    PhaseLoss,
    Progress,
    StepOptimizer,
    create_adam,
    set_learning_rate,
)
from sise_lightning.losses.unrolling import UnrollingObjective, unroll_slices
from sise_lightning.models.memory import Memory
from sise_lightning.models.plugins import Controller, Objective, TrainablePart
from sise_lightning.models.robust_encoder import RobustEncoder
from sise_lightning.utils.errors import InputError


class _PluginLoss(PhaseLoss):
    is_capturable = False
    encoder: RobustEncoder
    memory: Memory
    part: TrainablePart
    discount: float

    def _create_transitions(self, batch: TensorDictBase) -> TensorDict:
        """The unrolled `batch` in the form that `TrainablePart.compute_losses` documents."""
        rows = {
            "state": batch["state"][..., : self.memory.size],
            "observation": batch["inputs"][..., : self.encoder.observations.size],
        }
        if (mask := batch.get("action_mask", None)) is not None:
            rows["action_mask"] = mask | ~mask.any(-1, keepdim=True)  # unwritten rows must not give NaN
        step = batch[:-1]
        terminated = step["terminated"][..., None]
        outcome = {
            "reward": step["reward"][..., None] / self.encoder.reward_scale,
            "terminated": terminated,
            "discount": self.discount * ~terminated,
        }
        columns = {
            "action": step["action"],
            "encoded_action": self.encoder.encode_action(step["action"]),
            "is_valid": step["is_valid"][..., None],
            "next": outcome | {key: value[1:] for key, value in rows.items()},
        }
        return TensorDict(columns | {key: value[:-1] for key, value in rows.items()}, step.shape)

    def _compute_mean_losses(self, transitions: TensorDict) -> dict[str, Tensor]:
        losses, is_valid = self.part.compute_losses(transitions), transitions["is_valid"][..., 0]
        if not (
            hasattr(losses, "items")
            and len(losses.keys())
            and all(getattr(loss, "shape", ())[:2] == is_valid.shape for loss in losses.values())
        ):
            raise InputError(
                f"{type(self.part).__name__}.compute_losses must return a dict of tensors "
                f"[T, B, ...] = {list(is_valid.shape)}, with a loss for each transition and no reduction."
            )
        count = is_valid.sum().clamp(min=1)
        return {name: loss[is_valid].float().sum() / count for name, loss in losses.items()}

    def _take_step(self, transitions: TensorDict, step_optimizer: StepOptimizer) -> Metrics:
        losses = self._compute_mean_losses(transitions)
        step_optimizer(self.optimizer, torch.stack(list(losses.values())).sum())
        # Reports find the losses by this suffix, which also keeps them apart from the other metrics.
        return {f"{name.removesuffix('_loss')}_loss": loss.detach() for name, loss in losses.items()}

    def _create_optimizer(self, *modules: torch.nn.Module) -> list[Optimizer]:
        parameters = list(torch.nn.ModuleList(modules).parameters())
        if not any(parameter.requires_grad for parameter in parameters):
            raise InputError(f"{type(self.part).__name__} has no parameters to train.")
        self.optimizer = create_adam(parameters, self.part.learning_rate)
        return [self.optimizer]

    def set_progress(self, progress: Progress) -> None:
        super().set_progress(progress)
        set_learning_rate(self.optimizer, self.part.learning_rate * progress.learning_rate_factor)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        transitions = self._create_transitions(unroll_slices(self.encoder, self.memory, tensordict))
        return TensorDict(self._compute_mean_losses(transitions), [])


class PluginObjectiveLoss(_PluginLoss, UnrollingObjective):
    def __init__(self, part: Objective, encoder: RobustEncoder, memory: Memory, discount: float) -> None:
        super().__init__(encoder, memory)
        self.part, self.discount = part, discount

    def create_optimizers(self) -> list[Optimizer]:
        return self._create_optimizer(self.part, self.memory)

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        self.update_statistics(batch)
        batch = unroll_slices(self.encoder, self.memory, batch)
        metrics = self._take_step(self._create_transitions(batch), step_optimizer)
        self.memory.constrain()
        return batch.detach(), metrics


class PluginControllerLoss(_PluginLoss):
    part: Controller

    def __init__(self, part: Controller, encoder: RobustEncoder, memory: Memory, discount: float) -> None:
        super().__init__()
        self.part, self.encoder, self.memory, self.discount = part, encoder, memory, discount

    def create_optimizers(self) -> list[Optimizer]:
        return self._create_optimizer(self.part)

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        with torch.no_grad():
            has_states = batch.get("inputs", None) is not None
            transitions = self._create_transitions(
                batch if has_states else unroll_slices(self.encoder, self.memory, batch)
            )
        metrics = {}
        for _ in range(self.part.steps_per_batch):
            metrics = self._take_step(transitions, step_optimizer)
        return batch, metrics
