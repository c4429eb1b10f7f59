"""One part of each kind, as a user would write it."""

import torch
from torch import nn
from torch.nn.functional import mse_loss

from sise_lightning import Controller, Memory, Objective


class GRUMemory(Memory):
    def __init__(self, input_size, units=8):
        super().__init__()
        self.size, self.cell = units, nn.GRUCell(input_size, units)

    def forward(self, state, inputs):
        return self.cell(inputs, state)


class DenseEncoder(nn.Sequential):
    def __init__(self, observations, features=4):
        super().__init__(nn.Linear(observations.size, features), nn.Tanh())


class RewardObjective(Objective):
    def __init__(self, state_size, observation_size, action_size):
        super().__init__()
        self.head = nn.Bilinear(state_size, action_size, 1)

    def compute_losses(self, batch):
        predicted = self.head(batch["state"], batch["encoded_action"])
        return {"reward": mse_loss(predicted, batch["next", "reward"], reduction="none")}


class QLearning(Controller):
    def __init__(self, state_size, actions, hidden=32):
        super().__init__()
        self.values = nn.Sequential(
            nn.Linear(state_size, hidden), nn.ReLU(), nn.Linear(hidden, actions.choices[0])
        )

    def forward(self, states, action_mask=None):
        values = self.values(states)
        return (values if action_mask is None else values.where(action_mask, -torch.inf)).argmax(
            -1, keepdim=True
        )

    def compute_losses(self, batch):
        next_value = self.values(batch["next", "state"]).detach().amax(-1, keepdim=True)
        target = batch["next", "reward"] + batch["next", "discount"] * next_value
        return {"td": (self.values(batch["state"]).gather(-1, batch["action"]) - target).square()}
