"""The `clean-up` command."""

from collections.abc import Mapping
from typing import Any

import anyio
import click

from reconciler.cli.flags import GoCommand, connection_options
from reconciler.cli.terminal import printable, write


@click.command("clean-up", cls=GoCommand)
@click.option("--dry-run", is_flag=True, help="Only list what would be undone.")
@click.option(
    "--installation", metavar="NAMESPACE/LEASE", help="Undo only what the controller with this Lease wrote."
)
@connection_options
def clean_up(dry_run: bool, installation: str | None, **flags: Any) -> None:
    """Remove our soft taints, and put back released pods.

    A running controller does this by itself. Use it once that is gone, or has lost its permissions.
    """
    if installation is not None and not all(installation.partition("/")):
        raise click.UsageError("--installation must be like kube-system/descheduler.")
    results = anyio.run(_clean_up, flags, installation, dry_run)
    if not results:
        whose = f" by {installation}" if installation else ""
        write(f"No node has our taint, and no pod is released{whose}.")
    if not all(results):
        raise click.ClickException("not everything could be undone; mend the cause and run it again")


async def _clean_up(flags: Mapping[str, Any], installation: str | None, dry_run: bool) -> list[bool]:
    # These are imported here, so that listing the commands loads no HTTP client.
    from reconciler.cli.options import connection_from
    from reconciler.kube.clean_up import clean_up
    from reconciler.kube.client import connect

    results = []
    async with connect(connection_from(flags)) as client:
        async for sentence, succeeded in clean_up(client, installation, dry_run):
            click.echo(printable(sentence), err=not succeeded)
            results.append(succeeded)
    return results
