"""The score for the spread constraints that say ScheduleAnyway, the pod's own or its scheduler's defaults."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import ADMITTED, SchedulingSpec, Template, Topology
from reconciler.model.schedulers import SPREAD, SchedulerProfile
from reconciler.placement.columns import Columns, Rows, shared
from reconciler.placement.default_spread import DefaultSelector, listed_topology
from reconciler.placement.scores.base import Moment, OldPod, Score, Scores, depends_on_binding

HOSTNAME = "kubernetes.io/hostname"
_SYSTEM_SKEWS = {HOSTNAME: 3, "topology.kubernetes.io/zone": 5}

# This has a node's label for each constraint, or None if it lacks it. Every hostname is given as "".
Domains = tuple[str | None, ...]


class Constraint(NamedTuple):
    """A constraint that is scored."""

    key: str
    max_skew: int
    counts: dict[str, int]  # It has the counted pods by domain. For the hostname, a domain is a node's name.


@dataclass
class PodTopologySpread(Score):
    """The node whose domains have the fewest counted pods gets 100."""

    name = SPREAD

    constraints: list[Constraint]
    needs_every_key: bool  # A node that lacks a key gets 0. The system's defaults skip just that constraint.
    is_known: bool = True

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        has_own = bool(moment.pod.template.needs.spread)
        constraints = list(_own_constraints(moment) if has_own else _default_constraints(moment))
        needs_every_key = has_own or moment.scheduler.default_spread is not None
        if not constraints:
            return None
        is_known = has_own or not depends_on_binding(moment, moment.cluster.services_of)
        return cls(constraints, needs_every_key, is_known)

    def scores(self, nodes: Columns) -> Scores | None:
        """Nodes with the same domains are scored as one, except those that have a counted pod themselves."""
        if not self.is_known:
            return None
        column = nodes.of_nodes(_domains, tuple(each.key for each in self.constraints))
        alike = Counter(column)
        for domains in [each for each in alike if self.needs_every_key and None in each]:
            del alike[domains]
        weights = [_weight(index, each.key, alike) for index, each in enumerate(self.constraints)]
        by_host = next((each.counts for each in self.constraints if each.key == HOSTNAME), {})
        hosts = [place for place in nodes.places_of(by_host) if column[place] in alike]
        of_hosts = {}
        for place, node in zip(hosts, nodes.nodes_at(hosts), strict=True):
            of_hosts[place] = self._penalty(column[place], weights, node.name)
            alike[column[place]] -= 1
        of_others = {domains: self._penalty(domains, weights, "") for domains, left in alike.items() if left}
        penalties = [*of_hosts.values(), *of_others.values()]
        most, least = max(penalties, default=0), min(penalties, default=0)
        score = {each: 100 * (most + least - each) // most if most else 100 for each in penalties}
        table = {domains: score[penalty] for domains, penalty in of_others.items()}
        scores = list(map(table.get, column, repeat(0)))
        for place, penalty in of_hosts.items():
            scores[place] = score[penalty]
        return scores

    def _penalty(self, domains: Domains, weights: list[float], node: str) -> int:
        total = 0.0
        for (key, max_skew, counts), domain, weight in zip(self.constraints, domains, weights, strict=True):
            if domain is not None:
                total += counts.get(node if key == HOSTNAME else domain, 0) * weight + (max_skew - 1)
        return int(total + 0.5)


def _weight(index: int, key: str, alike: Counter[Domains]) -> float:
    """What a pod weighs under one constraint. That is more, the more domains the scored nodes have."""
    return math.log(2 + (alike.total() if key == HOSTNAME else len({each[index] or "" for each in alike})))


def _domains(nodes: Rows, keys: tuple[str, ...]) -> list[Domains]:
    columns = (
        ["" if key in node.labels else None for node in nodes.nodes]
        if key == HOSTNAME
        else [node.labels.get(key) for node in nodes.nodes]
        for key in keys
    )
    return shared(list(zip(*columns, strict=True)))


def _own_constraints(moment: Moment) -> Iterator[Constraint]:
    template = moment.pod.template
    for each in template.needs.spread:
        if each.hard:
            continue
        hosts = []
        if each.selector.requirements:  # An empty selector counts nothing.
            hosts = _hosts(moment, list(moment.cluster.templates.selected(each.namespace, each.selector)))
            if moment.old is OldPod.RELEASED and each.selector.matches(template.as_released().labels):
                hosts.append(moment.pod.node)
        yield _constraint(moment.cluster, each.topology, each.max_skew, hosts)


def _default_constraints(moment: Moment) -> Iterator[Constraint]:
    cluster, template = moment.cluster, moment.pod.template
    defaults = _soft_defaults(moment.scheduler, template.needs)
    if defaults and (selector := DefaultSelector.of(cluster, template)):
        hosts = _hosts(moment, selector.templates(cluster))
        for topology, max_skew in defaults:
            yield _constraint(cluster, topology, max_skew, hosts)


def _soft_defaults(scheduler: SchedulerProfile, needs: SchedulingSpec) -> list[tuple[Topology, int]]:
    if scheduler.default_spread is None:
        return [(Topology(key, (key,), needs.choice, None), skew) for key, skew in _SYSTEM_SKEWS.items()]
    soft = [each for each in scheduler.default_spread if not each.hard]
    return [(listed_topology(each, soft, needs), each.max_skew) for each in soft]


def _hosts(moment: Moment, templates: list[Template]) -> list[str]:
    """The node of each other pod or booking of these templates that is counted. A terminating pod is not."""
    cluster, uid = moment.cluster, moment.pod.uid
    hosts = [each.node for each in cluster.bookings_of(templates) if each.uid != uid]
    for peer in cluster.pods_of(templates):
        released = moment.leaving and peer.presence is ADMITTED and peer.template.marks.released is not None
        if peer.uid != uid and (released or not peer.leaving) and not peer.status.finished:
            hosts.append(peer.node)
    return hosts


def _constraint(cluster: ClusterView, topology: Topology, max_skew: int, hosts: list[str]) -> Constraint:
    counts: dict[str, int] = {}
    for node in filter(None, map(cluster.nodes.get, hosts)):
        if (domain := node.name if topology.key == HOSTNAME else topology.domain_of(node)) is not None:
            counts[domain] = counts.get(domain, 0) + 1
    return Constraint(topology.key, max_skew, counts)
