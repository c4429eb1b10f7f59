"""Settings of a part that the user supplies, as a class or as the name of an entry point."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import Field, JsonValue, model_serializer

from sise_lightning.config.base import Settings
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.plugins import PYTHON_PREFIX, get_object_name, list_plugins, load_plugin

# By config section: the entry-point group, without its prefix.
PLUGIN_GROUPS = {
    "encoder": "encoders",
    "memory": "memories",
    "objective": "objectives",
    "control": "controllers",
}


class DefaultEncoderSettings(Settings):
    """The memory reads the normalized observation itself."""

    kind: Literal["default"] = "default"


class PluginSettings(Settings):
    """Given and dumped like any section: `{kind: CLASS_OR_NAME, ARGUMENT: VALUE}`."""

    kind: Literal["plugin"] = "plugin"
    source: Any
    arguments: dict[str, JsonValue] = Field(default_factory=dict)

    @model_serializer
    def _flatten(self) -> dict[str, Any]:
        return {"kind": self.source, **self.arguments}

    def load_class(self, section: str) -> Callable[..., Any]:
        if isinstance(self.source, type):
            return self.source
        if part_class := load_plugin(PLUGIN_GROUPS[section], self.source):
            return part_class
        class_name = self.source.removeprefix(PYTHON_PREFIX)
        raise InputError(
            f"The run's {section} is the Python class {class_name}, which a run does not store. "
            f"Pass it again in Python, as {section}={class_name}."
        )


def get_kind_name(kind: Any) -> Any:
    """A section's `kind` as `config.yaml` stores it."""
    return get_object_name(kind) if isinstance(kind, type) else kind


def get_part_classes(settings: Mapping[str, Any]) -> dict[str, type]:
    """The classes in the nested `settings`, by section."""
    sections = {name: settings.get(name) for name in PLUGIN_GROUPS}
    kinds = {name: section.get("kind") for name, section in sections.items() if isinstance(section, Mapping)}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, type)}


def list_plugin_kinds(section: str) -> list[str]:
    return (
        [plugin.name for plugin in list_plugins(PLUGIN_GROUPS[section])] if section in PLUGIN_GROUPS else []
    )


def _is_plain_argument(value: Any) -> bool:
    """Opening a run passes its stored arguments to the class, so none may be a path or an address."""
    if isinstance(value, list):
        return all(map(_is_plain_argument, value))
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w-]*", value))
    return isinstance(value, int | float | None)


def parse_plugin_section(section: str, values: Mapping[str, Any]) -> PluginSettings | Mapping[str, Any]:
    """`values` unchanged, unless their kind is a class, its stored name or an installed entry point."""
    arguments = dict(values)
    kind = arguments.pop("kind", None)
    if not (str(get_kind_name(kind)).startswith(PYTHON_PREFIX) or kind in list_plugin_kinds(section)):
        return values
    for name, value in arguments.items():
        if not _is_plain_argument(value):
            raise ValueError(f"{section}.{name} must be a number, a boolean, one word or a list of those")
    return PluginSettings(source=kind, arguments=arguments)
