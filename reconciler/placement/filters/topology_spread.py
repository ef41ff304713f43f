"""The rule of the topology spread constraints that say DoNotSchedule."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import AnyNodeChanged, PeersChanged, WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Spread, Template
from reconciler.placement.filters.base import Filter
from reconciler.placement.room import Room

SPREAD = "topology spread"


class TopologySpread(Filter):
    """With the pod, the node's domain must stay within maxSkew of the emptiest domain."""

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return any(each.hard for each in pod.template.needs.spread)

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> Hashable:
        """The domains that have one pod fewer once it has gone."""
        if not (spreads := pod.template.needs.spread) or not (node := cluster.nodes.get(pod.node)):
            return None
        return tuple(each.topology.domain_of(node) for each in spreads if each.hard)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        for spread, counts, most in self._constraints:
            domain = node.labels.get(spread.topology.key)
            if domain is None or counts[domain] > most:
                return SPREAD
        return None

    def wakes(self) -> Iterable[WakeCondition]:
        return AnyNodeChanged(), PeersChanged(self.pod.namespace)

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        for spread, counts, _ in self._constraints:
            more = sum(_is_counted(each, spread) for each in arrivals)
            if more and (domain := self.cluster.node_index.domains(spread.topology).of_node.get(node.name)):
                after = counts + Counter({domain: more})
                if after[domain] > self._most(spread, after):
                    return True
        return False

    @cached_property
    def _constraints(self) -> list[tuple[Spread, Counter[str], int]]:
        """Each constraint, its pods by domain, and the most that a domain may have and take this one."""
        pod, found = self.pod, []
        for spread in (each for each in pod.template.needs.spread if each.hard):
            of_node = self.cluster.node_index.domains(spread.topology).of_node
            names = [each.node for each in self.cluster.counted_by(spread) if each.uid != pod.uid]
            if self.incoming.overlap and _is_counted(pod.template.as_released(), spread):
                names.append(pod.node)
            counts = Counter(of_node[name] for name in names if name in of_node)
            found.append((spread, counts, self._most(spread, counts)))
        return found

    def _most(self, spread: Spread, counts: Counter[str]) -> int:
        domains = self.cluster.node_index.domains(spread.topology)
        every_domain_used = len(counts) == len(domains.sizes) >= spread.min_domains
        smallest = min(counts.values()) if every_domain_used else 0
        own = 1 if spread.selector.matches(self.pod.template.labels) else 0
        return smallest + spread.max_skew - own


def _is_counted(template: Template, spread: Spread) -> bool:
    """To the scheduler, an empty selector counts nothing."""
    is_selected = bool(spread.selector.requirements) and spread.selector.matches(template.labels)
    return is_selected and template.namespace == spread.namespace
