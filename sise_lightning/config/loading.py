"""Reads a config from a preset or a YAML file, applies overrides, and reports what is invalid."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sise_lightning.config.migrations import check_no_legacy_settings
from sise_lightning.config.plugins import PLUGIN_GROUPS, get_kind_name, list_plugin_kinds
from sise_lightning.config.schema import Config, get_section_kinds
from sise_lightning.config.yaml_format import MAX_SIZE, YAMLSyntaxError, dump_yaml, load_yaml
from sise_lightning.utils.errors import InputError, create_name_error

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel holds the presets inside the package; a clone holds them beside it.
_PRESET_DIRECTORIES = (_PACKAGE_DIRECTORY / "presets", _PACKAGE_DIRECTORY.parent / "configs")


def parse_value(text: str) -> Any:
    """A command-line value: a YAML number, boolean, null, quoted string or flow collection, else `text`."""
    if not re.fullmatch(r"""[\[{"'!].*|[-+.~\w]+""", text, re.DOTALL) or not text.strip("-."):
        return text
    try:
        return load_yaml(text)
    except YAMLSyntaxError:
        return text
    except InputError as error:
        raise InputError(f"Cannot read the value '{text[:20]}...': {error}.") from error


def list_presets() -> dict[str, Path]:
    directory = next(filter(Path.is_dir, _PRESET_DIRECTORIES))
    return {path.stem: path for path in directory.glob("*.yaml")}


def parse_settings(content: str | bytes, source: str | Path, *, is_stored: bool = False) -> dict[str, Any]:
    """The settings in the YAML `content` of `source`, not yet validated."""
    try:
        settings = load_yaml(content, is_stored=is_stored)
    except InputError as error:
        raise InputError(f"Cannot read config '{source}': {error}.") from error
    if not isinstance(settings, dict | None):
        raise InputError(f"Config '{source}' must hold lines of the form `name: value`.")
    return settings or {}


def read_settings(source: str | Path) -> dict[str, Any]:
    """The settings in a preset or a file, not yet validated."""
    path = list_presets().get(str(source)) or Path(source).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no config file '{source}'.")
        raise create_name_error("preset", str(source), list_presets())
    try:
        with path.open("rb") as file:
            return parse_settings(file.read(MAX_SIZE + 1), source)
    except OSError as error:
        raise InputError(f"Cannot read config '{source}': {error.strerror}.") from error


def _as_dict(value: Any) -> dict[Any, Any]:
    return dict(value) if isinstance(value, Mapping) else {}


def _set_env_argument(arguments: Any, key_path: list[Any], value: Any) -> dict[Any, Any]:
    """A copy of `arguments` with `value` at `key_path`. Below an argument's name, digits are an int key."""
    arguments, (key, *inner_keys) = _as_dict(arguments), key_path
    if inner_keys:
        if re.fullmatch(r"0|-?[1-9]\d*", inner_keys[0]):
            inner_keys[0] = int(inner_keys[0])
        value = _set_env_argument(arguments.get(key), inner_keys, value)
    return arguments | {key: value}


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides`, whose names may be nested or dotted. A new `kind` resets its section.

    A name or a class in place of a part's section is short for its `kind`.

    Keys and values inside an `env_args` mapping are the user's data: they are neither split nor merged.
    """
    merged = dict(base)
    for key, value in overrides.items():
        name, _, inner_name = str(key).partition(".")
        section = _as_dict(merged.get(name))
        if key in PLUGIN_GROUPS and isinstance(value, str | type):
            inner_name = "kind"
        if name == "env_args" and inner_name:
            value = _set_env_argument(section, inner_name.split("."), value)
        elif inner_name or isinstance(value, Mapping):
            value = {inner_name: value} if inner_name else dict(value)
            kinds = {str(get_kind_name(part["kind"])) for part in (section, value) if part.get("kind")}
            if name != "env_args" and len(kinds) > 1:
                section = {}
            value = section | value
        merged[name] = value
    return merged


def list_setting_names(settings: Mapping[str, Any] | None = None) -> list[str]:
    """Every dotted name that is valid for the kinds chosen in `settings`."""
    names = []
    for name, field in Config.model_fields.items():
        if not isinstance(field.default, BaseModel):
            names.append(name)
            continue
        kind = _as_dict((settings or {}).get(name)).get("kind")
        section = get_section_kinds(name).get(str(kind), type(field.default))
        names += [f"{name}.{inner_name}" for inner_name in section.model_fields]
    return names


def _convert_error(error: ErrorDetails, settings: Mapping[str, Any]) -> InputError:
    key_path = [str(key) for key in error["loc"]]
    section = key_path[0] if key_path else None
    if error["type"] == "union_tag_invalid":
        kinds = [*get_section_kinds(key_path[0]), *list_plugin_kinds(key_path[0])]
        return create_name_error(f"{section}.kind", str(error["input"]["kind"]), kinds)
    if len(key_path) > 1 and section in Config.model_fields and key_path[1] in get_section_kinds(section):
        del key_path[1]
    name = ".".join(key_path[:2])
    if error["type"] == "extra_forbidden":
        if isinstance(error["input"], Mapping) and error["input"]:
            name += f".{next(iter(error['input']))}"
        return create_name_error("setting", name, list_setting_names(settings))
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not name or (section == "env_args" and error["type"] == "value_error"):
        return InputError(f"Invalid config: {reason}.")
    return InputError(f"Invalid {name}: {error['input']!r}; {reason}.")


def _validate_settings(settings: dict[str, Any]) -> Config:
    for name, field in Config.model_fields.items():
        is_section = isinstance(field.default, BaseModel) or name == "env_args"
        if is_section and settings.get(name, ...) is None:
            del settings[name]  # a heading whose lines are all commented out
        elif hasattr(field.default, "kind") and isinstance(settings.get(name), Mapping):
            settings[name] = {"kind": field.default.kind, **settings[name]}
    check_no_legacy_settings(settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise _convert_error(error.errors()[0], settings) from None


def collect_settings(source: str | Path | Config | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A preset, file or `Config`, then `overrides`: nested, without defaults, and not yet validated."""
    if isinstance(source, Config):
        base = source.model_dump()
    else:
        base = {} if source is None else read_settings(source)
    return merge_settings(merge_settings({}, base), overrides)


def make_config(
    source: str | Path | Config | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """The defaults, then a preset, file or `Config`, then `overrides`."""
    return _validate_settings(collect_settings(source, overrides or {}))


def dump_config(config: Config) -> str:
    return dump_yaml(config.model_dump())


def parse_config(text: str) -> Config:
    """The inverse of `dump_config`."""
    return make_config(None, parse_settings(text, "config.yaml", is_stored=True))


def _find_value_differences(old: Any, new: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _find_value_differences(old.get(key), new.get(key), f"{name}.{key}".removeprefix("."))
    # `==` is elementwise for arrays and false for NaN, so the serialised values are compared.
    elif not (isinstance(old, int | float | set) and old == new) and dump_yaml([old]) != dump_yaml([new]):
        yield name, old, new


def find_differences(old: Config, new: Config) -> Iterator[tuple[str, Any, Any]]:
    """The dotted name, old value and new value of each setting that differs."""
    return _find_value_differences(old.model_dump(), new.model_dump(), "")


def check_round_trip(config: Config) -> None:
    """Refuses a config that would not read back from `config.yaml` as it is."""
    try:
        text = dump_config(config)
        load_yaml(text.encode())
    except InputError as error:
        raise InputError(f"The settings cannot be stored in config.yaml: {error}.") from error
    for name, value, _ in find_differences(config, parse_config(text)):
        raise InputError(f"config.yaml cannot store {name} {value!r}.")
