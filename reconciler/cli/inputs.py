"""The options that `plan` and `explain` share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from reconciler.cli.flags import connection_options, lease_name_options, log_options
from reconciler.cli.logs import configure_logs
from reconciler.cli.progress import Progress
from reconciler.cli.terminal import counted, printable
from reconciler.cluster.store import Store
from reconciler.model.durations import parse_time
from reconciler.offline.inputs import Inputs, Reading, load_inputs
from reconciler.offline.saved_snapshot import Recording, SnapshotError
from reconciler.policy.load import Loaded
from reconciler.policy.policy import Policy


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        if text is not None and parse_time(text) < 0:
            raise ValueError(text)
        return None if text is None else parse_time(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a time like 2030-01-31T12:00:00Z") from None


def file_name(ctx: click.Context, param: click.Parameter, text: str | None) -> Path | None:
    """Refuse the empty name that an unset shell variable leaves. Path would read it as this directory."""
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
            "--no-guards", is_flag=True, help="Turn the guards off; protections, limits and PDBs stay."
        ),
        click.option(
            "--now", metavar="TIME", callback=_time, help="Decide as if it were this time (RFC 3339)."
        ),
        click.option("--snapshot", **path, help="Read the cluster from this JSON or YAML file."),
        click.option(
            "--policy-config-file", **path, help="The policy. Default: the one that the controller runs."
        ),
    ):
        command = option(command)
    return command


def inputs_from(
    flags: Mapping[str, Any],
    progress: Progress,
    save_to: Path | None = None,
    events_of: Callable[[str], Iterable[tuple[str, str]]] | None = None,
) -> Inputs:
    if flags["snapshot"] and (flags["kubeconfig"] or flags["context"]):
        raise click.UsageError(
            "--snapshot takes the place of a cluster; drop it, or --kubeconfig and --context."
        )
    if flags["snapshot"] and not flags["policy_config_file"]:
        raise click.UsageError("--snapshot needs --policy-config-file.")
    lease = flags["leader_elect_resource_namespace"], flags["leader_elect_resource_name"]

    def read_cluster(store: Store, policy: Policy, recording: Recording | None) -> Reading:
        # These are imported here, so that planning from a snapshot loads no HTTP client.
        from reconciler.cli.options import connection_from
        from reconciler.offline.list_once import list_once

        return list_once(connection_from(flags), lease, events_of, progress, store, policy, recording)

    configure_logs(flags)
    progress("Reading the snapshot" if flags["snapshot"] else "Connecting")
    try:
        inputs = load_inputs(
            flags["policy_config_file"] or _running_policy(flags, lease),
            flags["snapshot"] or read_cluster,
            Recording(save_to) if save_to else None,
            at=flags["now"],
            guards=not flags["no_guards"],
            lease_namespace=flags["leader_elect_resource_namespace"],
        )
    except SnapshotError as error:
        raise click.ClickException(printable(str(error))) from None
    store = inputs.plan_run.engine.store
    progress(f"Reviewing {counted(len(store.pods), 'pod')} on {counted(len(store.nodes), 'node')}")
    return inputs


def _running_policy(flags: Mapping[str, Any], lease: tuple[str, str]) -> Loaded:
    from reconciler.cli.options import connection_from
    from reconciler.offline.list_once import running_policy

    return running_policy(connection_from(flags), lease)
