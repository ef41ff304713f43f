"""The score that keeps pods off nodes with PreferNoSchedule taints."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from reconciler.model.marks import AVOID
from reconciler.model.nodes import Taint, Tolerations, tolerates
from reconciler.model.schedulers import TAINTS
from reconciler.placement.columns import Columns, Rows
from reconciler.placement.scores.base import Moment, Score, Scores, per_value

_OUR_TAINT = Taint(AVOID, "", "PreferNoSchedule")


@dataclass
class TaintToleration(Score):
    """The node with the most soft taints that the pod does not tolerate gets 0, and one with none 100."""

    name = TAINTS
    reads_our_taint = True

    tolerations: Tolerations
    steered: Collection[str]

    @classmethod
    def at(cls, moment: Moment) -> Self:
        tolerations = moment.pod.template.needs.tolerations
        minds_ours = moment.steered and not tolerates(tolerations, _OUR_TAINT)
        return cls(tolerations, moment.steered if minds_ours else ())

    def scores(self, nodes: Columns) -> Scores:
        counts = nodes.of_nodes(_untolerated, self.tolerations).copy()
        for place in nodes.places_of(self.steered):
            counts[place] += 1
        distinct = set(counts)
        most = max(distinct)
        return per_value(lambda count: 100 - 100 * count // most if most else 100, counts, distinct)


def _untolerated(nodes: Rows, tolerations: Tolerations) -> list[int]:
    def count(taints: tuple[Taint, ...]) -> int:
        return sum(each.effect == "PreferNoSchedule" and not tolerates(tolerations, each) for each in taints)

    return per_value(count, [node.taints for node in nodes.nodes])
