"""What a command consists of, and how its arguments are parsed."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from sise_lightning.utils.errors import InputError

ENV_HELP = "a plugin's name, a .pomdp file, gym:ID or module:callable"


class Result(NamedTuple):
    value: Any  # printed with --json
    text: str
    status: int = 0


class Command(NamedTuple):
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], Any]
    run: Callable[[argparse.Namespace], Result]
    settings: str | None = None  # help on the `--NAME VALUE` pairs that it takes besides its options


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def list_options(self, command: str) -> list[str]:
        commands = next(action for action in self._actions if isinstance(action, argparse._SubParsersAction))
        return list(commands.choices[command]._option_string_actions)

    def split_options(self, argv: Sequence[str]) -> tuple[list[str], list[str]]:
        """The arguments for argparse, and the undeclared `--NAME VALUE` pairs, which it would misread."""
        declared, declared_arguments, other_arguments = self.list_options(argv[0]), [], []
        expects_value = False
        for token in argv:
            if token.startswith("--") and token.partition("=")[0] not in declared:
                other_arguments.append(token)
                expects_value = "=" not in token
            elif expects_value and not token.startswith("--"):
                other_arguments.append(token)
                expects_value = False
            else:
                declared_arguments.append(token)
                expects_value = False
        return declared_arguments, other_arguments


def parse_settings(argv: Sequence[str]) -> dict[str, Any]:
    """`--a.b 1 --c=x --d` gives {"a.b": 1, "c": "x", "d": True}.

    In a setting's name, - may stand for _. What follows `env_args.` is the env's, and stays as typed.
    """
    if not argv:
        return {}
    from sise_lightning.config.loading import parse_value

    settings: dict[str, Any] = {}
    for token in argv:
        if token.startswith("--"):
            name, equals, text = token[2:].partition("=")
            section, dot, inner_name = name.partition(".")
            section = section.replace("-", "_")
            name = section + dot + (inner_name if section == "env_args" else inner_name.replace("-", "_"))
            settings[name] = parse_value(text) if equals else True
        else:
            settings[name] = parse_value(token)
    return settings
