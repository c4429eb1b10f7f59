"""The `--env_args.NAME` options of the commands that take no other setting."""

from argparse import Namespace
from typing import Any

from sise_lightning.utils.errors import InputError

ENV_ARGS_HELP = "Arguments for the environment are --env_args.NAME VALUE."


def get_env_args(arguments: Namespace) -> dict[str, Any]:
    from sise_lightning.config.loading import make_config

    for name in arguments.settings:
        if name.partition(".")[0] != "env_args":
            raise InputError(f"Unknown option '--{name}'. See `sise {arguments.command} --help`.")
    return make_config(None, arguments.settings).env_args
