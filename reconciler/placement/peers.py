"""Finds the pods whose required affinity one pod alone satisfies."""

from collections.abc import Container, Iterator

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod


def dependants(cluster: ClusterView, pod: Pod) -> Iterator[tuple[str, str, Pod]]:
    """The domains, as label and value, in which it is the only partner that a staying pod requires."""
    index, home = cluster.templates, cluster.nodes.get(pod.node)
    for term in index.terms_scoring(pod.template):
        carriers = [each for each in index.by_scored_term[term] if term in each.needs.affinity]
        if not carriers or not home or (value := home.labels.get(term.key)) is None:
            continue
        near = cluster.node_index.with_label(term.key, value)
        partners, needy = (
            [each for each in cluster.pods_of(templates) if _stays_beside(cluster, each, pod, near)]
            for templates in (index.selected_by(term), carriers)
        )
        if needy and not partners:
            yield term.key, value, needy[0]


def _stays_beside(cluster: ClusterView, other: Pod, pod: Pod, near: Container[str]) -> bool:
    going = other.leaving or other.status.finished or other.node in cluster.avoided
    return other.node in near and other.uid != pod.uid and not going
