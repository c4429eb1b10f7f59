"""Which settings a resumed run may change, and the checkpoint that it continues from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sise_lightning.config.loading import find_differences, make_config, parse_settings
from sise_lightning.config.migrations import drop_reset_settings, migrate_settings
from sise_lightning.config.schema import Config
from sise_lightning.runs.run import AGENT, CHECKPOINT, FORMAT, Run
from sise_lightning.runs.storage import load_tensors
from sise_lightning.utils.errors import InputError

if TYPE_CHECKING:
    from sise_lightning.envs.simulator import Task

MUTABLE_SETTINGS = ("steps", "episodes", "workers", "trainer")
CHECKPOINT_KEYS = {"agent", "config", "metrics", "seconds", "steps"}
LEGACY_DEFAULT_DISCOUNT = 0.98


def _drop_unset(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A setting left to its default takes the value that the run resolved when it started."""
    return {
        name: _drop_unset(value) if isinstance(value, Mapping) and name != "env_args" else value
        for name, value in settings.items()
        if value is not None
    }


def _check_compatible(run: Run, old: Config, new: Config) -> None:
    advice = "Leave that setting as it was, or start a new run with another --out."
    for name, old_value, new_value in find_differences(old, new):
        if name.partition(".")[0] not in MUTABLE_SETTINGS:
            raise InputError(
                f"'{run.path}' was trained with {name} {old_value!r}, not {new_value!r}. {advice}"
            )
    if new.trainer.ranks != old.trainer.ranks:
        raise InputError(
            f"'{run.path}' was trained on {old.trainer.ranks} rank(s), not {new.trainer.ranks} "
            f"(trainer.devices times trainer.num_nodes). {advice}"
        )


def make_resumed_config(run: Run, settings: Mapping[str, Any]) -> Config:
    """The run's own config, with those of the nested `settings` that may change."""
    settings = drop_reset_settings(_drop_unset(settings), run.legacy_sections)
    # Values that were adjusted to the budget or to the env may be given again as they were requested.
    if isinstance(schedule := settings.get("schedule"), Mapping):
        requested = run.manifest.get("asked_schedule", {})
        if requested.get("kind") != run.config.schedule.kind:  # the schedule was replaced
            requested = {}
        settings["schedule"] = {
            name: value for name, value in schedule.items() if requested.get(name) != value
        }
    if settings.get("num_envs") == run.manifest.get("requested_num_envs"):
        settings.pop("num_envs", None)
    config = make_config(run.config, settings)
    _check_compatible(run, run.config, config)
    return config


def read_checkpoint(run: Run, config: Config) -> dict[str, Any] | None:
    """None if the run has not yet saved any steps, and so starts from the beginning.

    A checkpoint of the replaced learner loses its "weights": a new learner starts on its "experience".
    """
    path = run.path / CHECKPOINT
    if not path.exists():
        if run.summary or (run.path / AGENT).exists():
            raise InputError(f"'{run.path}' has an agent but no {CHECKPOINT}, so it cannot be resumed.")
        return None
    checkpoint = load_tensors(path)
    match checkpoint:
        case {"steps": int(), "config": str(text)} if checkpoint.keys() >= CHECKPOINT_KEYS:
            settings = parse_settings(text, path, is_stored=True)
        case {"steps": int(), "config": dict(settings)} if checkpoint.keys() >= CHECKPOINT_KEYS:
            pass
        case _:
            raise InputError(f"'{path}' is not a checkpoint.")
    checkpoint = {"format": run.original_format} | checkpoint
    if checkpoint["format"] != FORMAT and run.legacy_sections:
        checkpoint.pop("weights", None)
        settings = migrate_settings(settings)
        if config.control.kind == "actor-critic":  # `begin_resume` may have resolved it since
            settings["control.discount"] = config.control.discount
    _check_compatible(run, make_config(None, settings), config)
    if not checkpoint["steps"] and not run.summary:
        return None
    spent_steps = checkpoint["steps"] + run.selection_steps
    if config.steps < spent_steps:
        raise InputError(
            f"'{run.path}' has already spent {spent_steps:,} steps, so steps cannot be {config.steps:,}."
        )
    # The summary also counts the steps that followed the last checkpoint.
    simulator_steps = max(data.get("simulator_steps", spent_steps) for data in (checkpoint, run.summary))
    return checkpoint | {"simulator_steps": simulator_steps}


def _migrate_manifest(run: Run, checkpoint: dict[str, Any] | None) -> None:
    """Records all that the replacement of `config.yaml` loses, in one write."""
    summary, legacy_sections = run.summary, run.legacy_sections
    entries: dict[str, Any] = {"format": FORMAT}
    if checkpoint and legacy_sections and not summary:
        # The new learner starts untrained, so the saved agent is protected as a finished one is.
        summary = {"run": str(run.path), "env": run.config.env}
        summary |= {name: checkpoint[name] for name in ("steps", "seconds", "simulator_steps")}
        entries |= {"summary": summary, "is_extending": True}
    entries["migration"] = {
        "format": run.original_format,
        "steps": summary.get("steps", 0),
        "legacy_sections": legacy_sections,
    }
    run.update_manifest(**entries)


def _resolve_critic_discount(config: Config, task: Task) -> Config:
    """Formats 1 and 2 do not record whether `discount` was given: any value but the default was."""
    default_discount = LEGACY_DEFAULT_DISCOUNT if task.discount is None else task.discount
    if task.score != "discounted" and config.discount == default_discount:
        return config
    return make_config(config, {"control.discount": config.discount})


def begin_resume(run: Run, config: Config, checkpoint: dict[str, Any] | None, task: Task) -> None:
    """Prepares the run's files for training. A kill between any two writes is harmless."""
    if checkpoint and not run.summary:
        run.save_agent(checkpoint["agent"])  # the run may have been killed between the two files
    if run.manifest["format"] < FORMAT:
        _migrate_manifest(run, checkpoint)
    if run.legacy_sections and config.control.kind == "actor-critic":
        config = _resolve_critic_discount(config, task)
    if run.summary and config.steps > run.config.steps:
        run.update_manifest(is_extending=True)
    run.save_config(config)
