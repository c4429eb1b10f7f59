"""One gradient step, for any precision."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from sise_lightning.functional.precision import full_precision

# Each overflow skips a step, and some methods take only a few hundred, so the scale starts low.
INITIAL_LOSS_SCALE = 2.0**8

type ReduceGradients = Callable[[Sequence[Tensor]], None]


class OptimizerStepper:
    """With `scaled_device_type`, losses are scaled for float16: each optimizer's by its own factor.

    `reduce_gradients` changes the gradients in place before each step, as ranks that average them need.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        scaled_device_type: str | None = None,
        reduce_gradients: ReduceGradients | None = None,
    ) -> None:
        self.optimizers, self.reduce_gradients = list(optimizers), reduce_gradients
        self.scalers = {}
        if scaled_device_type:
            self.scalers = {each: GradScaler(scaled_device_type, INITIAL_LOSS_SCALE) for each in optimizers}

    @full_precision
    def __call__(self, optimizer: Optimizer, loss: Tensor) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for parameter in parameters:
            parameter.grad = None
        scaler = self.scalers.get(optimizer)
        (loss if scaler is None else scaler.scale(loss)).backward(inputs=parameters)
        if self.reduce_gradients:  # before the test for overflow, so that all ranks skip the same steps
            self.reduce_gradients([parameter.grad for parameter in parameters if parameter.grad is not None])
        if scaler is None:
            optimizer.step()
        else:
            scaler.step(optimizer)
            scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scalers": [scaler.state_dict() for scaler in self.scalers.values()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer, optimizer_state in zip(self.optimizers, state["optimizers"], strict=True):
            # The hyperparameters stay, as they depend on the device and the losses set the learning rates.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state["state"]})
        # A run may continue in another precision.
        for scaler, scaler_state in zip(self.scalers.values(), state["scalers"], strict=False):
            scaler.load_state_dict(scaler_state)
