"""Settings of the default learner of run formats 1 and 2: migrated where stored, and refused where given."""

from collections.abc import Mapping
from typing import Any

from sise_lightning.utils.errors import InputError

METHOD_SECTIONS = ("memory", "objective", "control", "schedule")
# By section and stored kind: the kind that replaces it.
REPLACED_KINDS = {("control", "natural-actor-critic"): "actor-critic", ("schedule", "growing"): "interleaved"}
# By section and current kind: the removed settings, each with its upgrade step.
REMOVED_SETTINGS = {
    ("objective", "kernel-density"): {
        "effort": "Use control.effort, which scales the updates of both phases.",
        "anchors": "Remove it: the batch size is fixed.",
        "tolerance": "Remove it: each cycle takes one fitting step.",
    },
    ("control", "actor-critic"): {"caution": "Remove it: validation episodes choose the saved agent."},
    ("schedule", "interleaved"): {
        "first": "Remove it: the random warm-up is a fixed share of the budget.",
        "growth": "Use control.effort, which scales the number of cycles.",
    },
}
# These settings remain, but a stored value has another meaning and gives way to the default.
RESET_SETTINGS = {
    ("objective", "kernel-density"): ("learning_rate", "prior"),
    ("control", "actor-critic"): ("learning_rate",),
}


def _get_kind(settings: Mapping[str, Any], section: str) -> str | None:
    values = settings.get(section)
    return str(values.get("kind")) if isinstance(values, Mapping) else None


def get_legacy_sections(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The method's sections if the complete `stored` settings name a part that was replaced, else nothing."""
    has_replaced_kind = any(_get_kind(stored, section) == kind for section, kind in REPLACED_KINDS)
    has_legacy_reservoir = _get_kind(stored, "memory") == "reservoir" and "traces" not in stored["memory"]
    if not (has_replaced_kind or has_legacy_reservoir):
        return {}
    return {name: stored[name] for name in METHOD_SECTIONS if isinstance(stored.get(name), dict)}


def migrate_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The complete `stored` settings of any format, as settings of the current learner."""
    migrated = dict(stored)
    for section, values in get_legacy_sections(stored).items():
        kind = REPLACED_KINDS.get((section, str(values.get("kind"))), values.get("kind"))
        key = (section, str(kind))
        dropped = {*REMOVED_SETTINGS.get(key, ()), *RESET_SETTINGS.get(key, ())}
        migrated[section] = {name: values[name] for name in values if name not in dropped} | {"kind": kind}
    return migrated


def drop_reset_settings(given: Mapping[str, Any], legacy_sections: Mapping[str, Any]) -> dict[str, Any]:
    """The settings `given` to a resumed run, without the original values that its migration reset."""
    settings = dict(given)
    migrated = migrate_settings(legacy_sections)
    for (section, kind), names in RESET_SETTINGS.items():
        if _get_kind(migrated, section) == kind and isinstance(values := given.get(section), Mapping):
            repeated = {name for name in names if values.get(name) == legacy_sections[section].get(name)}
            settings[section] = {name: value for name, value in values.items() if name not in repeated}
    return settings


def check_no_legacy_settings(settings: Mapping[str, Any]) -> None:
    """Raises `InputError` if the nested `settings`, whose sections name their kinds, hold a removed one."""
    for (section, kind), replacement in REPLACED_KINDS.items():
        if _get_kind(settings, section) == kind:
            raise InputError(
                f"{section}.kind '{kind}' belongs to the replaced default learner. "
                f"Use '{replacement}', or omit the setting."
            )
    for (section, kind), upgrade_steps in REMOVED_SETTINGS.items():
        for name, upgrade_step in upgrade_steps.items():
            if _get_kind(settings, section) == kind and name in settings[section]:
                raise InputError(f"{section}.{name} belongs to the replaced default learner. {upgrade_step}")
