"""The `run` command, and its twin `descheduler`."""

from typing import Any

import click

from reconciler.cli.flags import GoCommand, run_options
from reconciler.cli.logs import configure_logs


@click.command(cls=GoCommand)
@run_options
def run(**flags: Any) -> None:
    """Run the controller: watch the cluster, and evict as soon as the policy calls for it."""
    _start(flags, upstream_defaults=False)


@click.command(cls=GoCommand)
@run_options
def descheduler(**flags: Any) -> None:
    """Evict the pods that the policy calls for. Without --descheduling-interval, make one pass."""
    _start(flags, upstream_defaults=True)


def _start(flags: dict[str, Any], upstream_defaults: bool) -> None:
    from reconciler.cli.live.process import run_controller
    from reconciler.cli.options import RunOptions

    options = RunOptions.from_flags(flags, upstream_defaults=upstream_defaults)
    configure_logs(flags)
    run_controller(options)
