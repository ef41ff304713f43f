"""Says for each pending pod where it will get room, or why it will not."""

from collections.abc import Iterator, Mapping

from reconciler.guards.holds import Hold
from reconciler.planners.room.pending import PendingQueue
from reconciler.planners.room.plan import RoomPlan
from reconciler.strategies.forecast import Forecast, ForecastKind


def forecasts(
    queue: PendingQueue, plan: RoomPlan, hold: Hold | None, why_none: Mapping[str, str]
) -> Iterator[Forecast]:
    """`hold` is what the plan's next move waits for."""
    fitting = {each.pod.uid: each.node for each in plan.fitting}
    cleared = {each.pod.uid: each.node for each in plan.cleared}
    for need in queue.needs:
        unserved = (need.hold or why_none.get(pod.uid, "") for pod in need.lacking if pod.uid not in cleared)
        why_not = next(unserved, None)
        for pod in need.group.pods:
            if node := cleared.get(pod.uid):
                count = sum(move.target.pod.uid == pod.uid for move in plan.moves)
                why = f"it fits on {node} after {count} {'moves' if count > 1 else 'move'}"
                yield Forecast(
                    ForecastKind.ROOM, why + (f"; the next waits: {hold.why}" if hold else ""), node, pod
                )
            elif pod.nominated and pod.uid not in fitting:
                yield Forecast(
                    ForecastKind.NO_ROOM, f"the scheduler is already clearing {pod.nominated} for it", pod=pod
                )
            elif why_not is not None or pod.uid not in fitting:
                yield Forecast(ForecastKind.NO_ROOM, why_not or "other pending pods come first", pod=pod)
            elif need.group.is_spare:
                yield Forecast(ForecastKind.SPARE, f"it fits on {fitting[pod.uid]}", fitting[pod.uid], pod)
            else:
                why = f"it fits on {fitting[pod.uid]} once the pods that are leaving have gone"
                yield Forecast(ForecastKind.ROOM, why, fitting[pod.uid], pod)
