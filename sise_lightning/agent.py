"""An encoder, a memory and a policy, as a user deploys them. Needs neither Lightning nor an environment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sise_lightning.functional.precision import full_precision
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.memory import Memory
from sise_lightning.models.policy import CLOCK_PERIOD, Policy
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.isolation import use_default_dtype

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torchrl.envs import EnvBase


class AgentState(NamedTuple):
    """All that an agent carries from one step to the next, a row for each episode."""

    memory: Tensor  # [B, state size]
    observation: Tensor  # [B, size], the last one
    action: Tensor  # [B, components], the last one
    started: Tensor  # [B, 1], 0 before the first observation; then counts from 1 to CLOCK_PERIOD repeatedly


class Agent(nn.Module):
    """An encoder, a memory and a policy. With `has_action_mask`, it needs an action mask at every step."""

    def __init__(
        self, encoder: Encoder, memory: Memory, policy: Policy, has_action_mask: bool = False
    ) -> None:
        super().__init__()
        self.encoder, self.memory, self.policy = encoder, memory, policy
        self.observations, self.actions = encoder.observations, encoder.actions
        self.observation_space, self.action_space = self.observations.space, self.actions.space
        self.observe_reward, self.has_action_mask = encoder.observe_reward, has_action_mask
        self.torchrl_layout: dict[str, Any] = {}  # of the env that it was trained on

    @use_default_dtype(torch.float32)
    def initial_state(self, batch: int = 1) -> AgentState:
        """The state before the first observation of `batch` episodes."""
        device = self.encoder.centre.device
        return AgentState(
            self.memory.initial_state(batch, device),
            torch.zeros(batch, self.observations.size, dtype=self.observations.dtype, device=device),
            torch.zeros(batch, self.actions.components, dtype=self.actions.dtype, device=device),
            torch.zeros(batch, 1, device=device),
        )

    def restart(self, state: AgentState, mask: Any) -> AgentState:
        """`state` with the rows where `mask` is true set back to the initial state."""
        rows = torch.as_tensor(mask, dtype=torch.bool, device=state.memory.device)[:, None]
        initial_state = self.initial_state(len(rows))
        return AgentState(
            *(torch.where(rows, new, old) for new, old in zip(initial_state, state, strict=True))
        )

    def information_state(self, state: AgentState) -> Tensor:
        """The policy's input after the latest observation, [B, size]."""
        return state.memory[:, : self.memory.size]

    @full_precision
    def update_memory(self, state: AgentState, observation: Tensor, reward: Tensor) -> Tensor:
        """The memory's state after an encoded `observation` [B, size] and its `reward` [B, 1]."""
        started = state.started.clamp(max=1)
        inputs = self.encoder.forward(observation, state.observation, state.action, reward, started)
        return self.memory.forward(state.memory, inputs)

    def forward(
        self, state: AgentState, observation: Tensor, reward: Tensor, action_mask: Tensor | None = None
    ) -> AgentState:
        """One step on tensors. The new state's `action` is the one to take."""
        memory = self.update_memory(state, observation, reward)
        clock = torch.remainder(state.started, CLOCK_PERIOD)
        action = self.policy.deploy(memory[:, : self.memory.size], clock, action_mask)
        return AgentState(memory, observation, action, clock + 1)

    def act(
        self, observation: Any, state: AgentState, reward: float | None = None, action_mask: Any = None
    ) -> tuple[Any, AgentState]:
        """The action for `observation`, and the next state.

        An agent that observes rewards needs the `reward` that came with the observation, but for the first.
        The action is among those that `action_mask` allows.
        """
        masks = None if action_mask is None else [action_mask]
        state = self._step(self.observations.encode(observation)[None], state, reward, masks)
        return self.actions.decode(state.action.cpu().numpy()[0]), state

    def act_batch(
        self,
        observations: Sequence[Any],
        state: AgentState,
        reward: Sequence[float] | None = None,
        action_mask: Sequence[Any] | None = None,
    ) -> tuple[Any, AgentState]:
        """`act` for one observation, and one mask, of each of the episodes in `state`."""
        state = self._step(self.observations.encode_batch(observations), state, reward, action_mask)
        return self.actions.decode_batch(state.action.cpu().numpy()), state

    def observe(
        self, observation: Any, state: AgentState, previous_action: Any = None, reward: float | None = None
    ) -> AgentState:
        """The next state when the caller chooses the actions. `information_state` reads it.

        `previous_action` led to `observation`, so an episode's first observation has none.
        """
        if state.started.any():
            if previous_action is None:
                raise InputError("After an episode's first observation, observe() needs previous_action=.")
            action = torch.from_numpy(self.actions.encode(previous_action))
            state = state._replace(action=action[None].to(state.action.device))
        mask = np.ones(sum(self.actions.choices), bool) if self.has_action_mask else None
        return self.act(observation, state, reward, mask)[1]

    def as_tensordict_module(self, env: EnvBase | None = None) -> TensorDictModuleBase:
        """A policy for TorchRL's collectors and `env.rollout`, on an env that gives "is_init".

        Its actions follow the specs of `env`. By default they follow those of the env that the agent was
        trained on, or for a Gymnasium env those of `GymEnv`, where choices are one-hot.
        """
        from sise_lightning.models.torchrl_policy import TorchRLPolicy

        return TorchRLPolicy(self, env)

    @torch.no_grad()
    @use_default_dtype(torch.float32)
    def _step(
        self, encoded: np.ndarray, state: AgentState, reward: Any, masks: Sequence[Any] | None
    ) -> AgentState:
        count, device = len(state.started), state.started.device
        if len(encoded) != count:
            raise InputError(f"Got {len(encoded)} observations for a state of {count} episodes.")
        action_mask = None
        if masks is not None:
            if len(masks) != count:
                raise InputError(f"Got {len(masks)} action masks for a state of {count} episodes.")
            action_mask = torch.from_numpy(np.stack([self.actions.encode_mask(mask) for mask in masks])).to(
                device
            )
        elif self.has_action_mask:
            raise InputError("This agent was trained with action masks, so act() needs action_mask=.")
        observation = torch.from_numpy(encoded).to(device)
        return self.forward(state, observation, self._encode_reward(reward, state), action_mask)

    def _encode_reward(self, reward: Any, state: AgentState) -> Tensor:
        if self.observe_reward and reward is None and state.started.any():
            raise InputError("This agent was trained with observe_reward, so act() needs reward=.")
        if reward is None or not self.observe_reward:
            return torch.zeros_like(state.started)
        column = np.array(reward.tolist() if isinstance(reward, Tensor) else reward, np.float32).reshape(
            -1, 1
        )
        if column.shape != state.started.shape or not np.isfinite(column).all():
            raise InputError(f"reward must be one finite number for each episode, not {reward!r}.")
        return torch.from_numpy(column).to(state.started.device)
