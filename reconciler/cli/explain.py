"""The `explain` command."""

import difflib
from collections import Counter
from typing import Any

import click

from reconciler.cli.explain_text import print_explanation
from reconciler.cli.flags import DURATION, GoCommand
from reconciler.cli.inputs import Inputs, input_options, load_inputs
from reconciler.cli.progress import progress
from reconciler.cli.terminal import print_json, printable
from reconciler.cluster.store import Store
from reconciler.engine import explain as explaining
from reconciler.engine import ledger
from reconciler.guards.accounts import Accounts
from reconciler.model.durations import show_time
from reconciler.model.pods import BOOKED, Pod
from reconciler.placement.search import summarize
from reconciler.report.fields import hold_fields, instance_fields, workload_of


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
        result = _explain(load_inputs(flags, tell, events_of=pod), *pod, descheduling_interval)
    if output == "json":
        print_json(result)
    else:
        print_explanation(result)


def _explain(inputs: Inputs, namespace: str, name: str, interval: float) -> dict[str, Any]:
    engine = inputs.engine
    index = engine.store.templates
    neighbours = [
        each for each in index.pods_of(index.by_namespace[namespace]) if each.presence is not BOOKED
    ]
    pod = next((each for each in neighbours if each.name == name), None)
    history = _history(inputs, namespace, name, pod)
    common = {"namespace": namespace, "name": name, "now": show_time(engine.now()), "history": history}
    if pod is None:
        if not history:
            raise click.ClickException(printable(_not_found(engine.store, neighbours, namespace, name)))
        return {"verdict": "gone", **common}
    running = None
    if inputs.ledger:
        # On a store of its own: only the limits are wanted, and restoring moves books room.
        running = Accounts(Store(engine.now), interval)
        ledger.restore(running, inputs.ledger, engine.now())
    found = explaining.explain(engine, pod, running)
    return {
        "verdict": found.verdict,
        **common,
        "node": pod.node,
        "workload": workload_of(pod),
        "phase": pod.status.phase,
        "ready": pod.status.ready,
        "ledger": inputs.ledger is not None,
        "strategies": list(map(_opinion, found.opinions)),
        "nodes": _nodes(found.refusals),
    }


def _opinion(opinion: explaining.Opinion) -> dict[str, Any]:
    return {
        **instance_fields(opinion.worker),
        "verdict": opinion.verdict,
        "facts": opinion.facts,
        "holds": list(map(hold_fields, opinion.holds)),
        "waits": list(map(hold_fields, opinion.later)),
        "destination": opinion.destination,
        "deadline": opinion.deadline and show_time(opinion.deadline),
        "obstacle": opinion.worker.obstacle,
    }


def _nodes(refusals: dict[str, str | None]) -> dict[str, Any]:
    counts = Counter(rule for rule in refusals.values() if rule)
    refused: dict[str, list[str]] = {
        rule: [] for rule in sorted(counts, key=lambda rule: (-counts[rule], rule))
    }
    fitting: list[str] = []
    for node, rule in sorted(refusals.items()):
        (refused[rule] if rule else fitting).append(node)
    return {"summary": summarize(counts, len(refusals), len(fitting)), "fitting": fitting, "refused": refused}


def _history(inputs: Inputs, namespace: str, name: str, pod: Pod | None) -> list[dict[str, str]]:
    """What the controller has said and done, oldest first."""
    entries = []
    for event in inputs.events:
        earlier = pod is not None and event["regarding"].get("uid") not in (None, pod.uid)
        what = f"{event.get('reason')}: {event.get('note')}" + (" (an earlier pod of this name)" * earlier)
        entries.append({"at": event["metadata"]["creationTimestamp"], "source": "event", "what": what})
    for move in inputs.engine.accounts.moves:
        evicted = f"evicted from {move.source} by {move.rule}"
        if pod and move.replacement == pod.uid:
            what = f"it replaces {move.name}, {evicted}"
        elif move.name == name and move.workload.startswith(f"{namespace}/"):
            what = evicted + (f"; its replacement landed on {move.landed}" if move.landed else "")
        else:
            continue
        entries.append({"at": show_time(move.at), "source": "ledger", "what": what})
    return sorted(entries, key=lambda entry: entry["at"])


def _not_found(store: Store, neighbours: list[Pod], namespace: str, name: str) -> str:
    elsewhere = sorted({str(each) for each in store.pods.values() if each.name == name})
    names = sorted(each.name for each in neighbours)
    replicas = [each for each in names if each.startswith(f"{name}-")]  # A workload's name was given.
    close = replicas[:3] or difflib.get_close_matches(name, names)
    guesses = elsewhere[:3] or [f"{namespace}/{each}" for each in close]
    hint = f" Did you mean {' or '.join(guesses)}?" if guesses else ""
    return f"there is no pod {namespace}/{name}, and no record of its eviction was found.{hint}"
