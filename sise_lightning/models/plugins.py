"""The base classes of users' objectives and controllers, and the checked construction of users' parts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sise_lightning.config.plugins import PluginSettings
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.memory import Memory
from sise_lightning.models.policy import Policy
from sise_lightning.models.robust_encoder import RobustEncoder
from sise_lightning.utils.errors import InputError, wrap_user_errors
from sise_lightning.utils.plugins import check_argument_names

if TYPE_CHECKING:
    from tensordict import TensorDictBase

PROBE_BATCH_SIZE = 3


class TrainablePart(nn.Module):
    learning_rate = 3e-3  # of Adam; it decays at the end of the budget

    def compute_losses(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Named losses [T, B, ...] of each transition in `batch`, which holds B slices of T steps.

        | Key | Content |
        | --- | --- |
        | state, (next, state) | Information states. Only an objective's have gradients |
        | observation, (next, observation) | Normalized, with discrete parts one-hot |
        | action, encoded_action | Rows of `ActionCodec`, and the same with one-hot choices |
        | action_mask, (next, action_mask) | The legal options, if the env has masks |
        | (next, reward) | Divided by the rewards' standard deviation |
        | (next, terminated), (next, discount) | The discount is 0 after a termination |
        | is_valid | False between episodes. Losses there are ignored |
        """
        raise NotImplementedError


class Objective(TrainablePart):
    """Fits the memory. A subclass takes `state_size`, `observation_size`, `action_size` and its settings.

    `action_size` is the width of "encoded_action". The attribute `learning_rate` sets Adam's rate.
    """


class Controller(TrainablePart):
    """A policy with its losses. A subclass takes `state_size`, an `ActionCodec` and its settings.

    The attributes `learning_rate` and `steps_per_batch` set Adam's rate and the number of gradient steps.
    """

    steps_per_batch = 4  # gradient steps

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The deployed actions [n, components] for `states` [n, size], among the legal options."""
        raise NotImplementedError

    def sample(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The actions taken in training. The trainer replaces some of them by random ones."""
        return self.forward(states, action_mask)


class PluginPolicy(Policy):
    """A `Controller` with the interface that exploration needs."""

    def __init__(self, controller: Controller, encoder: RobustEncoder) -> None:
        super().__init__()
        self.controller, self.encoder = controller, encoder
        self.choice_count = len(encoder.actions.choices)

    def _to_action_rows(self, action: Tensor) -> Tensor:
        choices, values = action[:, : self.choice_count], action[:, self.choice_count :]
        return torch.cat([choices, values.clamp(-1, 1)], -1).to(self.encoder.actions.dtype)

    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self._to_action_rows(self.controller(states, action_mask))

    def sample(self, states: Tensor, action_mask: Tensor | None, temperature: Tensor) -> Tensor:
        return self._to_action_rows(self.controller.sample(states, action_mask))


def create_part(section: str, settings: PluginSettings, base_class: type[nn.Module], *sizes: Any) -> Any:
    """An instance of the class that `settings` name, constructed from `sizes` and the settings' arguments."""
    part_class = settings.load_class(section)
    name = getattr(part_class, "__name__", section)
    if isinstance(part_class, type) and not issubclass(part_class, base_class):
        raise InputError(f"The {section} {name} must be a subclass of {base_class.__name__}.")
    check_argument_names(part_class, settings.arguments, name)
    with wrap_user_errors(f"Creating the {section} {name} failed"):
        part = part_class(*sizes, **settings.arguments)
    if not isinstance(part, base_class):
        raise InputError(f"The {section} {name} must return a {base_class.__name__}, not {part!r:.200}.")
    return part


@contextmanager
def _probe_part(part: nn.Module) -> Iterator[None]:
    """For a trial call, which changes no running statistics and no module's mode."""
    modes = {module: module.training for module in part.modules()}
    part.eval()
    with torch.no_grad(), wrap_user_errors(f"{type(part).__name__} failed on a trial batch"):
        yield
    for module, is_training in modes.items():
        module.training = is_training


def _check_width(part: nn.Module, output: Any, width: int | None = None) -> int:
    """The width of the trial `output`, which must be a matrix."""
    shape = list(output.shape) if isinstance(output, Tensor) else []
    if len(shape) != 2 or shape != [PROBE_BATCH_SIZE, width or shape[1]]:
        raise InputError(
            f"{type(part).__name__}.forward must return a tensor [batch, {width or 'features'}]. "
            f"For a batch of {PROBE_BATCH_SIZE}, it returned {shape or type(output).__name__}."
        )
    return shape[1]


def create_plugin_encoder(settings: PluginSettings, observations: ObservationCodec) -> tuple[nn.Module, int]:
    """The module, and the number of its features."""
    encoder = create_part("encoder", settings, nn.Module, observations)
    with _probe_part(encoder):
        return encoder, _check_width(encoder, encoder(torch.zeros(PROBE_BATCH_SIZE, observations.size)))


def create_plugin_memory(settings: PluginSettings, input_size: int) -> Memory:
    memory = create_part("memory", settings, Memory, input_size)
    if not isinstance(getattr(memory, "size", None), int) or not 0 < memory.size <= memory.state_size:
        raise InputError(f"{type(memory).__name__} must set `size` to an integer from 1 to its `state_size`.")
    with _probe_part(memory):
        state = memory.initial_state(PROBE_BATCH_SIZE, torch.device("cpu"))
        _check_width(memory, memory(state, torch.zeros(PROBE_BATCH_SIZE, input_size)), memory.state_size)
    return memory


def create_plugin_policy(settings: PluginSettings, encoder: RobustEncoder, state_size: int) -> PluginPolicy:
    actions: ActionCodec = encoder.actions
    controller = create_part("control", settings, Controller, state_size, actions)
    with _probe_part(controller):
        _check_width(
            controller, controller(torch.zeros(PROBE_BATCH_SIZE, state_size), None), actions.components
        )
    return PluginPolicy(controller, encoder)
