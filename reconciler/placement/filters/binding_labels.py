"""The doubt about a pod that some rule selects by the zone and region labels which binding has added."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import AnyNamespaceChanged, PeersChanged, WakeCondition
from reconciler.model.nodes import ZONE_LABELS, Node
from reconciler.model.pods import Pod, PodTerm, Template
from reconciler.model.versions import Feature
from reconciler.placement.filters.base import Filter, cannot_be_judged
from reconciler.placement.room import Room

_ADDED = frozenset(ZONE_LABELS.values())
_WHY = "a rule selects it by a zone or region label, which its replacement may lack until it is bound"


class BindingLabels(Filter):
    """The other rules judge a replacement by the pod's labels, so those that binding adds must not matter.

    Whether the owner's template has such a label too cannot be told from the pod.
    """

    remedy = "a rule that selects by other labels"

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        template, needs = pod.template, pod.template.needs
        if _ADDED.isdisjoint(template.labels) or not pod.node:
            return False
        has_rules = needs.spread or needs.affinity or cluster.templates.by_anti_affinity
        return bool(has_rules) and cluster.has(Feature.BINDING_ADDS_ZONE_LABELS)

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.node)

    def unjudgeable(self) -> str | None:
        return _WHY if self._labels_matter else None

    def refusal(self, node: Node, room: Room | None) -> str | None:
        return cannot_be_judged(_WHY) if self._labels_matter else None

    def wakes(self) -> Iterable[WakeCondition]:
        if not self._labels_matter:
            return ()
        carriers = self.cluster.templates.by_anti_affinity
        namespaces = {each.namespace for term in self._terms_that_differ for each in carriers[term]}
        return AnyNamespaceChanged(), *map(PeersChanged, namespaces)

    @cached_property
    def _labels_matter(self) -> bool:
        template, needs = self.pod.template, self.pod.template.needs
        # A spread's selector includes its `matchLabelKeys`, which were filled in from the bound pod.
        own = [each.selector for each in needs.spread] + [each.selector for each in needs.affinity]
        differs = any(each.matches(template.labels) != each.matches(self._unbound.labels) for each in own)
        return differs or bool(self._terms_that_differ)

    @cached_property
    def _terms_that_differ(self) -> set[PodTerm]:
        """The anti-affinity terms, of any pod, that select the pod only with those labels or only without."""
        against = self.cluster.templates.terms_against
        return set(against(self.pod.template)) ^ set(against(self._unbound))

    @cached_property
    def _unbound(self) -> Template:
        labels = self.pod.template.labels
        return replace(self.pod.template, labels={key: labels[key] for key in labels.keys() - _ADDED})
