"""The command `envs`."""

from argparse import Namespace

from sise_lightning.cli.command import Command, Result


def _run_command(_: Namespace) -> Result:
    from sise_lightning.utils.plugins import list_plugins

    plugins = list_plugins()
    lines = [f"{plugin.name:<24} {plugin.package:<20} {plugin.target}" for plugin in plugins]
    return Result([plugin._asdict() for plugin in plugins], "\n".join(lines))


COMMAND = Command("List the installed environments.", lambda _: None, _run_command)
