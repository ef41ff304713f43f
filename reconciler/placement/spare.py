"""The stand-in pods of `spareCapacity`: room is spare while they would fit."""

from collections.abc import Iterable
from functools import lru_cache

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import NodeChoice, Toleration, Tolerations
from reconciler.model.pods import STAYING, Pod, SchedulingSpec, Status, Template
from reconciler.model.selectors import Selector
from reconciler.settings.spare import MAX_ENTRIES, SpareEntry

NAMESPACE = "spareCapacity"  # No real namespace has a capital letter.
_PENDING = Status(phase="Pending")


def spare_pods(cluster: ClusterView, entries: Iterable[SpareEntry]) -> list[Pod]:
    """`count` pods with no node for each entry, in the policy's order. An entry's pods share a template."""
    pods = []
    for entry in entries:
        template = _template_of(cluster, entry)
        for number in range(1, entry.count + 1):
            name = entry.name if number == 1 else f"{entry.name}-{number}"
            pods.append(Pod(f"{NAMESPACE}/{entry.name}/{number}", name, "", template, _PENDING, STAYING))
    return pods


def is_spare(pod: Pod) -> bool:
    return pod.namespace == NAMESPACE


def _template_of(cluster: ClusterView, entry: SpareEntry) -> Template:
    written = [Toleration(each.key, each.operator, each.value, each.effect) for each in entry.tolerations]
    # The ExtendedResourceToleration admission plugin gives real pods these.
    added = [Toleration(name, "Exists", "", "NoSchedule") for name in entry.amounts if _is_extended(name)]
    claimed = frozenset(name for name in entry.amounts if _is_claimed(cluster, name))
    return _template(entry.name, tuple(entry.amounts.items()), claimed, entry.selector, (*written, *added))


@lru_cache(maxsize=4 * MAX_ENTRIES)  # Templates compare by identity.
def _template(
    entry: str,
    amounts: tuple[tuple[str, int], ...],
    claimed: frozenset[str],
    selector: Selector,
    tolerations: Tolerations,
) -> Template:
    requests = {name: amount for name, amount in amounts if name not in claimed}
    needs = SchedulingSpec(
        requests | {"pods": 1},
        requested_names=tuple(sorted(name for name, _ in amounts)),
        tolerations=tolerations,
        choice=NodeChoice(selector),
        claimed=tuple(pair for pair in amounts if pair[0] in claimed),
        preempts=False,
        scored_requests=(requests.get("cpu", 0), requests.get("memory", 0)),
    )
    return Template(NAMESPACE, {}, needs)


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _is_claimed(cluster: ClusterView, resource: str) -> bool:
    """Whether a DeviceClass serves the resource, and no node lists it.

    This holds on versions whose scheduler cannot serve such a request too: the real pod has a claim there.
    """
    if "/" not in resource or not cluster.devices.classes.serving(resource):
        return False
    return cluster.cached(
        ("no node lists", resource),
        lambda: not any(node.allocatable.get(resource) for node in cluster.nodes.values()),
        cluster.node_index.version,
    )
