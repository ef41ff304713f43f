"""Finds the other pending pods to which the scheduler would give a room, so that its moves would be lost."""

from collections.abc import Iterable, Sequence

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod
from reconciler.model.systems import POD_GROUP
from reconciler.placement.search import Placement
from reconciler.planners.room.pending import Need
from reconciler.planners.room.plan import RoomPlan, Target, refusal_on, suppose_bound


class Rivals:
    """The pods of one queue that the scheduler binds as soon as they fit."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self._waiting = [pod for need in needs for pod in _bound_one_by_one(need)]
        self._half_gangs: list[Pod] = []

    def note_unserved(self, need: Need) -> None:
        """Take note of a group that gets no room, and is ahead of those that are still to be planned."""
        if len(need.lacking) > 1:
            self._half_gangs += _one_of_each_kind(_bound_one_by_one(need))

    def half_gang(self, view: ClusterView, node: str) -> Pod | None:
        """A member of an earlier gang that cannot start, if it fits on the node."""
        placement = Placement(view)
        return next((pod for pod in self._half_gangs if not refusal_on(placement.fit(pod), node)), None)

    def smaller_pod(
        self, view: ClusterView, plan: RoomPlan, target: Target, victims: Sequence[Pod]
    ) -> Pod | None:
        """A pod outside the plan that would fit before the last victim has gone, and be in the way."""
        planned = {pod.uid for each in (target, *plan.cleared) for pod in each.group.pods}
        placement = Placement(view)
        for pod in _one_of_each_kind(each for each in self._waiting if each.uid not in planned):
            with view.draft() as simulator:
                for victim in victims[:-1]:
                    simulator.replace(victim)
                if len(victims) == 1 or refusal_on(placement.fit(pod), target.node):
                    continue
                suppose_bound(simulator, target._replace(pod=pod))
                simulator.replace(victims[-1])
                if refusal_on(placement.fit(target.pod), target.node):
                    return pod
        return None


def _bound_one_by_one(need: Need) -> list[Pod]:
    """Its pods that need no other pod's room. The default scheduler knows only PodGroups as gangs."""
    gang = need.group.gang if len(need.lacking) > 1 else None
    if need.group.is_spare or (gang and gang.keys == POD_GROUP):
        return []
    return [
        pod
        for pod in need.lacking
        if not (pod.template.needs.gated or (gang and pod.template.needs.other_scheduler))
    ]


def _one_of_each_kind(pods: Iterable[Pod]) -> list[Pod]:
    return list({pod.template.needs: pod for pod in reversed(list(pods))}.values())
