"""Settings of the hardware and of Lightning."""

from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, field_validator

from sise_lightning.config.base import Count, NonNegative, Settings
from sise_lightning.utils.errors import create_name_error

# Only these can be named, so that a config never chooses what is imported.
LOGGERS = {
    "comet": "CometLogger",
    "csv": "CSVLogger",
    "lit": "LitLogger",
    "mlflow": "MLFlowLogger",
    "tensorboard": "TensorBoardLogger",
    "wandb": "WandbLogger",
}


def _parse_logger(entry: Any) -> dict[str, Any]:
    arguments = entry if isinstance(entry, dict) else {"kind": entry}
    if "kind" not in arguments:
        raise ValueError("each logger needs a kind, as in {kind: tensorboard, name: first-try}")
    kind = str(arguments["kind"]).lower().removesuffix("logger")
    if kind not in LOGGERS:
        raise ValueError(str(create_name_error("logger", str(arguments["kind"]), LOGGERS)).removesuffix("."))
    return arguments | {"kind": kind}


class TrainerSettings(Settings):
    accelerator: Literal["cpu", "gpu"] = "cpu"
    """`gpu` is a CUDA device."""
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    """Of the feed-forward networks. Weights and recurrent states stay in float32."""
    devices: Annotated[int, Field(ge=1, le=256)] = 1
    """Processes on each machine. Each has its own environments, and its own GPU if GPUs are used."""
    num_nodes: Count = 1
    """Machines. Under torchrun, this and `devices` are taken from it."""
    checkpoint_seconds: NonNegative = 2.0
    """The least time between checkpoints; large ones are spaced further. 0 saves after every round."""
    max_steps: Count | None = None
    """Lightning's limit on `global_step`, which counts cycles: training stops there, within the budget."""
    threads: Count = 1
    """CPU threads for tensor arithmetic."""
    loggers: list[dict[str, JsonValue]] = Field(default=[])
    """Lightning loggers: each a name, such as tensorboard, or `{kind: NAME, ARGUMENT: VALUE}`."""
    curve_points: Annotated[int, Field(ge=0, le=10_000)] = 10
    """How often the deployed policy is scored during training, for the learning curve."""

    @property
    def ranks(self) -> int:
        return self.devices * self.num_nodes

    @field_validator("loggers", mode="before")
    @classmethod
    def _parse_loggers(cls, value: Any) -> list[dict[str, Any]]:
        entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return [_parse_logger(entry) for entry in entries]
