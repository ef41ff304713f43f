"""The `plan` command."""

from pathlib import Path
from typing import Any

import click

from reconciler.cli.flags import GoCommand
from reconciler.cli.inputs import file_name, input_options, load_inputs
from reconciler.cli.plan_table import print_plan
from reconciler.cli.progress import progress
from reconciler.cli.terminal import print_json
from reconciler.engine import one_pass
from reconciler.engine.engine import Engine
from reconciler.engine.worker import Worker
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod
from reconciler.report.fields import RESOURCES, hold_fields, instance_fields, node_loads, workload_of


@click.command(cls=GoCommand)
@input_options
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="Default: table.")
@click.option("--all", "everything", is_flag=True, help="List every pod and node in the table.")
@click.option(
    "--save-snapshot",
    type=click.Path(dir_okay=False, readable=False),
    callback=file_name,
    help="Also write the fields that decisions read to this file, for a bug report.",
)
def plan(output: str, everything: bool, save_snapshot: Path | None, **flags: Any) -> None:
    """Show what one pass would evict and hold. Evicts nothing."""
    if save_snapshot and save_snapshot.exists():
        for name in ("snapshot", "policy_config_file", "kubeconfig"):
            if flags[name] and Path(flags[name]).exists() and save_snapshot.samefile(flags[name]):
                raise click.UsageError(f"--save-snapshot would overwrite the --{name.replace('_', '-')}.")
    with progress() as tell:
        result = _make(load_inputs(flags, tell, save_to=save_snapshot).engine)
    if output == "json":
        print_json(result)
    else:
        print_plan(result, everything)


def _make(engine: Engine) -> dict[str, Any]:
    before = node_loads(engine.store)
    reviewed = {"nodes": len(engine.store.nodes), "pods": engine.store.pod_count}
    made = one_pass.plan(engine)
    return {
        "evictions": [
            {**_entry(each.pod, each.worker, each.proposal.reason), "destination": each.destination}
            for each in made.evictions
        ],
        "held": [
            {**_entry(each.pod, each.worker, each.reason), **hold_fields(each.hold)} for each in made.held
        ],
        "obstacles": [{**instance_fields(worker), "why": why} for worker, why in made.obstacles],
        "nodes": [
            {"name": name, "before": _shares(before[name]), "after": _shares(after)}
            for name, after in sorted(node_loads(engine.store).items())
            if after != before[name]
        ],
        "reviewed": reviewed,
        "now": show_time(engine.now()),
    }


def _entry(pod: Pod, worker: Worker, reason: str) -> dict[str, Any]:
    who = {"namespace": pod.namespace, "name": pod.name, "node": pod.node, "workload": workload_of(pod)}
    return {**who, **instance_fields(worker), "reason": reason}


def _shares(load: tuple[float, ...]) -> dict[str, float]:
    return {name: round(share, 2) for name, share in zip(RESOURCES, load, strict=True)}
