"""Surges the lone replicas of deletion candidates that cannot be emptied whole, or not in time.

The autoscaler will drain such a node itself, and would take those replicas down. Their replacements would
then land on the same nodes, so the rules for a drain's landings do not apply.
"""

from typing import Any

from reconciler.guards.holds import Motive, Proposal
from reconciler.model.marks import DELETION_CANDIDATE
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.systems import DEPLOYMENT
from reconciler.planners.drain_outcomes import note_if_emptied
from reconciler.planners.drain_state import DrainState
from reconciler.planners.node_pool import REMOVAL_TIMEOUT, NodePool, residents
from reconciler.planners.selection import Selection
from reconciler.strategies.base import Review, Steps, Strategy

REASON = "the autoscaler is about to remove its node, and would not start its replacement first"
# A chosen candidate waits this share of `removalTimeout` for its turn. With both programs' defaults, that is
# half the time after which the autoscaler drains it.
SHARE_WAITED = 1 / 6


def surge_lone_replicas(
    strategy: Strategy[Any], pool: NodePool, state: DrainState, review: Review
) -> Steps[None]:
    """Propose them, unless the scheduler has yet to see a change of our taints."""
    cluster, choice, selection = pool.cluster, state.choice, None
    if not review.planning.surges or review.planning.avoid(state.tainted):
        return
    for name in sorted(pool.nodes.keys() & cluster.node_index.due_for_removal):
        yield
        node = pool.nodes[name]
        lone = [pod.uid for pod in residents(cluster, name) if _is_lone(strategy, pod)]
        if not (lone and node.is_deletion_candidate and pool.selects(node)):
            continue
        if name in choice.order:
            waited = (pool.args.removal_timeout or REMOVAL_TIMEOUT) * SHARE_WAITED
            if review.now < (until := _marked_at(node, review) + waited):
                review.look_again(until)
                continue
        else:
            selection = selection or Selection(pool)
            if (
                _is_left_alone(name, pool, review)
                or pool.reason_to_keep(node)
                or selection.floor_reason(node)
            ):
                continue
            selection.add(node, [])
        for pod in filter(None, map(cluster.pod, lone)):
            proposal = Proposal(pod, REASON, Motive.BALANCE, imbalance=name, must_fit=True, must_stay_up=True)
            if not review.propose(proposal).hold:
                state.surged.add(pod.uid)
                state.moving.add(pod.uid)
                note_if_emptied(name, pool, review)
            yield


def _is_left_alone(node: str, pool: NodePool, review: Review) -> bool:
    """Whether it is left alone for more than a failed drain, which does not keep the autoscaler from it."""
    forecast, failure = pool.left_alone.get(node), review.planning.drains.failed.get(node)
    return forecast is not None and not (failure and failure.why == forecast.why)


def _is_lone(strategy: Strategy[Any], pod: Pod) -> bool:
    is_only = pod.template.system is DEPLOYMENT and strategy.cluster.declared_size_of(pod.template) == 1
    return is_only and pod.status.ready and strategy.selects(pod)


def _marked_at(node: Node, review: Review) -> float:
    """When the node became a candidate. The autoscaler writes that time as its taint's value."""
    value = next(taint.value for taint in node.taints if taint.key == DELETION_CANDIDATE)
    seen = review.since((node.name, DELETION_CANDIDATE))
    return min(seen, int(value)) if value.isascii() and value.isdigit() else seen
