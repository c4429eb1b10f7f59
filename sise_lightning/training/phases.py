"""The two phases of SISE as LightningModules. Each trains alone under a `Trainer`, or in `SISEModule`."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from tensordict import TensorDictBase
from torch.optim import Optimizer

from sise_lightning.losses.base import Metrics, PhaseLoss
from sise_lightning.training.data_module import ReplayDataModule
from sise_lightning.training.optimization import OptimizerStepper, ReduceGradients


def advance_global_step(trainer: Trainer, count: int = 1) -> None:
    """`global_step` counts calls of `training_step`, however many optimizer steps each takes."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_by(count)


class PhaseModule(LightningModule):
    def __init__(self, loss: PhaseLoss, reduce_gradients: ReduceGradients | None = None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.loss, self.reduce_gradients = loss, reduce_gradients
        self.metrics: Metrics = {}

    def configure_optimizers(self) -> list[Optimizer]:
        optimizers = self.loss.create_optimizers()
        is_float16 = self._trainer is not None and self.trainer.precision == "16-mixed"
        scaled_device_type = self.device.type if is_float16 else None
        self.step_optimizer = OptimizerStepper(optimizers, scaled_device_type, self.reduce_gradients)
        return optimizers

    def training_step(self, batch: TensorDictBase, *_: Any) -> dict[str, Any]:
        """Returns the losses, and under "batch" what the next phase needs."""
        is_root_module = self._trainer is not None and self.trainer.lightning_module is self
        data = getattr(self.trainer, "datamodule", None) if is_root_module else None
        if isinstance(data, ReplayDataModule):
            self.loss.set_progress(data.get_progress())
        batch, self.metrics = self.loss.update(batch, self.step_optimizer)
        if isinstance(data, ReplayDataModule):
            data.store_states(batch)
        if is_root_module:
            advance_global_step(self.trainer)
            self.log_dict(self.metrics, batch_size=1)
        return self.metrics | {"batch": batch}


class FittingModule(PhaseModule):
    """Algorithm 1: fits the memory with an objective, such as `KernelDensityLoss`."""


class ActorCriticModule(PhaseModule):
    """Algorithm 2: improves the policy on detached states, with a loss such as `ActorCriticLoss`."""
