"""The score for meeting an earlier choice of a claim's `firstAvailable`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from reconciler.model.nodes import Node
from reconciler.model.schedulers import DEVICES
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns
from reconciler.placement.devices.allocation import TooHard
from reconciler.placement.devices.demand import Demand
from reconciler.placement.devices.supply import Selection
from reconciler.placement.scores.base import Moment, OldPod, Score, Scores


@dataclass
class DynamicResources(Score):
    """All nodes get the same if they meet the same choices. Otherwise the scores are taken as not known."""

    name = DEVICES

    demand: Demand
    selection: Selection

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        cluster, pod = moment.cluster, moment.pod
        if not (pod.template.needs.resource_claims and cluster.has(Feature.FIRST_AVAILABLE_IS_SCORED)):
            return None
        demand = Demand(cluster, pod, overlap=moment.old is OldPod.RELEASED)
        has_choices = any(len(choices) > 1 for spec in demand.specs for choices in spec.requests)
        return cls(demand, Selection(cluster)) if has_choices else None

    def scores(self, nodes: Columns) -> Scores | None:
        ranks = set(map(self._ranks, nodes.nodes_at(range(len(nodes)))))
        return [0] * len(nodes) if len(ranks) == 1 and None not in ranks else None

    def _ranks(self, node: Node) -> tuple[int, ...] | None:
        """The choices that the node would meet; None if that depends on whether leaving pods have gone."""
        specs, supply = self.demand.specs, self.demand.supply_of(self.selection, node)
        with suppress(TooHard):
            if not self.selection.problem(specs):
                ways = (
                    supply.allocate(specs, free) for free in (supply.free, supply.free | supply.soon_free)
                )
                ranks = {each.ranks for each in ways if each}
                return ranks.pop() if len(ranks) == 1 else None
        return None
