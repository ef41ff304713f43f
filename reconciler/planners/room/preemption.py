"""Keeps a move from letting the scheduler preempt other pods, which it does with no regard for our guards.

A pending pod that may preempt still waits only because pods of its own priority or higher are in its way.
Once the last of those has left a node, the scheduler deletes as many of the others as it needs.
"""

from collections.abc import Iterable, Sequence

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod
from reconciler.placement.search import Placement
from reconciler.planners.room.plan import PlannedMove, refusal_on


def may_preempt(pod: Pod, other: Pod) -> bool:
    return pod.template.needs.preempts and (other.template.priority or 0) < (pod.template.priority or 0)


def with_blockers_last(moves: Sequence[PlannedMove]) -> list[PlannedMove]:
    """The same order, but a victim that the pending pod cannot preempt is the last to leave each node."""
    ordered = list(moves)
    for target in {move.target.pod.uid: move.target for move in moves}.values():
        own = [move for move in ordered if move.target.node == target.node]
        blockers = [move for move in own if not may_preempt(target.pod, move.victim)]
        if blockers and blockers[-1] is not own[-1]:
            ordered.remove(blockers[-1])
            ordered.insert(ordered.index(own[-1]) + 1, blockers[-1])
    return ordered


def preemptor_after(placement: Placement, victim: Pod, waiting: Iterable[Pod]) -> Pod | None:
    """A waiting pod that could preempt pods on the victim's node once the victim has gone, and not before."""
    for pod in waiting:
        if may_preempt(pod, victim) or not _preemptible(placement.cluster, pod, victim.node):
            continue
        with placement.cluster.draft() as simulator:
            before = _would_preempt(placement, pod, victim.node)
            simulator.replace(victim)
            if not before and _would_preempt(placement, pod, victim.node):
                return pod
    return None


def _preemptible(cluster: ClusterView, pod: Pod, node: str) -> list[Pod]:
    return [each for each in cluster.pods_on(node) if may_preempt(pod, each) and not each.status.finished]


def _would_preempt(placement: Placement, pod: Pod, node: str) -> bool:
    if not refusal_on(placement.fit(pod), node):
        return False
    with placement.cluster.draft() as simulator:
        for each in _preemptible(placement.cluster, pod, node):
            simulator.remove(each)
        return not refusal_on(placement.fit(pod), node)
