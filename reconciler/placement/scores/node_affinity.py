"""The score for preferred node affinity, the pod's own and that which its scheduler adds."""

from dataclasses import dataclass
from typing import Self

from reconciler.model.nodes import NodeTerm, Preferences
from reconciler.model.schedulers import NODE_AFFINITY
from reconciler.placement.columns import Columns, Rows
from reconciler.placement.scores.base import Moment, Score, Scores, added, per_value


@dataclass
class NodeAffinity(Score):
    """The node whose matching terms weigh most gets 100, and the others their share of that."""

    name = NODE_AFFINITY

    preferences: Preferences

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        preferences = moment.pod.template.needs.preferences + moment.scheduler.added_preferences
        return cls(preferences) if preferences else None

    def scores(self, nodes: Columns) -> Scores:
        sums = nodes.of_nodes(_matching_weights, self.preferences)
        distinct = set(sums)
        most = max(distinct)
        return per_value(lambda each: 100 * each // most if most else 0, sums, distinct)


def _matching_weights(nodes: Rows, preferences: Preferences) -> list[int]:
    sums = [0] * len(nodes)
    for weight, term in preferences:
        sums = added(sums, nodes.of_nodes(_matches, term), weight)
    return sums


def _matches(nodes: Rows, term: NodeTerm) -> list[int]:
    return list(map(term.matches, nodes.nodes))
