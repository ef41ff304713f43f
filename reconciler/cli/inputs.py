"""What `plan` and `explain` look at: a policy, and a snapshot or one reading of the live cluster."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import structlog

from reconciler.cli.flags import connection_options, lease_name_options, log_options
from reconciler.cli.logs import configure_logs
from reconciler.cli.progress import Progress
from reconciler.cli.terminal import counted, printable
from reconciler.cluster.store import Store
from reconciler.engine import ledger
from reconciler.engine.engine import Engine
from reconciler.engine.one_pass import planner
from reconciler.model.durations import parse_time
from reconciler.offline.errors import SnapshotError
from reconciler.offline.load_observer import LoadObserver
from reconciler.offline.saved_snapshot import Recording
from reconciler.offline.snapshot import read_snapshot
from reconciler.policy.errors import PolicyError
from reconciler.policy.file import load_policy_file
from reconciler.policy.priority import check_priority_classes
from reconciler.policy.resources import merge_resources

log = structlog.get_logger()


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        if text is not None and parse_time(text) < 0:
            raise ValueError(text)
        return None if text is None else parse_time(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a time like 2030-01-31T12:00:00Z") from None


def file_name(ctx: click.Context, param: click.Parameter, text: str | None) -> Path | None:
    """An unset shell variable leaves an empty name, which Path would read as this directory."""
    if text == "":
        raise click.BadParameter("it is empty.")
    return None if text is None else Path(text)


def input_options(command: Any) -> Any:
    path: dict[str, Any] = {"type": click.Path(), "callback": file_name}
    for option in (
        log_options,
        lease_name_options,
        connection_options,
        click.option(
            "--no-guards", is_flag=True, help="TimeSlice the guards off; protections, limits and PDBs stay."
        ),
        click.option(
            "--now", metavar="TIME", callback=_time, help="Decide as if it were this time (RFC 3339)."
        ),
        click.option("--snapshot", **path, help="Read the cluster from this JSON or YAML file."),
        click.option("--policy-config-file", **path, required=True, help="The policy."),
    ):
        command = option(command)
    return command


@dataclass
class Inputs:
    engine: Engine  # A planner that has not run yet.
    ledger: str | None  # The running controller's, if it could be read.
    events: list[dict[str, Any]]  # Ours, about the pod that was asked for.


def load_inputs(
    flags: Mapping[str, Any],
    progress: Progress,
    save_to: Path | None = None,
    events_of: tuple[str, str] | None = None,
) -> Inputs:
    if flags["snapshot"] and (flags["kubeconfig"] or flags["context"]):
        raise click.UsageError(
            "--snapshot takes the place of a cluster; drop it, or --kubeconfig and --context."
        )
    configure_logs(flags)
    now = time.time() if flags["now"] is None else flags["now"]
    store, text = Store(lambda: now), None
    events: list[dict[str, Any]] = []
    observer = LoadObserver(progress, Recording(save_to) if save_to else None)
    try:
        policy, warnings = load_policy_file(flags["policy_config_file"])
        for warning in warnings:
            log.warning("Policy warning", warning=warning)
        if flags["snapshot"]:
            progress("Reading the snapshot")
            snapshot = read_snapshot(flags["snapshot"])
            if snapshot.header:
                text = snapshot.header.ledger
                now = snapshot.header.now if flags["now"] is None else now
            resources = snapshot.fill(store, observer)
        else:
            from reconciler.cli.errors import plain_errors
            from reconciler.cli.options import connection_from
            from reconciler.offline.list_once import read_cluster

            progress("Connecting")
            lease = flags["leader_elect_resource_namespace"], flags["leader_elect_resource_name"]
            with plain_errors():
                resources, text, events, server_now = read_cluster(
                    connection_from(flags), lease, store, policy, observer, events_of
                )
            now = server_now if flags["now"] is None else now
        if observer.recording:  # Before anything is decided, so that a crash can be reported too.
            observer.recording.save(store, now, text)
        check_priority_classes(policy, store.priority_classes)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
    except SnapshotError as error:
        raise click.ClickException(printable(str(error))) from None
    progress(f"Reviewing {counted(len(store.pods), 'pod')} on {counted(len(store.nodes), 'node')}")
    policy, verdicts = merge_resources(policy, resources)
    for verdict in verdicts.values():
        if not verdict.accepted:
            log.warning("Policy refused", source="resource", error=verdict.message)
    engine = planner(store, policy, lambda: now, guards=not flags["no_guards"])
    if text:
        try:
            ledger.restore(engine.accounts, text, now, with_limits=False)
        except ledger.LedgerError as error:
            log.warning("Ignoring the ledger", why=str(error))
            text = None
    return Inputs(engine, text, events)
