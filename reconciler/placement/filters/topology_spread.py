"""The rule of the spread constraints that say DoNotSchedule: a pod's own, or else its scheduler's."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from reconciler.cluster.changes import Field, KindChange
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNodeChanged,
    OwnerChanged,
    PeersChanged,
    ServiceChanged,
    WakeCondition,
    unkeyed,
)
from reconciler.model import schedulers
from reconciler.model.nodes import Node
from reconciler.model.pods import Booking, Pod, Spread, Template
from reconciler.model.selectors import EVERYTHING
from reconciler.placement.default_spread import DefaultSelector, listed_topology, spreading_owner
from reconciler.placement.filters.base import Filter, cannot_be_judged
from reconciler.placement.room import Room
from reconciler.placement.schedulers import scheduler_of

SPREAD = "topology spread"
DEFAULT_SPREAD = "its scheduler's default topology spread"

AnyServiceChanged = unkeyed(KindChange, lambda change: change.field is Field.SERVICE)


class TopologySpread(Filter):
    """With the pod, the node's domain must stay within maxSkew of the emptiest domain."""

    plugins = (schedulers.SPREAD,)
    remedy = "permission to read Services"

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(_hard_spreads(cluster, pod.template))

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> Hashable:
        """The domains that have one pod fewer once it has gone."""
        if not (spreads := _hard_spreads(cluster, pod.template)) or not (node := cluster.nodes.get(pod.node)):
            return None
        return tuple(each.topology.domain_of(node) for each in spreads)

    def unjudgeable(self) -> str | None:
        if self._has_own or self.cluster.knows_services or spreading_owner(self.pod.template):
            return None
        return "its scheduler's default spread constraints go by Services, and none is known"

    def refusal(self, node: Node, room: Room | None) -> str | None:
        for spread, counts, most in self._constraints:
            domain = node.labels.get(spread.topology.key)
            if domain is None or counts[domain] > most:
                return SPREAD if self._has_own else DEFAULT_SPREAD
        return None if self._constraints or not (why := self.unjudgeable()) else cannot_be_judged(why)

    def wakes(self) -> Iterator[WakeCondition]:
        if self.unjudgeable():
            yield AnyServiceChanged()
            return
        yield from (AnyNodeChanged(), PeersChanged(self.pod.namespace))
        if not self._has_own:
            yield ServiceChanged(self.pod.namespace)
            if owner := spreading_owner(self.pod.template):
                yield OwnerChanged(owner)

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        for spread, counts, _ in self._constraints:
            more = sum(self._is_counted(each, spread) for each in arrivals)
            if more and (domain := self.cluster.node_index.domains(spread.topology).of_node.get(node.name)):
                after = counts + Counter({domain: more})
                if after[domain] > self._most(spread, after):
                    return True
        return False

    @property
    def _has_own(self) -> bool:
        return bool(self.pod.template.needs.spread)

    @cached_property
    def _default_selector(self) -> DefaultSelector | None:
        return None if self._has_own else DefaultSelector.of(self.cluster, self.pod.template)

    @cached_property
    def _constraints(self) -> list[tuple[Spread, Counter[str], int]]:
        """Each constraint, its pods by domain, and the most that a domain may have and take this one."""
        found = []
        applies = self._has_own or self._default_selector
        for spread in _hard_spreads(self.cluster, self.pod.template) if applies else ():
            of_node = self.cluster.node_index.domains(spread.topology).of_node
            counts = Counter(of_node[name] for name in self._hosts(spread) if name in of_node)
            found.append((spread, counts, self._most(spread, counts)))
        return found

    def _hosts(self, spread: Spread) -> list[str]:
        """The node of each pod and booking that the constraint counts when the replacement is scheduled."""
        cluster, pod, default = self.cluster, self.pod, self._default_selector
        peers: Iterable[Pod | Booking]
        if default:
            templates = default.templates(cluster)
            staying = (
                each for each in cluster.pods_of(templates) if not (each.leaving or each.status.finished)
            )
            peers = (*staying, *cluster.bookings_of(templates))
        else:
            peers = cluster.counted_by(spread)
        names = [each.node for each in peers if each.uid != pod.uid]
        # Releasing a pod takes it out of its owner's selector.
        may_count = self.incoming.overlap and not (default and default.owner)
        if may_count and self._is_counted(pod.template.as_released(), spread):
            names.append(pod.node)
        return names

    def _most(self, spread: Spread, counts: Counter[str]) -> int:
        domains = self.cluster.node_index.domains(spread.topology)
        every_domain_used = len(counts) == len(domains.sizes) >= spread.min_domains
        smallest = min(counts.values()) if every_domain_used else 0
        own = 1 if spread.selector.matches(self.pod.template.labels) else 0
        return smallest + spread.max_skew - own

    def _is_counted(self, template: Template, spread: Spread) -> bool:
        """To the scheduler, an empty selector counts nothing."""
        if default := self._default_selector:
            return default.selects(template)
        is_selected = bool(spread.selector.requirements) and spread.selector.matches(template.labels)
        return is_selected and template.namespace == spread.namespace


def _hard_spreads(cluster: ClusterView, template: Template) -> list[Spread]:
    """Its own hard constraints, or with no constraints at all its scheduler's, which have no selector yet."""
    needs = template.needs
    if needs.spread:
        return [each for each in needs.spread if each.hard]
    hard = [each for each in scheduler_of(cluster, needs).default_spread or () if each.hard]
    return [
        Spread(
            template.namespace,
            EVERYTHING,
            listed_topology(each, hard, needs),
            each.max_skew,
            each.min_domains,
            hard=True,
        )
        for each in hard
    ]
