"""Holds pods while too much of the cluster is down."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import ReadyNodesChanged
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold


def unready_nodes_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    index, share = context.cluster.node_index, context.settings.guards.max_unready_nodes
    total = len(context.cluster.nodes) - index.unreadable
    unready = total - index.ready
    if index.ready < 2 and not context.args.takes_all_pods():  # A drain may be of a node that is down.
        yield _until_nodes_are_ready(
            "tooFewNodes", "the cluster has fewer than two ready nodes", "a second ready node"
        )
    if share and unready > 3 and unready > share.of(total):
        why = f"more than {share} of the nodes are not ready"
        yield _until_nodes_are_ready("maxUnreadyNodes", why, "nodes turning ready")


def _until_nodes_are_ready(guard: str, why: str, lifted_by: str) -> Hold:
    return Hold(guard, why, lifted_by, (ReadyNodesChanged(),), applies_to_all_pods=True)
