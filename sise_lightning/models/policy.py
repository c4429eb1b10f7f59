"""The interface of a policy."""

from torch import Tensor, nn

CLOCK_PERIOD = 251  # steps after which an agent's step count wraps around


class Policy(nn.Module):
    def forward(self, states: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The best actions [B, components] for information states [B, size], among the legal options."""
        raise NotImplementedError

    def deploy(self, states: Tensor, clock: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The actions that an agent takes. `clock` [B, 1] is its step count modulo `CLOCK_PERIOD`."""
        return self.forward(states, action_mask)
