"""Pods' templates by what they hold: namespace, labels, owner, and the rules that they carry."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

from reconciler.cluster.indexes import SMALL, Groups, GroupsView, SelectorIndex, count
from reconciler.model.objects import Namespace
from reconciler.model.owners import Owner
from reconciler.model.pods import PodTerm, Spread, Template, Topology
from reconciler.model.roles import Gang
from reconciler.model.selectors import Labels, Selector
from reconciler.model.systems import REPLICA_SET

R = TypeVar("R", bound=PodTerm | Spread)


def is_of_replica_set(template: Template) -> bool:
    return template.controlled and template.owners[0].system is REPLICA_SET


class _Carriers(Groups[R, Template]):
    """The templates that carry each rule. It keeps `selectors` filled with the rules that some carry."""

    def __init__(self, selectors: SelectorIndex[R]) -> None:
        super().__init__()
        self._selectors = selectors

    def add(self, key: R, value: Template) -> None:
        if key not in self:
            self._selectors.add(_namespaces(key), key.selector, key)
        super().add(key, value)

    def discard(self, key: R, value: Template) -> None:
        super().discard(key, value)
        if key not in self:
            self._selectors.discard(_namespaces(key), key.selector, key)


class Templates:
    """The templates that are in use, by a pod or by any overlay's booking. It can only be read.

    Selectors are matched against templates, so ten replicas cost one match.
    """

    by_namespace: GroupsView[str, Template]
    by_owner: GroupsView[Owner, Template]
    by_workload: GroupsView[str, Template]
    by_gang: GroupsView[Gang, Template]  # This has only the gangs of the known systems.
    by_replica_set: GroupsView[str, Template]  # The key is its name, in any namespace.
    by_claim: GroupsView[tuple[str, str], Template]
    by_anti_affinity: GroupsView[PodTerm, Template]
    by_scored_term: GroupsView[PodTerm, Template]
    by_spread: GroupsView[Spread, Template]
    spreads_over: GroupsView[Topology, Spread]
    # For each namespace, these have a term that selects namespaces by label.
    selecting_namespaces: GroupsView[str, Template]

    def __init__(self, namespaces: Mapping[str, Namespace]) -> None:
        self._namespaces = namespaces
        # This goes by namespace, label key and value. It has only the keys that a selector has asked for.
        self._by_label: dict[str, dict[str, Groups[str, Template]]] = {}
        self._repellers: SelectorIndex[PodTerm] = SelectorIndex()
        self._scoring: SelectorIndex[PodTerm] = SelectorIndex()
        self._spreads: SelectorIndex[Spread] = SelectorIndex()

    def selected(self, namespace: str, selector: Selector) -> Iterator[Template]:
        candidates: Iterable[Template] = self.by_namespace[namespace]
        fewest = len(self.by_namespace[namespace])
        # Charts share labels such as `component`, so the rarest label narrows the search.
        for key, _, values in selector.anchors() if candidates else ():
            by_value = self._label_index(namespace, key)
            groups = [by_value[value] for value in values]
            if (size := sum(map(len, groups))) <= fewest:
                candidates, fewest = chain.from_iterable(groups), size
        return (template for template in candidates if selector.matches(template.labels))

    def selected_by(self, term: PodTerm) -> Iterator[Template]:
        for namespace in self.namespaces_of(term):
            yield from self.selected(namespace, term.selector)

    def namespaces_of(self, term: PodTerm) -> Collection[str]:
        if term.namespace_selector is None:
            return term.namespaces
        return {*term.namespaces, *(name for name in self.by_namespace if self._covers(term, name))}

    def selects(self, term: PodTerm, template: Template) -> bool:
        return self._covers(term, template.namespace) and term.selector.matches(template.labels)

    def terms_against(self, template: Template) -> Iterator[PodTerm]:
        """The anti-affinity terms, of any pod, that select this template."""
        candidates = self._repellers.candidates(template.namespace, template.labels)
        return (term for term in candidates if self.selects(term, template))

    def terms_scoring(self, template: Template) -> Iterator[PodTerm]:
        """The scored terms, of any pod, that select this template."""
        candidates = self._scoring.candidates(template.namespace, template.labels)
        return (term for term in candidates if self.selects(term, template))

    def spreads_counting(self, template: Template) -> Iterator[Spread]:
        candidates = self._spreads.candidates(template.namespace, template.labels)
        return (spread for spread in candidates if spread.selector.matches(template.labels))

    def _covers(self, term: PodTerm, namespace: str) -> bool:
        if namespace in term.namespaces:
            return True
        known = self._namespaces.get(namespace)
        labels: Labels = known.labels if known else {}
        selector = term.namespace_selector
        return selector is not None and selector.matches(labels)

    def _label_index(self, namespace: str, key: str) -> Groups[str, Template]:
        by_key = self._by_label.setdefault(namespace, {})
        if key not in by_key:
            by_value = by_key[key] = Groups()
            for template in self.by_namespace[namespace]:
                if key in template.labels:
                    by_value.add(template.labels[key], template)
        return by_key[key]


class TemplateIndex(Templates):
    """The templates that are in use, with the means to add and remove them."""

    def __init__(self, namespaces: Mapping[str, Namespace]) -> None:
        super().__init__(namespaces)
        self._more_users: dict[Template, int] = {}  # It does not count a template's first user.
        self.by_namespace: Groups[str, Template] = Groups()
        self.by_owner: Groups[Owner, Template] = Groups()
        self.by_workload: Groups[str, Template] = Groups()
        self.by_gang: Groups[Gang, Template] = Groups()
        self.by_replica_set: Groups[str, Template] = Groups()
        self.by_claim: Groups[tuple[str, str], Template] = Groups()
        self.by_anti_affinity: Groups[PodTerm, Template] = _Carriers(self._repellers)
        self.by_scored_term: Groups[PodTerm, Template] = _Carriers(self._scoring)
        self.by_spread: Groups[Spread, Template] = _Carriers(self._spreads)
        self.spreads_over: Groups[Topology, Spread] = Groups()
        self.selecting_namespaces: Groups[str, Template] = Groups()

    def shared(self, template: Template) -> Template:
        """An equal template that is in use, or else one that has the same strings as its owner's others."""
        known = self.by_owner[template.owners[0]] if template.owners else ()
        for each in islice(known, SMALL):  # If an owner has many templates, no two of its pods share one.
            if each.equals(template):
                return each
        sibling = next(iter(known), None)
        return template.sharing_with(sibling) if sibling else template

    def retain(self, template: Template) -> None:
        if template in self.by_namespace[template.namespace]:
            count(self._more_users, template, 1)
            return
        for groups, key in self._entries(template):
            groups.add(key, template)
        for spread in template.needs.spread:
            self.spreads_over.add(spread.topology, spread)

    def release(self, template: Template) -> None:
        if template in self._more_users:
            count(self._more_users, template, -1)
            return
        for groups, key in self._entries(template):
            groups.discard(key, template)
        for spread in template.needs.spread:
            if spread not in self.by_spread:
                self.spreads_over.discard(spread.topology, spread)
        if template.namespace not in self.by_namespace:
            self._by_label.pop(template.namespace, None)

    def prune(self) -> None:
        """Stop indexing the label keys that no pod of the namespace has."""
        for by_key in self._by_label.values():
            for key in [key for key, by_value in by_key.items() if not by_value]:
                del by_key[key]

    def compact_labels(self) -> None:
        for by_key in self._by_label.values():
            for by_value in by_key.values():
                by_value.compact()

    def _entries(self, template: Template) -> Iterator[tuple[Groups[Any, Template], Hashable]]:
        """Each index that lists the template, with its key there."""
        needs, namespace = template.needs, template.namespace
        yield self.by_namespace, namespace
        for key, by_value in self._by_label.get(namespace, {}).items():
            if key in template.labels:
                yield by_value, template.labels[key]
        for owner in template.owners:
            yield self.by_owner, owner
        if template.workload:
            yield self.by_workload, template.workload
        if template.role.gang:
            yield self.by_gang, template.role.gang
        if is_of_replica_set(template):
            yield self.by_replica_set, template.owners[0].name
        for claim in template.claims:
            yield self.by_claim, (namespace, claim)
        for term in needs.anti_affinity:
            yield self.by_anti_affinity, term
        for _, term in needs.scored_terms:
            yield self.by_scored_term, term
        for spread in needs.spread:
            yield self.by_spread, spread
        for term in (*needs.anti_affinity, *needs.affinity, *(term for _, term in needs.preferred_terms)):
            if term.namespace_selector is not None:
                yield self.selecting_namespaces, namespace


def _namespaces(rule: PodTerm | Spread) -> Iterable[str | None]:
    if isinstance(rule, Spread):
        return [rule.namespace]
    return rule.namespaces if rule.namespace_selector is None else [None]
