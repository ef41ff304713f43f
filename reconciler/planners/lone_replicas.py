"""Surges the lone replicas of deletion candidates that cannot be emptied whole.

The autoscaler will drain such a node itself, and would take those replicas down.
"""

from typing import Any

from reconciler.guards.holds import Motive, Proposal
from reconciler.model.systems import DEPLOYMENT
from reconciler.planners.drain_state import DrainState
from reconciler.planners.node_pool import NodePool, residents
from reconciler.planners.selection import Selection
from reconciler.strategies.base import Review, Steps, Strategy

REASON = "the autoscaler is about to remove its node, and would not start its replacement first"


def surge_lone_replicas(
    strategy: Strategy[Any], pool: NodePool, state: DrainState, review: Review
) -> Steps[None]:
    """Propose them. Call it only while no node is left to empty, since they would take that one's room."""
    cluster, selection = pool.cluster, None
    for name in (
        sorted(state.choice.stays.keys() & cluster.node_index.due_for_removal)
        if review.planning.surges
        else ()
    ):
        node = pool.nodes.get(name)
        if not (node and node.is_deletion_candidate and pool.selects(node)):
            continue
        selection = selection or Selection(pool)
        if name in pool.left_alone or pool.reason_to_keep(node) or selection.floor_reason(node):
            continue
        selection.add(node, [])
        for uid in [pod.uid for pod in residents(cluster, name)]:
            yield
            if not ((pod := cluster.pod(uid)) and pod.status.ready and strategy.selects(pod)):
                continue
            if pod.template.system is DEPLOYMENT and cluster.declared_size_of(pod.template) == 1:
                proposal = Proposal(pod, REASON, Motive.BALANCE, must_fit=True, must_stay_up=True)
                if not review.propose(proposal).hold:
                    state.surged.add(uid)
