"""The two programs. Each command is imported when it is used, so that `plan` starts quickly."""

import sys
from importlib import import_module

import click

from reconciler import __version__

_COMMANDS = {
    "run": "run",
    "plan": "plan",
    "explain": "explain",
    "pause": "pause",
    "resume": "pause",
    "clean-up": "clean_up",
    "check": "check",
    "convert": "check",
    "demo": "demo",
}


class _Commands(click.Group):
    """A group that imports each command only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return self.commands.get(cmd_name)
        module = import_module(f"reconciler.cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        if ctx.resilient_parsing:
            # Completion reads unfinished lines, which our Go-style parser would refuse.
            return click.Command(cmd_name, params=command.params, help=command.help)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def reconciler() -> None:
    """An event-driven Kubernetes descheduler that evicts only when it helps."""


@reconciler.command()
def version() -> None:
    """Print the version."""
    click.echo(f"descheduler-reconciler {__version__}")


@reconciler.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    Load it with: source <(reconciler completion bash)
    """
    from click.shell_completion import shell_complete

    shell_complete(reconciler, {}, "reconciler", "_RECONCILER_COMPLETE", f"{shell}_source")


def descheduler() -> None:
    """`reconciler run` under upstream's name, with upstream's defaults."""
    if sys.argv[1:2] == ["version"]:
        version(sys.argv[2:])
    else:
        import_module("reconciler.cli.run").descheduler()
