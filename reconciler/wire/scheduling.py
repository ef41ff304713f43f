"""Reads a pod's scheduling rules. The fields are those of a SchedulingSpec."""

from collections.abc import Iterable
from typing import Any

from reconciler.model.nodes import ANY_NODE, NodeChoice, NodeTerm, Toleration, Tolerations
from reconciler.model.pods import PREFERRED, REQUIRED, PodTerm, Spread, Topology
from reconciler.model.selectors import NOTHING, Labels, Requirement, selector_of
from reconciler.wire.values import Message, equalities, optional, read_expressions, read_selector, shared


def read_node_rules(spec: Message) -> dict[str, Any]:
    """Return the fields that say which nodes the pod can go to, and how it gets there."""
    affinity = spec.affinity.nodeAffinity
    choice = NodeChoice(selector_of(equalities(spec.nodeSelector)), read_terms(optional(affinity, REQUIRED)))
    preferences = tuple((each.weight, _node_term(each.preference)) for each in getattr(affinity, PREFERRED))
    return {
        "tolerations": shared(read_tolerations(spec.tolerations)),
        "choice": shared(choice),
        "preferences": shared(preferences),
        "other_scheduler": "" if spec.schedulerName == "default-scheduler" else spec.schedulerName,
        "gated": bool(spec.schedulingGates),
        "preempts": spec.preemptionPolicy != "Never",
    }


def read_peer_rules(
    spec: Message, namespace: str, labels: Labels, choice: NodeChoice, tolerations: Tolerations
) -> dict[str, Any]:
    """Return the fields that say which pods it wants to be near or apart from."""
    near, apart = spec.affinity.podAffinity, spec.affinity.podAntiAffinity
    preferred = tuple(
        (sign * each.weight, _pod_term(each.podAffinityTerm, namespace))
        for terms, sign in ((near, 1), (apart, -1))
        for each in getattr(terms, PREFERRED)
    )
    constraints = list(spec.topologySpreadConstraints)
    spread = tuple(_spread(each, constraints, namespace, labels, choice, tolerations) for each in constraints)
    return {
        "affinity": shared(tuple(_pod_term(each, namespace) for each in getattr(near, REQUIRED))),
        "anti_affinity": shared(tuple(_pod_term(each, namespace) for each in getattr(apart, REQUIRED))),
        "preferred_terms": shared(preferred),
        "spread": shared(spread),
    }


def read_tolerations(tolerations: Iterable[Message]) -> Tolerations:
    return tuple(Toleration(each.key, each.operator, each.value, each.effect) for each in tolerations)


def read_terms(selector: Message | None) -> tuple[NodeTerm, ...] | None:
    return None if selector is None else tuple(map(_node_term, selector.nodeSelectorTerms))


def _node_term(term: Message) -> NodeTerm:
    names = tuple(read_expressions(term.matchFields))
    if any(each.key != "metadata.name" for each in names):
        raise ValueError("matchFields knows only metadata.name")
    return NodeTerm(selector_of(read_expressions(term.matchExpressions)), names)


def _pod_term(term: Message, namespace: str) -> PodTerm:
    by_label = optional(term, "namespaceSelector")
    return PodTerm(
        term.topologyKey,
        read_selector(optional(term, "labelSelector")),
        tuple(sorted(term.namespaces)) or ((namespace,) if by_label is None else ()),
        None if by_label is None else read_selector(by_label),
    )


def _spread(
    rule: Message,
    all_rules: list[Message],
    namespace: str,
    labels: Labels,
    choice: NodeChoice,
    tolerations: Tolerations,
) -> Spread:
    if rule.maxSkew < 1:
        raise ValueError("maxSkew must be at least 1")
    when, selector = rule.whenUnsatisfiable, read_selector(optional(rule, "labelSelector"))
    own = [Requirement(key, "In", (labels[key],)) for key in rule.matchLabelKeys if key in labels]
    if own and selector != NOTHING:
        selector = selector_of([*selector.requirements, *own])
    topology = Topology(
        rule.topologyKey,
        tuple(sorted({each.topologyKey for each in all_rules if each.whenUnsatisfiable == when})),
        ANY_NODE if rule.nodeAffinityPolicy == "Ignore" else choice,
        tolerations if rule.nodeTaintsPolicy == "Honor" else None,
    )
    is_hard = when == "DoNotSchedule"
    return Spread(namespace, selector, shared(topology), rule.maxSkew, rule.minDomains or 1, is_hard)
