"""The `explain` command."""

from typing import Any

import click

from reconciler.cli.explain_text import print_explanation
from reconciler.cli.flags import DURATION, GoCommand, namespace_option
from reconciler.cli.group_text import print_group
from reconciler.cli.inputs import input_options, inputs_from
from reconciler.cli.phrases import Entry
from reconciler.cli.progress import progress
from reconciler.cli.terminal import print_json, printable
from reconciler.offline.inputs import Inputs
from reconciler.report.explanation import UnknownPod, explanation_report, used_limits
from reconciler.report.fields import is_known_kind, names_kind
from reconciler.report.group_explanation import node_report, workload_report


@click.command(cls=GoCommand)
@click.argument("words", metavar="NAMESPACE/POD | KIND/NAME", nargs=-1, required=True)
@namespace_option("The namespace of a workload or pod. Default: that of the kubeconfig's context.")
@input_options
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@click.option(
    "--descheduling-interval",
    **DURATION,
    default="5m",
    show_default=True,
    help="The running controller's, to tell which limits its ledger shows as used up.",
)
def explain(
    words: tuple[str, ...], namespace: str | None, output: str, descheduling_interval: float, **flags: Any
) -> None:
    """Say why pods would be evicted, or why not.

    It takes a pod, as in shop/web-1; a workload, as in deployment/web -n shop; or a node, as in node/node-1.
    """
    text = "/".join(words)
    parts = text.split("/")
    # The commands print a workload in this form.
    if len(parts) == 3 and all(parts) and namespace in (None, parts[0]):
        namespace, *parts = parts
    elif len(parts) == 2 and parts[0] == namespace and not is_known_kind(parts[0]):
        parts = parts[1:]
    is_bare = bool(namespace) and len(parts) == 1  # It is a pod's name, or else a workload's.
    parts = ["pod", *parts] if is_bare else parts
    if len(parts) != 2 or not all(parts):
        raise click.UsageError(
            f"{text!r} is not a namespace and a pod, like shop/web-1, "
            "or a kind and a name, like deployment/web"
        )
    first, name = parts

    def pods(default: str) -> list[tuple[str, str]]:
        """Return the pods that the argument may name. A namespace that is named like a kind goes first."""
        found = [] if namespace else [(first, name)]
        if names_kind(first, "Pod"):
            found.append((namespace or default, name))
        return found

    with progress() as tell:
        inputs = inputs_from(flags, tell, events_of=pods)
        try:
            result = _report(
                inputs,
                pods(inputs.namespace),
                namespace,
                "" if is_bare else first,
                name,
                descheduling_interval,
            )
        except UnknownPod as error:
            raise click.ClickException(printable(str(error))) from None
    if output == "json":
        print_json(result)
    else:
        (print_group if "pods" in result else print_explanation)(result)


def _report(
    inputs: Inputs, pods: list[tuple[str, str]], namespace: str | None, kind: str, name: str, interval: float
) -> Entry:
    plan_run, ledger, events, default, past = inputs
    missing = None
    for pod in pods:
        try:
            return explanation_report(plan_run, ledger, events, *pod, interval, past)
        except UnknownPod as error:
            missing = error
    running = used_limits(ledger, interval, plan_run.engine.now())
    try:
        if names_kind(kind, "Node"):
            return node_report(plan_run, running, past, name)
        if not names_kind(kind, "Pod"):
            return workload_report(
                plan_run, running, past, namespace or default, f"{kind}/{name}".lstrip("/")
            )
    except UnknownPod:
        if not missing or is_known_kind(kind):
            raise
    assert missing
    raise missing
