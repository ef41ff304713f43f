"""The `history` command."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import anyio
import click

from reconciler.cli.flags import (
    DURATION,
    GoCommand,
    connection_options,
    lease_name_options,
    namespace_name,
    namespace_option,
)
from reconciler.cli.phrases import Entry, instance_name, landing
from reconciler.cli.savings_text import print_removed
from reconciler.cli.terminal import Page, Row, Styled, counted, print_json, printable
from reconciler.report.fields import Json, is_known_kind
from reconciler.report.history import Filter

_STYLES = {"helped": "green", "futile": "red", "undone": "yellow", "stuck": "red"}


@click.command(cls=GoCommand)
@click.argument("subject", metavar="[NAMESPACE[/WORKLOAD]]", default="")
@click.option("--since", **DURATION, help="Only this last while, such as 12h. Default: all.")
@click.option("--node", metavar="NAME", default="", help="Only this node, and the moves off it or onto it.")
@namespace_option("Only this namespace. The argument is then the workload.")
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="Default: table.")
@lease_name_options
@connection_options
def history(
    subject: str, since: float | None, node: str, namespace: str | None, output: str, **flags: Any
) -> None:
    """List past moves: why each was made, where it landed, and whether it helped.

    WORKLOAD is a name like web, or has its kind, like deployment/web. Without a namespace, the nodes that
    were emptied and then removed are listed too.
    """
    namespace_from_subject = namespace is None and bool(subject)
    if namespace is None:
        namespace, _, subject = subject.partition("/")
        try:
            namespace = namespace_name(namespace) if namespace or subject else ""
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="NAMESPACE") from None
    elif not is_known_kind(namespace):
        subject = subject.removeprefix(f"{namespace}/")
    result = anyio.run(_read, flags, since, Filter(0.0, namespace, subject, node.rpartition("/")[2]))
    if result["note"]:
        click.echo(printable(result["note"]), err=True)
    if not result["moves"] and namespace_from_subject and (not subject or is_known_kind(namespace)):
        hint = "for anything else, write NAMESPACE/WORKLOAD, -n NAMESPACE KIND/NAME, or --node NAME"
        click.echo(f"{namespace} was taken for a namespace; {hint}.", err=True)
    if output == "json":
        print_json(result)
        return
    page = Page()
    if moves := result["moves"]:
        page.table(move_rows(moves))
        page.line()
    outcomes = ", ".join(
        f"{count:,} {name}" for name, count in Counter(each["outcome"] for each in moves).items()
    )
    page.line(f"{counted(len(moves), 'move')}: {outcomes}." if moves else "No move matches.", "bold")
    if result["removed"]:
        print_removed(page, result["removed"], result["savings"])
    page.show()


def move_rows(moves: Sequence[Entry]) -> list[Row]:
    rows: list[Row] = [[Styled(title, "dim") for title in ("TIME", "POD", "FROM", "TO", "OUTCOME")]]
    for each in moves:
        outcome = Styled(
            ": ".join(filter(None, (each["outcome"], each["why"]))), _STYLES.get(each["outcome"], "")
        )
        rows.append(
            [each["at"], f"{each['namespace']}/{each['pod']}", each["node"] or "-", landing(each), outcome]
        )
        why = instance_name(each) + (f": {each['reason']}" if each["reason"] else "")
        rows.append(["", Styled(why + (f" (trigger: {each['trigger']})" if each["trigger"] else ""), "dim")])
    return rows


async def _read(flags: Mapping[str, Any], since: float | None, wanted: Filter) -> Json:
    # These are imported here, so that listing the commands loads no HTTP client.
    from reconciler.cli.options import connection_from
    from reconciler.engine.clock import SteadyClock
    from reconciler.kube.client import connect
    from reconciler.offline.past_moves import read_history

    lease = flags["leader_elect_resource_namespace"], flags["leader_elect_resource_name"]
    async with connect(connection_from(flags)) as client:
        # The controller dates its moves by this clock. The Date header alone can be half a second off.
        clock = SteadyClock()
        clock.follow(client.server_now())
        now = clock.now()
        return await read_history(
            client, lease, wanted._replace(since=0.0 if since is None else now - since), now
        )
