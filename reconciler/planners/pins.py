"""Finds the pod that keeps a node from being emptied, whichever other nodes go."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from reconciler.cluster.overlay import ARRIVALS_KEPT
from reconciler.cluster.wakeups import PodChanged, ScoresChanged
from reconciler.model.durations import show_time
from reconciler.model.nodes import ANY_NODE
from reconciler.model.pods import Pod
from reconciler.placement.search import NoFit
from reconciler.strategies.base import Review, Strategy


class Pin(NamedTuple):
    """A pod that must stay on its node, and why."""

    pod: Pod
    why: str


def any_pin(strategy: Strategy[Any], review: Review, pods: Sequence[Pod]) -> Pin | None:
    """One of these pods that a guard, the strategy itself or the lack of any other node keeps in place."""
    if held := review.planning.lasting_hold(pods):
        return Pin(held[0], held[1].why)
    return own_pin(strategy, review, pods) or _without_destination(strategy, review, pods)


def own_pin(strategy: Strategy[Any], review: Review, pods: Sequence[Pod]) -> Pin | None:
    """One of these pods that stays whatever the guards say."""
    for pod in pods:
        if why := strategy.exclusion_reason(pod):
            review.wait_for(PodChanged(pod.uid))
            return Pin(pod, f"{pod} is left out, as {why}")
        if not pod.template.controlled:
            review.wait_for(PodChanged(pod.uid))
            return Pin(pod, f"nothing would replace {pod}")
        until = strategy.cluster.last_arrival(pod) + ARRIVALS_KEPT
        # The autoscaler would move the pods of a deletion candidate anyway.
        if review.now < until and pod.node not in strategy.cluster.node_index.due_for_removal:
            review.look_again(until)
            again = f"and is not moved again before {show_time(until)}"
            return Pin(pod, f"{pod} or a sibling was moved here, {again}")
    return None


def _without_destination(strategy: Strategy[Any], review: Review, pods: Sequence[Pod]) -> Pin | None:
    """A pod with needs that the totals do not show, and that no other node meets."""
    for pod in pods:
        needs = pod.template.needs
        if needs.has_devices or needs.choice != ANY_NODE or pod.template.claims:
            found = strategy.placement.search(strategy.replacement(pod))
            if isinstance(found, NoFit):
                review.wait_for(ScoresChanged(), *found.wakes)
                return Pin(pod, f"{pod} fits on no node that stays ({found.why})")
    return None
