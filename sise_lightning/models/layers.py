"""The small feed-forward network that both papers use."""

from torch import nn


def create_mlp(input_size: int, hidden_size: int, output_size: int, activation: str) -> nn.Sequential:
    activation_class = {"relu": nn.ReLU, "tanh": nn.Tanh}[activation]
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), activation_class(), nn.Linear(hidden_size, output_size)
    )
