"""The `plan` command."""

from typing import Any

import click
import orjson

from reconciler.cli.flags import GoCommand
from reconciler.cli.inputs import input_options, load_inputs
from reconciler.engine import one_pass
from reconciler.engine.worker import Worker
from reconciler.model.pods import Pod


def _entry(pod: Pod, worker: Worker, reason: str) -> dict[str, Any]:
    who = {"namespace": pod.namespace, "name": pod.name, "node": pod.node}
    return {**who, "profile": worker.profile, "strategy": worker.name, "id": worker.id, "reason": reason}


@click.command(cls=GoCommand)
@input_options
@click.option("-o", "--output", type=click.Choice(["json"]), default="json")
def plan(**flags: Any) -> None:
    """Show what one pass would evict and hold. Evicts nothing."""
    made = one_pass.plan(load_inputs(flags).engine)
    evictions = [
        {**_entry(each.pod, each.worker, each.proposal.reason), "destination": each.destination}
        for each in made.evictions
    ]
    held = [
        {**_entry(each.pod, each.worker, each.reason), "heldBy": each.hold.guard, "why": each.hold.why}
        for each in made.held
    ]
    click.echo(orjson.dumps({"evictions": evictions, "held": held}, option=orjson.OPT_INDENT_2))
