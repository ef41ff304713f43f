"""The machines that the cluster autoscaler has asked for, and whether a pending pod should wait for them."""

from collections.abc import Sequence
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.model.autoscaler import AutoscalerStatus, NodeGroup
from reconciler.model.durations import show_duration
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.devices.extended import is_served_by_class
from reconciler.placement.filters.node_rules import NodeRules
from reconciler.placement.node_groups import NodeGroups
from reconciler.planners.room.booting import BOOTS_WITHIN
from reconciler.planners.room.plan import PendingGroup
from reconciler.settings.autoscaler import AutoscalerSettings
from reconciler.strategies.base import Review


class ScaleUps:
    """The scale-ups that the autoscaler's status shows, for one review."""

    def __init__(self, cluster: ClusterView, settings: AutoscalerSettings, review: Review) -> None:
        self._cluster, self._settings, self._review = cluster, settings, review
        self._status = cluster.autoscaler_status(settings.status_config_map) or AutoscalerStatus()
        self._examples: dict[str, list[Node]] = {}  # The key is the name of a node group.

    def why_it_waits(self, pending: PendingGroup, lacking: Sequence[Pod]) -> str:
        """Why new machines may make moves needless for these pods of it. It is empty if they may not."""
        if self._status.unknown:
            # An autoscaler that never starts adds no node, and then the moves are needed most.
            return self._status.unknown if self._waits_from(self._review.since("no status")) else ""
        for group in () if pending.is_spare else self._status.groups:
            began = group.growing_since
            # The autoscaler reacts within seconds, so a much later scale-up is for other pods.
            if began is None or began >= pending.since + BOOTS_WITHIN:
                continue
            if any(self._may_run(group, pod) for pod in lacking) and self._waits_from(began):
                return (
                    f"it waits for the cluster autoscaler, which is adding to the node group "
                    f"{group.short_name}; that may take {show_duration(BOOTS_WITHIN)} in all"
                )
        return ""

    @cached_property
    def _groups(self) -> NodeGroups:
        return NodeGroups(self._cluster, self._settings)

    def _waits_from(self, start: float) -> bool:
        """Whether a wait that began then still lasts. If so, the review is repeated at its end."""
        if lasts := self._review.now < start + BOOTS_WITHIN:
            self._review.look_again(start + BOOTS_WITHIN)
        return lasts

    def _may_run(self, group: NodeGroup, pod: Pod) -> bool:
        """False only if the group has nodes that show what it adds, and none could ever run the pod."""
        if group.name not in self._examples:
            self._examples[group.name] = list(filter(self._is_typical, self._groups.nodes_of(group)))
        needs, nodes = pod.template.needs, self._examples[group.name]
        rules = NodeRules.of(needs)
        requests = [each for each in needs.requests.items() if not is_served_by_class(self._cluster, each[0])]
        return not nodes or any(
            all(amount <= node.allocatable.get(name, 0) for name, amount in requests)
            and not rules.refusal(node)
            for node in nodes
        )

    def _is_typical(self, node: Node) -> bool:
        """Whether the group's new nodes will be like it. A young one may still lack its devices."""
        is_young = self._review.now < node.created + BOOTS_WITHIN
        # Kubernetes puts such a taint on a node while it is in trouble.
        has_trouble = any(taint.key.startswith("node.kubernetes.io/") for taint in node.taints)
        return node.ready and not (is_young or has_trouble or node.cordoned or node.is_being_removed)
