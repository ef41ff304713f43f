"""What `plan` and `explain` look at: a policy, and a snapshot or one reading of the live cluster."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import structlog

from reconciler.cli.flags import connection_options, lease_name_options, log_options
from reconciler.cli.logs import configure_logs
from reconciler.cli.policy_file import load_policy_file
from reconciler.cli.snapshot import load_snapshot
from reconciler.cluster.store import Store
from reconciler.engine import ledger
from reconciler.engine.engine import Engine
from reconciler.engine.one_pass import planner
from reconciler.model.durations import parse_time
from reconciler.policy.errors import PolicyError
from reconciler.policy.priority import check_priority_classes
from reconciler.policy.resources import merge_resources

log = structlog.get_logger()

Observer = Callable[[str, Mapping[str, Any]], None]  # Sees each live object, with its kind.


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_time(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a time like 2030-01-31T12:00:00Z") from None


def input_options(command: Any) -> Any:
    path = click.Path(path_type=Path)
    for option in (
        log_options,
        lease_name_options,
        connection_options,
        click.option(
            "--no-guards", is_flag=True, help="Turn the guards off; protections, limits and PDBs stay."
        ),
        click.option(
            "--now", metavar="TIME", callback=_time, help="Decide as if it were this time (RFC 3339)."
        ),
        click.option("--snapshot", type=path, help="Read the cluster from this JSON or YAML file."),
        click.option("--policy-config-file", type=path, required=True, help="The policy."),
    ):
        command = option(command)
    return command


@dataclass
class Inputs:
    engine: Engine  # A planner that has not run yet.
    ledger: str | None  # The running controller's, if it could be read.


def load_inputs(flags: Mapping[str, Any], observer: Observer | None = None) -> Inputs:
    configure_logs(flags)
    now = time.time() if flags["now"] is None else flags["now"]
    store, text = Store(lambda: now), None
    try:
        policy, warnings = load_policy_file(flags["policy_config_file"])
        for warning in warnings:
            log.warning("Policy warning", warning=warning)
        if flags["snapshot"]:
            resources = load_snapshot(flags["snapshot"], store)
        else:
            from reconciler.cli.live.reading import read_cluster

            resources, text, server_now = read_cluster(flags, store, policy, observer)
            now = server_now if flags["now"] is None else now
        check_priority_classes(policy, store.priority_classes)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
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
    return Inputs(engine, text)
