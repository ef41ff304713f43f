"""The result of `explain`. Its JSON form is released: fields can be added, but not changed."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from reconciler.cluster.store import Store
from reconciler.disruption.ledger import restore_limits
from reconciler.disruption.ledger_format import Ledger
from reconciler.disruption.moves import Move
from reconciler.engine.explain import Opinion, explain
from reconciler.engine.plan import PlanRun
from reconciler.guards.limits import Limits
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod
from reconciler.model.workloads import workload_of
from reconciler.placement.devices.usage import devices_now
from reconciler.placement.search import summarize
from reconciler.report.devices import requests_report
from reconciler.report.fields import Json, hold_fields, instance_fields, pause_fields
from reconciler.report.history import UNKNOWN, PastMove
from reconciler.wire.values import Raw


class UnknownPod(Exception):
    """A pod that neither exists nor has a history. Its text is the whole message."""


def explanation_report(
    plan_run: PlanRun,
    ledger: Ledger | None,
    events: list[Raw],
    namespace: str,
    name: str,
    interval: float,
    past: Sequence[PastMove] = (),
) -> Json:
    """Explain one pod. `interval` is the running controller's. Raises UnknownPod."""
    engine, cluster = plan_run.engine, plan_run.engine.accounting.cluster
    neighbours = list(cluster.pods_of(cluster.templates.by_namespace[namespace]))
    pod = next((each for each in neighbours if each.name == name), None)
    history = [
        *_from_events([each for each in events if _is_about(each, namespace, name)], pod),
        *(
            list(_from_record(past, namespace, name, pod))
            or _from_moves(engine.accounting.replacements, namespace, name, pod)
        ),
    ]
    history.sort(key=lambda entry: entry["at"])
    gone = {
        "verdict": "gone",
        "namespace": namespace,
        "name": name,
        "now": show_time(engine.now()),
        "history": history,
    }
    if pod is None:
        if not history:
            raise UnknownPod(_not_found(engine.store, neighbours, namespace, name))
        return gone
    node = cluster.nodes.get(pod.node)
    on_node = devices_now(engine.store, node) if node else {}
    found = explain(plan_run, pod, used_limits(ledger, interval, engine.now()))
    selecting = [each.instance.spec.profile for each in found.opinions if each.verdict != "skipped"]
    report: Json = {
        **gone,
        "verdict": found.verdict,
        "node": pod.node,
        "workload": workload_of(pod),
        "phase": pod.status.phase,
        "ready": pod.status.ready,
        "requests": requests_report(cluster, pod),
        "nodeDevices": {name: count._asdict() for name, count in sorted(on_node.items())},
        "ledger": ledger is not None,
        "paused": [pause_fields(each) for each in engine.pauses() if each.profile in (None, *selecting)],
        "strategies": list(map(opinion_report, found.opinions)),
        "nodes": _nodes(found.refusals),
    }
    return report


def used_limits(ledger: Ledger | None, interval: float, now: float) -> Limits | None:
    """The limits as the running controller has used them."""
    if not ledger:
        return None
    restore_limits(running := Limits(interval), ledger, now)
    return running


def opinion_report(opinion: Opinion) -> Json:
    return {
        **instance_fields(opinion.instance),
        "verdict": opinion.verdict,
        "facts": opinion.facts,
        "holds": list(map(hold_fields, opinion.holds)),
        "waits": list(map(hold_fields, opinion.later)),
        "destination": opinion.destination,
        "steps": list(map(str, opinion.steps)),
        "deadline": show_time(opinion.deadline) if opinion.deadline else None,
        "obstacle": opinion.instance.cannot_act_reason,
    }


def _nodes(refusals: dict[str, str | None]) -> Json:
    counts = Counter(rule for rule in refusals.values() if rule)
    refused: dict[str, list[str]] = {
        rule: [] for rule in sorted(counts, key=lambda rule: (-counts[rule], rule))
    }
    fitting: list[str] = []
    for node, rule in sorted(refusals.items()):
        (refused[rule] if rule else fitting).append(node)
    return {"summary": summarize(counts, len(refusals), len(fitting)), "fitting": fitting, "refused": refused}


def _is_about(event: Raw, namespace: str, name: str) -> bool:
    return (event["metadata"].get("namespace", namespace), event["regarding"].get("name", name)) == (
        namespace,
        name,
    )


def _from_record(past: Iterable[PastMove], namespace: str, name: str, pod: Pod | None) -> Iterator[Json]:
    for move in past:
        how = f"from {move.node} by {move.strategy}" + (f": {move.reason}" if move.reason else "")
        if pod and move.replacement_uid == pod.uid:
            what = f"it replaces {move.pod}, evicted {how}"
        elif (move.namespace, move.pod) != (namespace, name):
            continue
        elif move.outcome == "undone":
            what = f"its move off {move.node} was undone: {move.why}"
        elif "evict" not in move.steps.split() and move.steps:
            what = f"its move off {move.node} was called off: {move.why}"
        else:
            what = f"evicted {how}{_landing(move.landed, is_unknown=move.outcome == UNKNOWN)}"
        yield {"at": show_time(move.at), "source": "record", "what": what}


def _from_events(events: list[Raw], pod: Pod | None) -> Iterator[Json]:
    for event in events:
        what = f"{event.get('reason')}: {event.get('note')}"
        if pod and event["regarding"].get("uid") not in (None, pod.uid):
            what += " (an earlier pod of this name)"
        yield {"at": event["metadata"]["creationTimestamp"], "source": "event", "what": what}


def _from_moves(moves: Iterable[Move], namespace: str, name: str, pod: Pod | None) -> Iterator[Json]:
    for move in moves:
        evicted = f"evicted{f' from {move.source}' if move.source else ''} by {move.instance}"
        if pod and move.replacement == pod.uid and not move.uncertain:
            what = f"it replaces {move.name}, {evicted}"
        elif move.name == name and move.workload.startswith(f"{namespace}/"):
            what = evicted + _landing("" if move.uncertain else move.landed, is_unknown=move.uncertain)
        else:
            continue
        yield {"at": show_time(move.at), "source": "ledger", "what": what}


def _landing(node: str, is_unknown: bool) -> str:
    if node:
        return f"; its replacement landed on {node}"
    return "; where its replacement landed is unknown" if is_unknown else ""


def _not_found(store: Store, neighbours: list[Pod], namespace: str, name: str) -> str:
    elsewhere = sorted({str(each) for each in store.pods.values() if each.name == name})
    names = sorted(each.name for each in neighbours)
    replicas = [each for each in names if each.startswith(f"{name}-")]  # A workload's name was given.
    close = replicas[:3] or difflib.get_close_matches(name, names)
    guesses = elsewhere[:3] or [f"{namespace}/{each}" for each in close]
    return (
        f"there is no pod {namespace}/{name}, and no record of its eviction was found.{did_you_mean(guesses)}"
    )


def did_you_mean(guesses: Sequence[str]) -> str:
    return f" Did you mean {' or '.join(guesses)}?" if guesses else ""
