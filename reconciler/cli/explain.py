"""The `explain` command."""

from typing import Any

import click

from reconciler.cli.explain_text import print_explanation
from reconciler.cli.flags import DURATION, GoCommand
from reconciler.cli.inputs import input_options, inputs_from
from reconciler.cli.progress import progress
from reconciler.cli.terminal import print_json, printable
from reconciler.report.explanation import UnknownPod, explanation_report


def _pod_name(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, ...]:
    parts = tuple((text or "").split("/"))
    if not ctx.resilient_parsing and (len(parts) != 2 or not all(parts)):
        raise click.BadParameter(f"{text!r} is not a namespace and a pod, like shop/web-1")
    return parts


@click.command(cls=GoCommand)
@click.argument("pod", metavar="NAMESPACE/POD", callback=_pod_name)
@input_options
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@click.option(
    "--descheduling-interval",
    **DURATION,
    default="5m",
    show_default=True,
    help="The running controller's, to tell which limits its ledger shows as used up.",
)
def explain(pod: tuple[str, str], output: str, descheduling_interval: float, **flags: Any) -> None:
    """Say why a pod would be evicted, or why not."""
    with progress() as tell:
        planner, ledger, events = inputs_from(flags, tell, events_of=pod)
        try:
            result = explanation_report(planner, ledger, events, *pod, descheduling_interval)
        except UnknownPod as error:
            raise click.ClickException(printable(str(error))) from None
    if output == "json":
        print_json(result)
    else:
        print_explanation(result)
