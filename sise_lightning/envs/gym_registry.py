"""Transfers Gymnasium registrations to another process, where the calling script does not run."""

import pickle
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator


def export_specs() -> dict[str, bytes]:
    """The pickled spec of every registered id."""
    specs = {}
    for env_id, spec in gymnasium.registry.items():
        # An unrelated id that cannot be pickled must not stop the run.
        with suppress(Exception):
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                creator: Any = load_env_creator(spec.entry_point)
                spec = replace(spec, entry_point=creator)
            specs[env_id] = cloudpickle.dumps(spec)
    return specs


def import_specs(specs: dict[str, bytes]) -> None:
    """Registers the result of `export_specs` in this process."""
    for env_id, pickled_spec in specs.items():
        with suppress(ImportError):
            gymnasium.registry[env_id] = pickle.loads(pickled_spec)
