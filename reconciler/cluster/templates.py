"""Pods' templates by what they hold: namespace, labels, owner, and the rules that they carry."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice

from reconciler.cluster.indexes import SMALL, Groups, GroupsView, SelectorIndex, count
from reconciler.model.objects import Namespace
from reconciler.model.owners import Owner
from reconciler.model.pods import PodTerm, Spread, Template, Topology
from reconciler.model.roles import Gang
from reconciler.model.selectors import Labels, Selector
from reconciler.model.systems import REPLICA_SET


def is_of_replica_set(template: Template) -> bool:
    return template.controller is not None and template.controller.system is REPLICA_SET


class Templates:
    """The templates that are in use, by a pod or by any overlay's booking. It can only be read.

    Selectors are matched against templates, so ten replicas cost one match.
    """

    by_namespace: GroupsView[str, Template]
    by_owner: GroupsView[Owner, Template]
    by_workload: GroupsView[str, Template]
    by_gang: GroupsView[Gang, Template]  # Only the gangs of the known systems.
    by_replica_set: GroupsView[str, Template]  # By its name, in any namespace.
    by_claim: GroupsView[tuple[str, str], Template]
    by_anti_affinity: GroupsView[PodTerm, Template]
    by_scored_term: GroupsView[PodTerm, Template]
    by_spread: GroupsView[Spread, Template]
    spreads_over: GroupsView[Topology, Spread]
    selecting_namespaces: GroupsView[str, Template]  # By namespace: those with a term that selects by label.

    def __init__(self, namespaces: Mapping[str, Namespace]) -> None:
        self._namespaces = namespaces
        # Only the label keys that some selector has asked for: namespace, key, value.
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
        self._more_users: dict[Template, int] = {}  # Beyond the first.
        self.by_namespace: Groups[str, Template] = Groups()
        self.by_owner: Groups[Owner, Template] = Groups()
        self.by_workload: Groups[str, Template] = Groups()
        self.by_gang: Groups[Gang, Template] = Groups()
        self.by_replica_set: Groups[str, Template] = Groups()
        self.by_claim: Groups[tuple[str, str], Template] = Groups()
        self.by_anti_affinity: Groups[PodTerm, Template] = Groups()
        self.by_scored_term: Groups[PodTerm, Template] = Groups()
        self.by_spread: Groups[Spread, Template] = Groups()
        self.spreads_over: Groups[Topology, Spread] = Groups()
        self.selecting_namespaces: Groups[str, Template] = Groups()

    def shared(self, template: Template) -> Template:
        """An equal template that is in use, or else one that has the same strings as its owner's others."""
        known = self.by_owner[template.owners[0]] if template.owners else ()
        for each in islice(known, SMALL):  # Where an owner has many, they are each pod's own.
            if each.equals(template):
                return each
        sibling = next(iter(known), None)
        return template.sharing_with(sibling) if sibling else template

    def retain(self, template: Template) -> None:
        if template in self.by_namespace[template.namespace]:
            count(self._more_users, template, 1)
        else:
            self._enter(template)

    def release(self, template: Template) -> None:
        if template in self._more_users:
            count(self._more_users, template, -1)
        else:
            self._leave(template)

    def prune(self) -> None:
        """Stop indexing the label keys that no pod of the namespace has."""
        for by_key in self._by_label.values():
            for key in [key for key, by_value in by_key.items() if not by_value]:
                del by_key[key]

    def compact_labels(self) -> None:
        for by_key in self._by_label.values():
            for by_value in by_key.values():
                by_value.compact()

    def _enter(self, template: Template) -> None:
        self.by_namespace.add(template.namespace, template)
        for key, by_value in self._by_label.get(template.namespace, {}).items():
            if key in template.labels:
                by_value.add(template.labels[key], template)
        for owner in template.owners:
            self.by_owner.add(owner, template)
        if template.workload:
            self.by_workload.add(template.workload, template)
        if template.role.gang:
            self.by_gang.add(template.role.gang, template)
        if is_of_replica_set(template):
            self.by_replica_set.add(template.owners[0].name, template)
        for claim in template.claims:
            self.by_claim.add((template.namespace, claim), template)
        needs = template.needs
        for term in needs.anti_affinity:
            if term not in self.by_anti_affinity:
                self._repellers.add(_reach(term), term.selector, term)
            self.by_anti_affinity.add(term, template)
        for _, term in needs.scored_terms:
            if term not in self.by_scored_term:
                self._scoring.add(_reach(term), term.selector, term)
            self.by_scored_term.add(term, template)
        for spread in needs.spread:
            if spread not in self.by_spread:
                self._spreads.add([spread.namespace], spread.selector, spread)
                self.spreads_over.add(spread.topology, spread)
            self.by_spread.add(spread, template)
        for term in (*needs.anti_affinity, *needs.affinity, *(term for _, term in needs.preferred_terms)):
            if term.namespace_selector is not None:
                self.selecting_namespaces.add(template.namespace, template)

    def _leave(self, template: Template) -> None:
        self.by_namespace.discard(template.namespace, template)
        self.selecting_namespaces.discard(template.namespace, template)
        for key, by_value in self._by_label.get(template.namespace, {}).items():
            by_value.discard(template.labels.get(key, ""), template)
        if template.namespace not in self.by_namespace:
            self._by_label.pop(template.namespace, None)
        for owner in template.owners:
            self.by_owner.discard(owner, template)
        self.by_workload.discard(template.workload, template)
        if template.role.gang:
            self.by_gang.discard(template.role.gang, template)
        if is_of_replica_set(template):
            self.by_replica_set.discard(template.owners[0].name, template)
        for claim in template.claims:
            self.by_claim.discard((template.namespace, claim), template)
        for term in template.needs.anti_affinity:
            self.by_anti_affinity.discard(term, template)
            if term not in self.by_anti_affinity:
                self._repellers.discard(_reach(term), term.selector, term)
        for _, term in template.needs.scored_terms:
            self.by_scored_term.discard(term, template)
            if term not in self.by_scored_term:
                self._scoring.discard(_reach(term), term.selector, term)
        for spread in template.needs.spread:
            self.by_spread.discard(spread, template)
            if spread not in self.by_spread:
                self._spreads.discard([spread.namespace], spread.selector, spread)
                self.spreads_over.discard(spread.topology, spread)


def _reach(term: PodTerm) -> Iterable[str | None]:
    return term.namespaces if term.namespace_selector is None else [None]
