"""Which of many nodes pass the filters for a pod's replacement, once the leaving pods have gone."""

from collections.abc import Iterable, Mapping
from itertools import compress, count, repeat
from operator import lt, not_
from typing import NamedTuple

from reconciler.model.quantities import Resources
from reconciler.placement.columns import ClusterColumns, Rows
from reconciler.placement.filters.base import Doubt, Filter
from reconciler.placement.filters.node_rules import NodeAdmits, NodeRules
from reconciler.placement.filters.resources import EnoughRoom
from reconciler.placement.fit import Fit
from reconciler.placement.room import Room


class Feasible(NamedTuple):
    """The nodes that no rule refuses for certain."""

    passes: list[bool]  # This is a column.
    doubts: dict[str, Doubt]  # These nodes pass, but are no destination.

    def note(self, place: int, name: str, refusal: str) -> None:
        if isinstance(refusal, Doubt):
            self.doubts.setdefault(name, refusal)
        else:
            self.passes[place] = False


def among_few(fit: Fit, nodes: Rows, loads: Mapping[str, Resources]) -> Feasible:
    """Ask about each node in turn. Those that `loads` names have that load instead."""
    feasible = Feasible([True] * len(nodes), {})
    _ask_about(range(len(nodes)), fit, nodes, loads, feasible)
    return feasible


def among_all(fit: Fit, nodes: ClusterColumns, loads: Mapping[str, Resources]) -> Feasible:
    """Give the answer of `among_few`, with the two rules that apply to every pod taken from columns."""
    needs, scheduler = fit.incoming.pod.template.needs, fit.incoming.scheduler
    if scheduler.disabled_filters or scheduler.unmodelled:  # It may lack those rules, and `fit` has others.
        return among_few(fit, nodes, loads)
    admits = nodes.of_nodes(_admits, NodeRules.of(needs, scheduler))
    # A node with too little room, or whose room is not its present one, is left to all the filters.
    unusual = set(nodes.places_of({*loads, *nodes.unsettled}))
    for resource, amount in needs.requests.items():
        if min(free := nodes.free(resource), default=amount) < amount:
            unusual.update(compress(count(), map(lt, free, repeat(amount))))
    feasible = Feasible(admits.copy(), {})
    _ask_about(filter(admits.__getitem__, unusual), fit, nodes, loads, feasible)
    for rule in fit.incoming.filters():
        if not isinstance(rule, NodeAdmits | EnoughRoom):
            _apply(rule, nodes, unusual, feasible)
    return feasible


def _ask_about(
    places: Iterable[int], fit: Fit, nodes: Rows, loads: Mapping[str, Resources], feasible: Feasible
) -> None:
    for place in places:
        node = nodes.nodes[place]
        if refusal := fit.refusal(node, Room(node, loads.get(node.name, nodes.taken[place]))):
            feasible.note(place, node.name, refusal)


def _apply(rule: Filter, nodes: Rows, skipped: set[int], feasible: Feasible) -> None:
    """Ask one rule about the nodes that pass so far, with their present room."""
    asked = feasible.passes.copy()
    for place in skipped:
        asked[place] = False
    refusals = list(map(rule.refusal, compress(nodes.nodes, asked), repeat(None)))
    if any(refusals):
        for place, refusal in zip(compress(count(), asked), refusals, strict=True):
            if refusal:
                feasible.note(place, nodes.names[place], refusal)


def _admits(nodes: Rows, rules: NodeRules) -> list[bool]:
    return list(map(not_, map(rules.refusal, nodes.nodes)))
