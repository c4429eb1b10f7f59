"""Settings of the default method."""

from typing import Annotated, Literal

from pydantic import Field

from sise_lightning.config.base import Count, Fraction, NonNegative, Positive, Settings
from sise_lightning.config.constants import CONSTANTS


class ReservoirSettings(Settings):
    kind: Literal["reservoir"] = "reservoir"
    units: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Recurrent units. Default: 32, and more for wide inputs and large budgets."""
    delays: Annotated[int, Field(ge=0, le=256)] | None = None
    """Earlier inputs in the state. Default: up to 4, fewer for wide inputs."""
    traces: Annotated[int, Field(ge=0)] = CONSTANTS.traces
    """Units, at most half of all, that start as slow traces of one observation column each."""


class NoMemorySettings(Settings):
    """The information state is the current observation."""

    kind: Literal["none"] = "none"


class KernelDensitySettings(Settings):
    kind: Literal["kernel-density"] = "kernel-density"
    fit_memory: bool = True
    """False fits only the density, on the memory as it was initialized."""
    rank: Count = CONSTANTS.key_size
    """Dimensions of the kernel's keys."""
    learning_rate: Positive = CONSTANTS.fitting_learning_rate
    """Adam's learning rate."""
    prior: NonNegative = 1.0
    """Scales the penalties on the weights, which fade as the data grows."""
    kernel_weight: NonNegative = 1.0
    """Weight of the kernel density's loss."""
    readout_weight: NonNegative = 1.0
    """Weight of the parametric prediction of the same outcomes, which is also the model."""


class NoObjectiveSettings(Settings):
    """No objective fits the memory."""

    kind: Literal["none"] = "none"


class ActorCriticSettings(Settings):
    kind: Literal["actor-critic"] = "actor-critic"
    hidden: Annotated[int, Field(ge=1, le=2048)] | None = None
    """Width of the actor's and the critic's two layers. Default: from 64, by the spaces and the budget."""
    learning_rate: Positive = CONSTANTS.control_learning_rate
    """Adam's learning rate."""
    effort: Positive = 1.0
    """Scales the number of cycles."""
    use_model: bool = True
    """Also learn from transitions that the fitted density generates."""
    optimism: NonNegative = 1.0
    """Scales the exploration bonus."""
    trace: Fraction = CONSTANTS.trace_decay
    """λ of the returns."""
    action_gap: Annotated[float, Field(ge=0, lt=1)] = CONSTANTS.action_gap
    """The share of an action's advantage that is added to its target."""
    discount: Fraction | None = None
    """The critic's discount. Default: the task's if that is scored or given; else it follows the data."""


class InterleavedSettings(Settings):
    kind: Literal["interleaved"] = "interleaved"
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = CONSTANTS.validation_share
    """The most of the budget that validation episodes take. With 0, the last agent is saved."""
