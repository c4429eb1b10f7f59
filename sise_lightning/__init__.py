"""Learns an information state and a policy for partially observed control."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sise_lightning.agent import Agent
    from sise_lightning.analysis import Comparison, report
    from sise_lightning.api.compare import compare
    from sise_lightning.api.evaluate import evaluate
    from sise_lightning.api.export import export
    from sise_lightning.api.fit import fit
    from sise_lightning.api.modules import prepare_fitting, start_run
    from sise_lightning.models.memory import Memory
    from sise_lightning.models.plugins import Controller, Objective
    from sise_lightning.runs.run import Run, load
    from sise_lightning.tabular import FinitePOMDP
    from sise_lightning.training.data_module import ReplayDataModule
    from sise_lightning.training.phases import ActorCriticModule, FittingModule
    from sise_lightning.training.sise_module import SISEModule
    from sise_lightning.utils.errors import InputError

# Imported on first use, so that `--help` is quick and a deployed agent needs no trainer.
_MODULES = {
    "ActorCriticModule": "training.phases",
    "Agent": "agent",
    "Comparison": "analysis",
    "Controller": "models.plugins",
    "FinitePOMDP": "tabular",
    "FittingModule": "training.phases",
    "InputError": "utils.errors",
    "Memory": "models.memory",
    "Objective": "models.plugins",
    "ReplayDataModule": "training.data_module",
    "Run": "runs.run",
    "SISEModule": "training.sise_module",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "fit": "api.fit",
    "load": "runs.run",
    "prepare_fitting": "api.modules",
    "report": "analysis",
    "start_run": "api.modules",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sise_lightning' has no attribute '{name}'")
    return getattr(import_module(f"sise_lightning.{_MODULES[name]}"), name)
