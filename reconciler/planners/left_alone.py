"""The nodes that ConsolidateNodes leaves alone for what has happened before, or for a Pending pod."""

import math

from reconciler.cluster.wakeups import NodeChanged, PodChanged
from reconciler.model.durations import show_duration, show_time
from reconciler.model.workloads import occupies_node
from reconciler.planners.node_pool import NodePool, residents
from reconciler.strategies.base import Review
from reconciler.strategies.forecast import Forecast, ForecastKind


def left_alone(pool: NodePool, review: Review) -> dict[str, Forecast]:
    """Those nodes, each with the reason."""
    reasons = {}
    if stopped := _stopped_groups(pool, review):
        for name, node in pool.nodes.items():
            if pool.group_of(node) in stopped and any(map(occupies_node, pool.cluster.pods_on(name))):
                reasons[name] = stopped[pool.group_of(node)]
    for name, why in review.planning.untaintable.items():
        reasons[name] = f"our soft taint was refused on it: {why}"
    for name, pod in pool.wanted.items():
        reasons[name] = f"{pod} waits for room, and this node's could help it"
    found = {name: Forecast(ForecastKind.STAYS, why, name) for name, why in reasons.items()}
    return _failed_drains(pool, review) | found


def _failed_drains(pool: NodePool, review: Review) -> dict[str, Forecast]:
    """The nodes whose wait after a failed drain is not over. It ends early if the pod at fault goes."""
    drains, found = review.planning.drains, {}
    drains.prune(review.now)
    for name, failure in drains.failed.items():
        if review.now < failure.until and residents(pool.cluster, name):
            review.look_again(failure.until)
            review.wait_for(PodChanged(failure.pod))
            found[name] = Forecast(ForecastKind.STAYS, failure.why, name, pool.cluster.pod(failure.pod))
    return found


def _stopped_groups(pool: NodePool, review: Review) -> dict[str, str]:
    """The groups of which no further node is to be emptied, each with the reason.

    It also forgets each emptied node that has pods again.
    """
    cluster, drains, timeout = pool.cluster, review.planning.drains, pool.args.removal_timeout or math.inf
    stopped = {}
    for name, node in list(drains.emptied.items()):
        if node.is_gone(cluster):
            drains.not_removed.pop(node.group, None)
            continue
        due = max(node.at, cluster.last_exit(name)) + timeout
        why = f"{name} was emptied, and was not removed within {show_duration(pool.args.removal_timeout)}"
        if pods := residents(cluster, name):
            del drains.emptied[name]
            if min(review.now, *(pod.created for pod in pods)) >= due:
                drains.not_removed.record(node.group, why, review.now)
        elif review.now < due:
            review.look_again(due)
        elif not cluster.nodes[name].is_being_removed:
            review.wait_for(NodeChanged(name))
            stopped[node.group] = f"{why}, so its group is left alone until that node has gone"
    for group, failure in drains.not_removed.items():
        if review.now < failure.until:
            review.look_again(failure.until)
            stopped[group] = f"{failure.why}, so its group is left alone until {show_time(failure.until)}"
    return stopped
