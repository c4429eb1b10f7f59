"""The interface of a memory, and the memory that keeps nothing."""

from functools import cached_property

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """Folds inputs into a state of `state_size` numbers. The first `size` are the information state.

    A user's subclass takes `input_size` and its settings, sets `size`, and defines `forward`.
    """

    size: int

    @cached_property
    def state_size(self) -> int:
        return self.size

    @property
    def recurrent_size(self) -> int:
        """How many leading columns of a state the next step reads. A replay buffer stores only these."""
        return self.state_size

    def initial_state(self, batch: int, device: torch.device) -> Tensor:
        """The state [batch, state_size] before an episode: zeros by default."""
        return torch.zeros(batch, self.state_size, device=device)

    def draw_initial_state(self, batch: int, device: torch.device) -> Tensor:
        """The first state while fitting, where it may be random."""
        return self.initial_state(batch, device)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """The state [B, state_size] after `inputs` [B, input size]."""
        raise NotImplementedError

    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        """The states [T, B, state_size] after each of `inputs` [T, B, input size].

        Where `is_init` [T, B, 1] is true, the step starts from the initial state.
        """
        initial_state, states = self.initial_state(len(state), state.device), []
        for index, step_inputs in enumerate(inputs):
            if is_init is not None:
                state = torch.where(is_init[index], initial_state, state)
            state = self.forward(state, step_inputs)
            states.append(state)
        return torch.stack(states)

    def add_state_noise(self, states: Tensor, amplitude: Tensor) -> Tensor:
        """Information states [n, size] as an objective should see them."""
        return states

    def compute_penalty(self) -> Tensor | float:
        """The negative log prior of the weights, up to a factor."""
        return 0.0

    def compute_sparsity_penalty(self) -> Tensor | float:
        """A sum of norms of groups of weights, each of which should be 0 unless it predicts something."""
        return 0.0

    def constrain(self) -> None:
        """Projects the weights back to their valid range after a gradient step."""


class NoMemory(Memory):
    """The information state is the current observation."""

    def __init__(self, observation_size: int) -> None:
        super().__init__()
        self.size = self.state_size = observation_size

    @property
    def recurrent_size(self) -> int:
        return 0

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        return inputs[..., : self.size]

    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        return self.forward(state, inputs)


class EncodedMemory(Memory):
    """`memory` behind a learned `encoder` of the observation. Whatever fits the one fits the other.

    Objectives still predict the observation itself, so the features cannot collapse to a constant.
    """

    def __init__(self, encoder: nn.Module, memory: Memory, observation_size: int, history_size: int) -> None:
        """`history_size` counts the columns of the last action and reward, which follow the observation."""
        super().__init__()
        self.encoder, self.memory = encoder, memory
        self.size, self.state_size = memory.size, memory.state_size
        self.observation_size, self.history_end = observation_size, observation_size + history_size

    @property
    def recurrent_size(self) -> int:
        return self.memory.recurrent_size

    def _encode(self, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs[:, : self.observation_size])
        return torch.cat([features, inputs[:, self.observation_size : self.history_end], inputs[:, -1:]], -1)

    def initial_state(self, batch: int, device: torch.device) -> Tensor:
        return self.memory.initial_state(batch, device)

    def draw_initial_state(self, batch: int, device: torch.device) -> Tensor:
        return self.memory.draw_initial_state(batch, device)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        return self.memory.forward(state, self._encode(inputs))

    def unroll(self, state: Tensor, inputs: Tensor, is_init: Tensor | None = None) -> Tensor:
        encoded = self._encode(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return self.memory.unroll(state, encoded, is_init)

    def add_state_noise(self, states: Tensor, amplitude: Tensor) -> Tensor:
        return self.memory.add_state_noise(states, amplitude)

    def compute_penalty(self) -> Tensor | float:
        return self.memory.compute_penalty()

    def constrain(self) -> None:
        self.memory.constrain()
