"""Writes `reference.md` from the code: `python docs/generate_reference.py`."""

import argparse
import inspect
import json
import pkgutil
import re
from annotationlib import Format
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import sise_lightning
from sise_lightning import analysis
from sise_lightning.cli import COMMANDS
from sise_lightning.config.base import Settings
from sise_lightning.config.loading import list_presets
from sise_lightning.config.schema import Config, get_section_kinds
from sise_lightning.config.trainer import TrainerSettings

PAGE = Path(__file__).with_name("reference.md")
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
# By heading: names under `sise_lightning`, each followed by the members that are public.
API = {
    "Training and runs": [
        "fit",
        "load",
        "evaluate",
        "export",
        "compare",
        "report",
        "Run summary metrics is_finished learner",
        "InputError",
    ],
    "Agent": [
        "Agent initial_state act act_batch restart observe information_state as_tensordict_module",
    ],
    "Lightning modules": [
        "start_run",
        "prepare_fitting",
        "SISEModule",
        "FittingModule",
        "ActorCriticModule",
        "ReplayDataModule",
    ],
    "Parts": [
        "Memory forward initial_state unroll compute_penalty constrain",
        "Objective compute_losses",
        "Controller forward sample",
    ],
    "Finite POMDPs": [
        "FinitePOMDP with_observed_reward compute_fingerprint",
        "tabular.read_pomdp",
        "tabular.solve",
        "tabular.update_belief",
        "tabular.random_pomdp",
    ],
    "Tensor envs": [
        "envs.dynamics.Dynamics start step history_filter as_env",
        "envs.registry.make_env",
        "envs.batched.BatchedEnv restart advance reseed step_count action_mask padding_rows",
    ],
    "Analysis": ["Comparison scores summary overall curves cautions missing"],
}


def format_table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def format_commands() -> str:
    rows = []
    for name, command in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.add_arguments(parser)
        arguments = (f"`{next(iter(action.option_strings), action.metavar)}`" for action in parser._actions)
        rows.append([f"`{name}`", " ".join(arguments), f"{command.summary} {command.settings or ''}"])
    return format_table(["Command", "Arguments", "Purpose"], rows)


def format_presets() -> str:
    """A preset's description is the comment at the top of its file."""
    rows = []
    for name, path in sorted(list_presets().items()):
        comment = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
        rows.append([f"[`{name}`](../configs/{path.name})", " ".join(line[1:] for line in comment)])
    return format_table(["`--config`", "Method"], rows)


def format_allowed_values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    return ", ".join(f"{symbol}{schema[key]:g}" for key, symbol in BOUND_SYMBOLS.items() if key in schema)


def format_settings(settings_class: type[Settings], prefix: str = "") -> Iterator[str]:
    rows, schemas = [], settings_class.model_json_schema()["properties"]
    for name, field in settings_class.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if name != "kind" and not isinstance(default, Settings):
            default_text = json.dumps(round(default, 6) if isinstance(default, float) else default).strip('"')
            allowed_values = format_allowed_values(schemas[name])
            rows.append([f"`{prefix}{name}`", f"`{default_text}`", allowed_values, field.description or ""])
    if rows:
        yield format_table(["Name", "Default", "Values", "Meaning"], rows)


def format_all_settings() -> Iterator[str]:
    yield from format_settings(Config)
    yield "### trainer"
    yield from format_settings(TrainerSettings, "trainer.")
    for section, field in Config.model_fields.items():
        for kind, settings_class in get_section_kinds(section).items():
            yield f"### {section}.kind: {kind}" + (" (default)" if kind == field.default.kind else "")
            yield settings_class.__doc__ or ""
            yield from format_settings(settings_class, f"{section}.")


def format_signature(name: str, value: Any) -> str:
    """Without annotations. Properties have none. Subclasses have none either: the package constructs them."""
    if isinstance(value, property | cached_property) or getattr(value, "__base__", object) is not object:
        return f"`{name}`"
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def format_docstring(value: Any) -> str:
    text = re.sub(r"^(Args|Attributes):\n", "", inspect.getdoc(value) or "", flags=re.MULTILINE)
    return re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE).replace("\n        ", "\n  ")


def format_list_item(name: str, value: Any) -> str:
    docstring = re.sub(r"\n(?=.)", "\n  ", format_docstring(value))
    return f"- {format_signature(name, value)}: {docstring}".removesuffix(": ")


def format_api() -> Iterator[str]:
    for heading, entries in API.items():
        yield f"## {heading}"
        for name, *members in map(str.split, entries):
            value = pkgutil.resolve_name(f"{sise_lightning.__name__}.{name}")
            yield f"### {name}"
            if (signature := format_signature(value.__name__, value)) != f"`{value.__name__}`":
                yield signature
            yield format_docstring(value)
            yield "\n".join(format_list_item(member, getattr(value, member)) for member in members)
    yield "### analysis"
    yield analysis.__doc__
    names = [name for name in analysis.__all__ if name not in sise_lightning.__all__]
    yield "\n".join(format_list_item(name, getattr(analysis, name)) for name in names)


def generate_reference() -> str:
    blocks = [
        "# Reference",
        "Generated by `generate_reference.py`; edit the code, not this page. "
        "Python names are under `sise_lightning`.",
        "## Commands",
        "Every command takes `--help` and `--json`. Invalid input gives exit status 2.",
        format_commands(),
        "## Presets",
        format_presets(),
        "## Settings",
        "[Settings](settings.md) shows how to give them.",
        *format_all_settings(),
        *format_api(),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_reference(), "utf-8")
