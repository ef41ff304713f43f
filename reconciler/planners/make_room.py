"""Moves the fewest pods that let an unschedulable pod run."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import pydantic

from reconciler.cluster.changes import Field, PodChange, PodField
from reconciler.cluster.wakeups import PdbChanged, PodChanged, ScoresChanged
from reconciler.guards.holds import INVALID
from reconciler.guards.landing import RESCORE_AFTER
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod, Template
from reconciler.placement.pending import is_unschedulable, unschedulable_pods, unschedulable_since
from reconciler.planners.room_search import MOST_WORK, RoomSearch
from reconciler.settings.section import Count, Duration
from reconciler.strategies.base import NamespacedArgs, Review, Steps, Strategy, Trigger, on
from reconciler.strategies.forecast import Forecast, ForecastKind

PENDING = "pending"
MOST_PODS = 100  # One review looks at this many pending pods.


class MakeRoomArgs(NamespacedArgs):
    """The arguments of MakeRoomForPendingPods."""

    max_moves: Annotated[Count, pydantic.Field(ge=1, le=20)] = 5
    for_: Duration | None = pydantic.Field(120.0, alias="for")  # An autoscaler gets to act first.


class _Attempt(NamedTuple):
    """The moves that were made for one pending pod."""

    node: str
    victims: tuple[str, ...]
    at: float
    others: frozenset[str]  # These pods were waiting too. Room that one of them gets is not wasted.


class MakeRoom(Strategy[MakeRoomArgs]):
    """The strategy MakeRoomForPendingPods. Its one scope is all pending pods, as they compete for room."""

    name = "MakeRoomForPendingPods"
    Args = MakeRoomArgs
    balancing = True
    cluster_wide = True
    # A review that reaches MOST_WORK leaves here why its pods get no room, and the next goes on from there.
    _hopeless: dict[Template, str] | None = None

    def triggers(self) -> list[Trigger]:
        fields: list[PodField] = [Field.POD_CREATED, Field.POD_CONDITIONS, Field.POD_LEAVING]
        return on(self._if_unschedulable, *fields)

    def scopes(self) -> Iterable[str]:
        return [PENDING]

    def review(self, scope: str, review: Review) -> Iterator[None]:
        pods = unschedulable_pods(self.cluster)[:MOST_PODS]
        for uid in self._attempts.keys() - {pod.uid for pod in pods}:
            del self._attempts[uid]
        if pods:
            review.wait_for(ScoresChanged())
        search = RoomSearch(self, review, self.args.max_moves)
        hopeless, self._hopeless = self._hopeless or {}, None
        if hopeless:  # This review does not wait for what would help them, so it sets a timer.
            review.look_again(review.now + RESCORE_AFTER * len(self.cluster.nodes))
        for pod in pods:
            review.wait_for(PodChanged(pod.uid))
            forecast = yield from self._serve(pod, search, hopeless, review)
            review.planning.report(forecast)

    def facts(self, pod: Pod, review: Review) -> str:
        return "no unschedulable pod needs its room"

    def take_over(self, previous: Self) -> None:
        self._attempts = previous._attempts

    @cached_property
    def _attempts(self) -> dict[str, _Attempt]:
        """The latest attempt for each pending pod, by its UID."""
        return {}

    def _serve(
        self, pod: Pod, search: RoomSearch, hopeless: dict[Template, str], review: Review
    ) -> Steps[Forecast]:
        def no_room(why: str) -> Forecast:
            return Forecast(ForecastKind.NO_ROOM, why, pod=pod)

        if why := self._unjudgeable(pod) or hopeless.get(pod.template):
            return no_room(why)
        attempt = self._attempts.get(pod.uid)
        if search.work >= MOST_WORK and not attempt:
            self._hopeless = hopeless
            review.look_again(review.now)
            return no_room("the search for other pending pods comes first")
        yield
        if fitting := search.node_with_room(pod, attempt and attempt.node):
            node, doubt = fitting
            search.free.claim(node, pod)
            if doubt:
                return no_room(f"it may land on {node} with no move ({doubt})")
            return Forecast(
                ForecastKind.ROOM, f"it fits on {node} once the pods that are leaving have gone", node, pod
            )
        if attempt:
            self._judge(pod, self._attempts.pop(pod.uid), review)
        wait = self.args.for_ or 0.0
        if review.now < (until := unschedulable_since(pod) + wait):
            review.look_again(until)
            return no_room(f"it has been unschedulable for under {show_duration(wait)}")
        if hold := review.planning.backoff_hold(pod):
            return no_room(hold.why)
        yield  # The search above and the one below each go through all nodes.
        found = yield from search.plan_for(pod)
        if isinstance(found, str):
            hopeless[pod.template] = found
            return no_room(found)
        node, count = found[0].pod.node, len(found)
        if (hold := review.propose(*found).hold) and hold.guard == INVALID:
            review.look_again(review.now)
            return no_room("the cluster changed during the search")
        if hold:
            why = f"moving {count} off {node} would do, but {hold.why} ({hold.guard})"
            hopeless[pod.template] = why
            # A new budget may call for other victims.
            review.wait_for(*(PdbChanged(each.pod.namespace) for each in found))
            return no_room(why)
        search.free.claim(node, pod)
        others = frozenset(each.uid for each in unschedulable_pods(self.cluster))
        self._attempts[pod.uid] = _Attempt(node, tuple(each.pod.uid for each in found), review.now, others)
        return Forecast(
            ForecastKind.ROOM,
            f"it fits on {node} after {count} {'moves' if count > 1 else 'move'}",
            node,
            pod,
        )

    def _judge(self, pod: Pod, attempt: _Attempt, review: Review) -> None:
        """Back off for a pod that does not fit after all, unless its room was never made or is well used."""
        stayed = any((each := self.cluster.pod(uid)) and not each.leaving for uid in attempt.victims)
        used = any(each.uid in attempt.others for each in self.cluster.pods_on(attempt.node))
        if not stayed and not used:
            why = f"something else took the room that was made for {pod} on {attempt.node}"
            review.planning.back_off(pod, attempt.at, why)

    def _unjudgeable(self, pod: Pod) -> str | None:
        needs = pod.template.needs
        if pod.nominated:
            return f"the scheduler is already clearing {pod.nominated} for it"
        if why := pod.template.unreadable or self.placement.fit(pod).unjudgeable():
            return f"where it fits cannot be judged: {why}"
        if needs.other_scheduler and not self.settings.scheduler(needs.other_scheduler):
            return f"where it fits cannot be judged: {needs.other_scheduler} schedules it"
        return None

    def _if_unschedulable(self, change: PodChange) -> Iterable[str]:
        return [PENDING] if any(map(is_unschedulable, change.sides)) else []
