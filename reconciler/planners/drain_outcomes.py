"""Says what has become of the drains that are begun. A move has helped only if its node was emptied."""

from collections.abc import Mapping

from reconciler.guards.backoff import GUARD as BACKOFF
from reconciler.model.pods import ADMITTED, TERMINATING
from reconciler.planners.drain_state import DrainState, NodeDrain
from reconciler.planners.node_pool import NodePool, has_pod_that_may_stay, residents
from reconciler.strategies.base import Review


def note_if_emptied(name: str, pool: NodePool, review: Review) -> None:
    """Start to wait for the node's removal, if its last pod is now leaving."""
    if not residents(pool.cluster, name):
        review.planning.note_emptied(pool.nodes[name], pool.group_of(pool.nodes[name]))


def note_failed_surges(state: DrainState, pool: NodePool, review: Review) -> None:
    """Record a drain as failed if one of its pods was put back, since its replacement did not start."""
    failed = review.planning.drains.failed
    for name, drain in state.drains.items():
        for pod in filter(None, map(pool.cluster.pod, sorted(drain.victims))):
            is_known = name in failed and review.now < failed[name].until
            hold = None if pod.leaving or is_known else review.planning.hold_on(pod)
            if hold and hold.guard == BACKOFF:
                failed.record(name, hold.naming(pod).why, review.now, pod.uid)


def judge_moves(before: Mapping[str, NodeDrain], state: DrainState, pool: NodePool, review: Review) -> None:
    """Judge the moves of the drains that have ended. `before` has the drains as the review found them."""
    cluster = pool.cluster

    def is_off(uid: str) -> bool:
        return not (pod := cluster.pod(uid)) or pod.presence is TERMINATING

    for name, drain in {**before, **state.drains}.items():
        if not drain.victims:
            continue
        if not residents(cluster, name):
            if all(map(is_off, drain.victims)) and not has_pod_that_may_stay(cluster, name):
                review.planning.judge(drain.victims)
            else:
                state.unfinished |= name in state.drains
        elif name not in state.drains:
            stays = state.choice.stays.get(name)
            review.planning.judge(
                drain.victims, f"{name} was not emptied" + (f": {stays.why}" if stays else "")
            )
    # The purpose of a lone replica's move is only to stay up.
    review.planning.judge(state.surged)
    state.surged = {uid for uid in state.surged if (pod := cluster.pod(uid)) and pod.presence is ADMITTED}
