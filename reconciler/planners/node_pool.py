"""The nodes that ConsolidateNodes works on: which may be emptied, and how much the rest can take."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Annotated

import pydantic

from reconciler.cluster.view import ClusterView
from reconciler.guards.holds import Premise
from reconciler.guards.instance_selector import InstanceSelector
from reconciler.model.marks import EVICT
from reconciler.model.nodes import ZONE_LABELS, Node, Taint, blocking_taint
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.model.workloads import occupies_node
from reconciler.placement.pending import unschedulable_pods
from reconciler.settings.section import Count, Duration
from reconciler.strategies.base import NamespacedArgs
from reconciler.strategies.utilization import Thresholds, within

DEFAULT_TARGETS = {"cpu": 85.0, "memory": 85.0}
_RESOURCES = "cpu", "memory", "pods", "ephemeral-storage"
_KARPENTER_LABELS = "karpenter.sh/nodepool", "karpenter.sh/provisioner-name"
_CONTROL_PLANE_LABELS = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"
_ZONE_LABELS = [label for label in ZONE_LABELS if label.endswith("/zone")]


class ConsolidationArgs(NamespacedArgs):
    """The arguments of ConsolidateNodes."""

    target_thresholds: Thresholds = DEFAULT_TARGETS
    thresholds: Thresholds | None = None
    min_node_age: Duration = 600.0
    removal_timeout: Duration = 1800.0
    min_nodes: Annotated[Count, pydantic.Field(ge=1)] | None = None
    max_concurrent_nodes: Annotated[Count, pydantic.Field(ge=1)] = 1

    @pydantic.field_validator("target_thresholds", "thresholds")
    @classmethod
    def _are_resources(cls, shares: dict[str, float] | None) -> dict[str, float] | None:
        for name in shares or ():
            if name not in _RESOURCES and "/" not in name and not name.startswith("hugepages-"):
                raise ValueError(
                    f"{name!r} is no resource; write {', '.join(_RESOURCES)} or one like vendor.io/gpu"
                )
        return shares

    @property
    def targets(self) -> dict[str, float]:
        return DEFAULT_TARGETS | self.target_thresholds

    @property
    def fewest_nodes(self) -> int:
        """How many nodes stay. The default is lower with a nodeSelector, which says which may go."""
        return self.min_nodes or (1 if self.node_selector else 2)


def residents(cluster: ClusterView, node: str) -> list[Pod]:
    """The pods that must be evicted to empty the node."""
    return [pod for pod in cluster.pods_on(node) if not pod.leaving and occupies_node(pod)]


class NodePool:
    """The ready, schedulable nodes of the policy's pool, as they were when it was made."""

    def __init__(
        self,
        cluster: ClusterView,
        selector: InstanceSelector,
        args: ConsolidationArgs,
        without: Container[str] = (),
    ) -> None:
        """`without` has the nodes that another instance is emptying, which keep no floor."""
        self.cluster, self._selector, self.args, self.targets = cluster, selector, args, args.targets
        self.resources = list(dict.fromkeys([*self.targets, "pods"]))
        self._waiting = {pod.template for pod in unschedulable_pods(cluster)}
        self.nodes = {
            name: node
            for name, node in cluster.nodes.items()
            if selector.in_pool(node)
            and not node.cordoned
            and not node.is_being_removed
            and name not in without
        }

    def premise(self, source: str, pods: Sequence[Pod], destinations: Sequence[str | None]) -> Premise:
        """What must stay as it is now for these moves to empty `source`."""

        def objection(_: Sequence[Pod]) -> str | None:
            for name in filter(None, (source, *destinations)):
                now, then = self.cluster.nodes.get(name), self.nodes.get(name)
                if not now or (then and not now.has_rules_of(then)):
                    return f"{name} has changed"
            if not {pod.uid for pod in residents(self.cluster, source)} <= {pod.uid for pod in pods}:
                return f"{source} has gained a pod"
            if any(pod.template not in self._waiting for pod in unschedulable_pods(self.cluster)):
                return "a pod has begun to wait for room"
            return None

        return objection

    def selects(self, node: Node) -> bool:
        """Whether the policy's arguments name it as one to empty."""
        light = within(self.cluster.load(node.name).settled, node.allocatable, self.args.thresholds or {})
        return light and self._selector.is_source(node)

    def reason_to_keep(self, node: Node) -> str | None:
        """Why emptying it would be of no use, or is not for us to do."""
        if node.keep_mark or node.opted_out:
            return f"it is marked {node.keep_mark or EVICT}"
        if any(label in node.labels for label in _KARPENTER_LABELS):
            return "Karpenter manages it"
        if any(label in node.labels for label in _CONTROL_PLANE_LABELS):
            return "it is part of the control plane"
        return "a replacement is on its way to it" if self.cluster.bookings_on(node.name) else None

    def over_target(self, cluster: ClusterView, requests: Resources, node: Node) -> str | None:
        """A resource that these requests would take past its target, in this view."""
        used = cluster.load(node.name).settled
        for name, target in self.targets.items():
            if name in requests and (
                used.get(name, 0) + requests[name]
            ) * 100 > target * node.allocatable.get(name, 0):
                return name
        return None

    def spare(self, node: Node) -> list[float]:
        """How much of each of `resources` it can take."""
        used, totals = self.cluster.load(node.name).settled, node.allocatable
        return [
            max(0.0, totals.get(name, 0) * self.targets.get(name, 100) / 100 - used.get(name, 0))
            for name in self.resources
        ]

    def is_crowded(self, without: set[str]) -> bool:
        """Whether each of the other nodes that take any pod has reached a target."""
        others = (node for name, node in self.nodes.items() if name not in without)
        open_to_all = [node for node in others if not blocking_taint((), node)]
        return bool(open_to_all) and not any(
            all(
                within(self.cluster.load(node.name).settled, node.allocatable, {name: target - 1e-9})
                for name, target in self.targets.items()
            )
            for node in open_to_all
        )


class Selection:
    """A set of nodes to empty that keeps the pool's floors, and whose requests the rest have room for."""

    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        # This counts them in each zone.
        self._staying: defaultdict[frozenset[Taint], Counter[str]] = defaultdict(Counter)
        for node in pool.nodes.values():
            self._staying[_hard_taints(node)][_zone(node)] += 1
        self._spare = [sum(column) for column in zip(*map(pool.spare, pool.nodes.values()), strict=True)]

    def floor_reason(self, node: Node) -> str | None:
        """Why the pool needs this node. Only nodes with no taint beyond its own can stand in for it."""
        own, fewest = _hard_taints(node), self._pool.args.fewest_nodes
        alike = [zones for taints, zones in self._staying.items() if taints <= own]
        if sum(zones.total() for zones in alike) <= fewest:
            return f"minNodes keeps {fewest}"
        last = (zone := _zone(node)) and sum(zones[zone] for zones in alike) == 1
        return f"it is the last node of the zone {zone}" if last else None

    def first_without_room(self, node: Node, pods: list[Pod]) -> tuple[Pod, str] | None:
        """The pod at which the room of all other nodes together would run out, and the resource."""
        left = self._spare_without(node)
        for pod in pods:
            for place, name in enumerate(self._pool.resources):
                left[place] -= pod.template.needs.requests.get(name, 0)
                if left[place] < -1e-6:
                    return pod, name
        return None

    def add(self, node: Node, pods: list[Pod]) -> None:
        needs = (
            sum(pod.template.needs.requests.get(name, 0) for pod in pods) for name in self._pool.resources
        )
        self._spare = [left - need for left, need in zip(self._spare_without(node), needs, strict=True)]
        self._staying[_hard_taints(node)][_zone(node)] -= 1

    def _spare_without(self, node: Node) -> list[float]:
        return [total - own for total, own in zip(self._spare, self._pool.spare(node), strict=True)]


def _hard_taints(node: Node) -> frozenset[Taint]:
    return frozenset(Taint(*each[:3]) for each in node.taints if each.effect != "PreferNoSchedule")


def _zone(node: Node) -> str:
    return next((node.labels[label] for label in _ZONE_LABELS if label in node.labels), "")
