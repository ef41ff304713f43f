"""The limits on which nodes can be emptied together: floors, the autoscaler's groups and total room."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from reconciler.model.nodes import ZONE_LABELS, Node, Taint
from reconciler.model.pods import Pod
from reconciler.placement.node_groups import Allowance
from reconciler.planners.node_pool import NodePool, residents

_ZONE_LABELS = [label for label in ZONE_LABELS if label.endswith("/zone")]
_NODES = ("nodes",)  # This is the key of the number of nodes, among the names of resources.

# An amount of each resource, each allowance, and the number of nodes in all and in each zone.
Amounts = dict[Hashable, float]


class Selection:
    """A set of nodes to empty that keeps the pool's floors, and whose requests the rest have room for."""

    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        # This counts them in each zone.
        self._staying: defaultdict[frozenset[Taint], Counter[str]] = defaultdict(Counter)
        for node in pool.nodes.values():
            self._staying[_hard_taints(node)][zone_of(node)] += node.name not in pool.young
        self._spare = [sum(column) for column in zip(*map(pool.spare, pool.nodes.values()), strict=True)]
        # For each allowance, these count the nodes that will use it, and those that would be taken first.
        self._going: Counter[Allowance] = Counter()
        self._ahead: Counter[Allowance] = Counter()
        for node in pool.cluster.nodes.values():
            if node.is_being_removed or not (allowance := pool.groups.allowance_of(node)):
                continue
            if node.name in pool.nodes:
                self._ahead[allowance] += self._goes_unaided(node)
            else:
                self._going[allowance] += self._goes_unaided(node) or node.name in pool.without

    def floor_reason(self, node: Node) -> str | None:
        """Why the pool needs this node. Only nodes with no taint beyond its own can stand in for it."""
        allowance = self._pool.groups.allowance_of(node)
        # The status is not known each time that the autoscaler starts, which is no reason to refill a node.
        if (
            allowance
            and self._allowed(allowance, node) <= 0
            and (allowance.is_known or not self._is_kept_empty(node))
        ):
            return allowance.why
        own, fewest = _hard_taints(node), self._pool.args.fewest_nodes
        alike = [zones for taints, zones in self._staying.items() if taints <= own]
        if sum(zones.total() for zones in alike) <= fewest:
            return f"minNodes keeps {fewest}"
        # The autoscaler would remove a candidate anyway, and would take less care of its pods.
        last = (zone := zone_of(node)) and sum(zones[zone] for zones in alike) <= 1
        return f"it is the last node of the zone {zone}" if last and not node.is_deletion_candidate else None

    def first_without_room(self, node: Node, pods: list[Pod]) -> tuple[Pod, str] | None:
        """The pod at which the room of all other nodes together would run out, and the resource."""
        left = self._spare_without(node)
        for pod in pods:
            for place, name in enumerate(self._pool.resources):
                left[place] -= pod.template.needs.requests.get(name, 0)
                if left[place] < -1e-6:
                    return pod, name
        return None

    def is_room_needed(self, node: Node) -> bool:
        """Whether the pods of the nodes that are selected need this one's room."""
        return min(self._spare_without(node)) < -1e-6

    def add(self, node: Node, pods: list[Pod]) -> None:
        taken = self.taken_by(node, pods)
        self._spare = [
            left - taken[name] for name, left in zip(self._pool.resources, self._spare, strict=True)
        ]
        self._staying[_hard_taints(node)][zone_of(node)] -= 1
        if allowance := self._pool.groups.allowance_of(node):
            self._going[allowance] += 1
            self._ahead[allowance] -= self._goes_unaided(node)

    def left(self, nodes: Iterable[Node]) -> Amounts:
        """What there is for these further nodes to take. Taints may allow less."""
        left: Amounts = dict(zip(self._pool.resources, self._spare, strict=False))
        left[_NODES] = sum(zones.total() for zones in self._staying.values()) - self._pool.args.fewest_nodes
        for node in nodes:
            zone = zone_of(node)
            left[_NODES, zone] = sum(zones[zone] for zones in self._staying.values()) - bool(zone)
            if allowance := self._pool.groups.allowance_of(node):
                left[allowance] = max(left.get(allowance, 0), self._allowed(allowance, node))
        return left

    def taken_by(self, node: Node, pods: list[Pod]) -> Amounts:
        """What emptying the node takes out of `left`: its own spare room, and room for its pods."""
        taken: Amounts = {
            name: own + sum(pod.template.needs.requests.get(name, 0) for pod in pods)
            for name, own in zip(self._pool.resources, self._pool.spare(node), strict=True)
        }
        taken[_NODES] = taken[_NODES, zone_of(node)] = 1
        if allowance := self._pool.groups.allowance_of(node):
            taken[allowance] = 1
        return taken

    def _is_kept_empty(self, node: Node) -> bool:
        return node.name in self._pool.cluster.avoided and not residents(self._pool.cluster, node.name)

    def _allowed(self, allowance: Allowance, node: Node) -> int:
        """How many more like this one may go."""
        ahead = 0 if self._goes_unaided(node) else self._ahead[allowance]
        return allowance.nodes - self._going[allowance] - ahead

    def _goes_unaided(self, node: Node) -> bool:
        return node.is_deletion_candidate or node.name in self._pool.idle

    def _spare_without(self, node: Node) -> list[float]:
        return [total - own for total, own in zip(self._spare, self._pool.spare(node), strict=True)]


def _hard_taints(node: Node) -> frozenset[Taint]:
    return frozenset(Taint(*each[:3]) for each in node.taints if each.effect != "PreferNoSchedule")


def zone_of(node: Node) -> str:
    return next((node.labels[label] for label in _ZONE_LABELS if label in node.labels), "")
