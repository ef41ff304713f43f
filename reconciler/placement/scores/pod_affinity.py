"""The score for preferred pod affinity and anti-affinity, the pod's own and that of other pods to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Self

from reconciler.cluster.templates import Templates
from reconciler.model.pods import PodTerm, SchedulingSpec, Template
from reconciler.model.schedulers import POD_AFFINITY, SchedulerProfile
from reconciler.placement.columns import Columns
from reconciler.placement.filters.pod_affinity import widest
from reconciler.placement.scores.base import (
    Moment,
    OldPod,
    Score,
    Scores,
    added,
    depends_on_binding,
    per_value,
)


@dataclass
class InterPodAffinity(Score):
    """The node whose domains have the most credit gets 100, and the one with the least gets 0."""

    name = POD_AFFINITY

    credits: dict[str, dict[str | None, int]]  # It goes by topology key, and then by domain.
    is_known: bool = True

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        own_terms = moment.pod.template.needs.preferred_terms
        if moment.scheduler.ignores_preferred_terms_of_existing_pods and not own_terms:
            return None  # The scheduler then skips the existing pods' required terms too.
        index = moment.cluster.templates
        if index.by_scored_term and depends_on_binding(moment, index.terms_scoring):
            return cls({}, is_known=False)
        if any(_is_ambiguous(index, term) for _, term in own_terms):
            return cls({}, is_known=False)
        credits: dict[str, dict[str | None, int]] = {}
        for key, weight, hosts in _matches(moment):
            for node in filter(None, map(moment.cluster.nodes.get, hosts)):
                if (domain := node.labels.get(key)) is not None:
                    by_domain = credits.setdefault(key, {})
                    by_domain[domain] = by_domain.get(domain, 0) + weight
        return cls(credits) if credits else None

    def scores(self, nodes: Columns) -> Scores | None:
        if not self.is_known:
            return None
        sums = None
        for key, by_domain in self.credits.items():
            sums = added(sums, list(map(by_domain.get, nodes.labels(key), repeat(0))))
        assert sums is not None
        distinct = set(sums)
        least, span = min(distinct), max(distinct) - min(distinct)
        return per_value(lambda each: int(100 * ((each - least) / span)) if span else 0, sums, distinct)


def _is_ambiguous(index: Templates, term: PodTerm) -> bool:
    """Whether the term selects more pods where the scheduler reads it as `widest` does. Not all do."""
    wide = widest(term)
    return wide != term and not all(index.selects(term, each) for each in index.selected_by(wide))


def _matches(moment: Moment) -> Iterator[tuple[str, int, list[str]]]:
    """For each term that applies: its topology key, its weight, and the node of each pod that it credits."""
    index, pod, scheduler = moment.cluster.templates, moment.pod, moment.scheduler
    is_there = moment.old is not OldPod.GONE
    old = pod.template.as_released() if moment.old is OldPod.RELEASED else pod.template
    for weight, term in pod.template.needs.preferred_terms:
        yield term.key, weight, _hosts(moment, index.selected_by(term))
        if is_there and index.selects(term, old):
            yield term.key, weight, [pod.node]
    for term in set(index.terms_scoring(pod.template)):
        for carrier in index.by_scored_term[term]:
            weights = (weight for weight, each in _weighted_terms(carrier.needs, scheduler) if each == term)
            yield term.key, sum(weights), _hosts(moment, [carrier])
    for weight, term in _weighted_terms(old.needs, scheduler) if is_there else ():
        if index.selects(term, pod.template):
            yield term.key, weight, [pod.node]


def _weighted_terms(needs: SchedulingSpec, scheduler: SchedulerProfile) -> list[tuple[int, PodTerm]]:
    """The terms by which an existing pod draws or repels others."""
    return [*needs.preferred_terms, *((scheduler.hard_pod_affinity_weight, term) for term in needs.affinity)]


def _hosts(moment: Moment, templates: Iterable[Template]) -> list[str]:
    """The node of each other pod or booking of these templates."""
    cluster, uid, templates = moment.cluster, moment.pod.uid, list(templates)
    hosts = [each.node for each in cluster.bookings_of(templates) if each.uid != uid]
    for peer in cluster.pods_of(templates):
        if peer.uid != uid and (moment.leaving or not peer.leaving) and not peer.status.finished:
            hosts.append(peer.node)
    return hosts
