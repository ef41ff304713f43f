"""Finds an order in which a drain's pods all have somewhere to go, and where each would land."""

from collections.abc import Callable, Sequence
from itertools import islice

from reconciler.cluster.simulator import Simulator
from reconciler.drain.strategy import Drain
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import find_route
from reconciler.guards.holds import Hold, Motive, Route
from reconciler.guards.leaders import leader_holds
from reconciler.guards.surge import SurgeNeed, surge_need
from reconciler.model.pods import Pod
from reconciler.placement.prediction import Prediction

FEW_NODES = 8  # A pod that fits on fewer nodes than this goes before those with more choice.

Landings = list[tuple[Pod, Route | Hold]]  # They are in the order in which the pods are to go.


def find_landings(context: GuardContext, strategy: Drain, pods: Sequence[Pod], now: float) -> Landings:
    """Large pods go first, unless another order strands fewer. The view must show the nodes cordoned."""
    # These are worked out before anything has moved, since each pod goes once the last is replaced.
    needs = {pod.uid: _once_settled(surge_need(context, pod, now)) for pod in pods}
    keys = {pod.uid: _choice_and_size(context, pod) for pod in pods}

    def land(simulator: Simulator, pod: Pod) -> Route | Hold:
        return _land(context, strategy, simulator, pod, needs[pod.uid])

    order = sorted(pods, key=lambda pod: keys[pod.uid])
    first = _in_turn(context, order, land)
    # One that fits nowhere even by itself gains nothing from another order.
    if not any(isinstance(route, Hold) and keys[pod.uid][0] for pod, route in first):
        return first
    stranded = {pod.uid for pod, route in first if isinstance(route, Hold)}
    others = order[::-1], sorted(order, key=lambda pod: pod.uid not in stranded)
    tries = [first, *(_in_turn(context, each, land) for each in others)]
    return min(tries, key=lambda landings: sum(isinstance(route, Hold) for _, route in landings))


def _in_turn(
    context: GuardContext, left: list[Pod], land: Callable[[Simulator, Pod], Route | Hold]
) -> Landings:
    """A pod gets further tries, since it may fit only once one that it must run beside has moved."""
    placed: Landings = []
    with context.cluster.draft() as simulator:
        while True:
            tried = [(pod, land(simulator, pod)) for pod in left]
            held: Landings = [each for each in tried if isinstance(each[1], Hold)]
            if len(held) == len(left):
                return placed + held
            placed += [each for each in tried if isinstance(each[1], Route)]
            left = [pod for pod, _ in held]


def _land(
    context: GuardContext, strategy: Drain, simulator: Simulator, pod: Pod, need: SurgeNeed | None
) -> Route | Hold:
    """Move the pod to the scheduler's pick, whether or not that suits the pods after it."""
    if not pod.template.controlled:
        return Route()
    if follower := next(leader_holds(context, Request.about(pod, Motive.MISPLACED, 0.0)), None):
        return follower
    if isinstance(route := find_route(context, strategy.proposal(pod, force=False), need), Hold):
        return route
    replacement = context.replacement(pod)
    if not route.scored:
        prediction = Prediction(context.placement, replacement, context.assumed_scheduler, route.surge)
        route = route._replace(destination=prediction.pick(lambda node: None).node or route.destination)
    simulator.place(replacement, route.destination or "")
    simulator.replace(pod)
    return route


def _once_settled(need: SurgeNeed | None) -> SurgeNeed | None:
    """The drain waits for a Deployment to settle."""
    return need._replace(obstacle=None) if need and need.obstacle and need.obstacle.transient else need


def _choice_and_size(context: GuardContext, pod: Pod) -> tuple[int, int, int]:
    replacement = context.replacement(pod)
    requests, fitting = replacement.template.needs.requests, context.placement.fitting(replacement)
    return len(list(islice(fitting, FEW_NODES))), -requests.get("cpu", 0), -requests.get("memory", 0)
