"""Finite POMDPs: the model, its file format, the exact belief and a planner. Nothing here imports torch."""

from sise_lightning.tabular.belief import update_belief
from sise_lightning.tabular.generate import random_pomdp
from sise_lightning.tabular.model import FinitePOMDP, RewardTable
from sise_lightning.tabular.planner import BeliefPolicy, Bounds, solve
from sise_lightning.tabular.reader import read_pomdp

__all__ = [
    "BeliefPolicy",
    "Bounds",
    "FinitePOMDP",
    "RewardTable",
    "random_pomdp",
    "read_pomdp",
    "solve",
    "update_belief",
]
