"""The interface that tensor tasks and foreign envs both implement."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.utils.errors import InputError

if TYPE_CHECKING:
    from sise_lightning.tabular.model import FinitePOMDP

DECLARATION_KEYS = ("discount", "step_limit", "observe_reward", "score")


@dataclass(frozen=True)
class Task:
    """The spaces of an env and what it declares about itself. `model` is for scoring, never for learning."""

    observations: ObservationCodec
    actions: ActionCodec
    discount: float | None = None
    step_limit: int | None = None
    observe_reward: bool = False
    score: Literal["return", "discounted"] = "return"
    model: FinitePOMDP | None = None
    has_action_mask: bool = False
    observation_keys: tuple[str, ...] | None = None  # those chosen from a TorchRL env
    torchrl_layout: dict[str, Any] = field(default_factory=dict)  # see `describe_torchrl_layout`

    def __post_init__(self) -> None:
        if errors := find_declaration_errors({name: getattr(self, name) for name in DECLARATION_KEYS}):
            raise InputError(" ".join(errors))


def find_declaration_errors(declared: Mapping[str, Any]) -> list[str]:
    """One sentence for each declared setting that is out of range."""
    discount, limit = declared.get("discount"), declared.get("step_limit")
    errors = []
    if discount is not None and not (isinstance(discount, Real) and 0 <= float(discount) <= 1):
        errors.append(f"discount must be a number from 0 to 1, not {discount!r}.")
    if limit is not None and not (isinstance(limit, Integral) and 1 <= int(limit) < 2**62):
        errors.append(f"step_limit must be an integer of at least 1, not {limit!r}.")
    if not isinstance(declared.get("observe_reward", False), bool):
        errors.append(f"observe_reward must be true or false, not {declared['observe_reward']!r}.")
    if declared.get("score", "return") not in ("return", "discounted"):
        errors.append(f"score must be 'return' or 'discounted', not {declared['score']!r}.")
    return errors


class Step(NamedTuple):
    """What follows an action. At the end of an episode, `observation` is that episode's last."""

    observation: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor


class Simulator(ABC):
    """Copies of one env that step together. `BatchedEnv` adds the step limit and documents the methods."""

    task: Task
    num_envs: int
    device: torch.device
    is_tensor_env = False
    supports_partial_reset = True
    action_mask: Tensor | None = None
    padding_rows: Tensor | None = None

    @abstractmethod
    def seed(self, seed: np.random.SeedSequence) -> None: ...

    @abstractmethod
    def restart(self, mask: Tensor | None) -> Tensor: ...

    @abstractmethod
    def advance(self, action: Tensor) -> Step: ...

    def snapshot(self) -> dict[str, Any] | None:
        return None

    def restore(self, snapshot: dict[str, Any]) -> None:
        raise InputError("The state of this env cannot be restored.")

    def track_history(self) -> None:
        raise InputError(
            "This env cannot be branched: repeated draws need its hidden state drawn given the history. "
            "Use a finite POMDP or a built-in task, or settings that take one draw per step."
        )

    def branch(self, action: Tensor, draws: int) -> Step:
        raise RuntimeError("Call track_history() before branch().")

    def close(self) -> None:
        return
