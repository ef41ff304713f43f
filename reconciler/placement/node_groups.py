"""The autoscaler's node groups: which one a node is in, and how many nodes each may lose.

Its status names the groups and counts their nodes, but does not name those. So nodes are matched to groups
by their names and labels, and a match is dropped if it is ambiguous or the counts contradict it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.autoscaler import AutoscalerStatus, NodeGroup
from reconciler.model.nodes import Node
from reconciler.settings.autoscaler import AutoscalerSettings

GROUP_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
)
KARPENTER_LABEL = "karpenter.sh/nodepool"

# Each of these finds the value of the nodes' label in a group's name.
_LABEL_IN_GROUP_NAME = (
    re.compile(r"eks-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    re.compile(r"eksctl-.+?-nodegroup-(.+)-NodeGroup-[0-9A-Za-z]+"),
    re.compile(r"aks-([0-9a-z]+)-[0-9]+-vmss"),
)
# GKE shortens the names of cluster and pool, but a zone's group and its nodes have the same hash.
_GKE_HASH = re.compile(r"gk[e3]-.*-([0-9a-f]{8})-[0-9a-z]{3,4}")
_SCALE_SET_SUFFIX = 6  # Azure names a node by its scale set and this many more characters.


class Allowance(NamedTuple):
    """How many the autoscaler may remove of the nodes that share this value."""

    groups: tuple[str, ...]  # These are named as in its status. Nodes that it leaves alone have none.
    nodes: int  # Those that it has begun to remove are already taken off.
    why: str  # This says why one more node of these would stay.
    is_known: bool = True  # While the status cannot be told, no node may go.


_NOT_MANAGED = Allowance((), 0, "it is in none of the cluster autoscaler's node groups")
_NEW = Allowance((), 0, "it has only just joined")


class _Matching(NamedTuple):
    """The nodes of each group that could be matched, by the group's name, and what each node may do."""

    members: Mapping[str, Sequence[Node]]
    allowances: Mapping[str, Allowance | None]


class NodeGroups:
    """The groups of one view's nodes, as they were when it was made."""

    def __init__(self, cluster: ClusterView, settings: AutoscalerSettings) -> None:
        self._labels = (settings.node_group_label,) if settings.node_group_label else GROUP_LABELS
        self._matching: _Matching | None = None
        if status := cluster.autoscaler_status(settings.status_config_map):
            self._matching = cluster.cached(
                ("node groups", self._labels),
                lambda: _match(status, cluster.nodes.values(), self.label_of),
                (cluster.node_index.version, status),
            )

    def label_of(self, node: Node) -> str:
        """The name of the node's group as its labels give it. It is empty if they do not."""
        for key in self._labels:
            if key in node.labels:
                return node.labels[key]
        return ""

    def allowance_of(self, node: Node) -> Allowance | None:
        """The limit that the node shares with others. None if no status is known, or it is Karpenter's."""
        return self._matching.allowances.get(node.name, _NEW) if self._matching else None

    def nodes_of(self, group: NodeGroup) -> Sequence[Node]:
        """The nodes that are known to be in the group."""
        return self._matching.members.get(group.name, ()) if self._matching else ()


def _match(status: AutoscalerStatus, nodes: Collection[Node], label_of: Callable[[Node], str]) -> _Matching:
    if status.unknown:
        return _Matching(
            {}, dict.fromkeys((node.name for node in nodes), Allowance((), 0, status.unknown, False))
        )
    names, found = _GroupNames(status.groups), defaultdict[str, list[Node]](list)
    allowances: dict[str, Allowance | None] = {}
    for node in nodes:
        if KARPENTER_LABEL in node.labels:
            allowances[node.name] = None
        else:
            found[names.group_of(node.name, label_of(node))].append(node)
    # The status lags, so the cluster may have gained or lost this many nodes since it was written.
    gained = None if status.nodes is None else len(nodes) - status.nodes
    lost, spare_nodes = max(0, -(gained or 0)), len(found[""])
    members, other_groups, other_nodes = {}, [], found[""]
    for group in status.groups:
        if (own := found[group.name]) and _counts_agree(group, own, gained, spare_nodes):
            members[group.name] = own
            allowances |= dict.fromkeys((node.name for node in own), _own_allowance(group, own))
            lost -= max(0, group.registered - len(own))
        else:
            other_nodes += own
            if group.registered:
                other_groups.append(group)
    shared = _shared_allowance(other_groups, other_nodes, max(0, lost))
    return _Matching(members, allowances | dict.fromkeys((node.name for node in other_nodes), shared))


class _GroupNames:
    """The groups under the words by which a node can name them. A word that fits two gives neither."""

    def __init__(self, groups: Sequence[NodeGroup]) -> None:
        self._by_name = _unambiguous((group.short_name, group.name) for group in groups)
        self._by_label = _unambiguous((label, group.name) for group in groups for label in _labels_for(group))
        hashes = ((_GKE_HASH.fullmatch(group.short_name), group.name) for group in groups)
        self._by_hash = _unambiguous((found[1], name) for found, name in hashes if found)

    def group_of(self, node: str, label: str) -> str:
        """The name of the group of a node with this name and label. It is empty if none fits."""
        if self._by_hash and (found := _GKE_HASH.fullmatch(node)):
            return self._by_hash.get(found[1], "")
        scale_set = node[:-_SCALE_SET_SUFFIX]
        if scale_set in self._by_name and (scale_set.startswith("aks") or scale_set.endswith("vmss")):
            return self._by_name[scale_set]
        if label in self._by_label:
            return self._by_label[label]
        # Only the last part is taken off, so that web-large-x7k2p is not put in the group web.
        stem = node.rpartition("-")[0]
        return self._by_name.get(stem, "") if label in stem else ""


def _labels_for(group: NodeGroup) -> Iterator[str]:
    yield group.short_name
    for pattern in _LABEL_IN_GROUP_NAME:
        if found := pattern.fullmatch(group.short_name):
            yield found[1]


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for word, name in pairs:
        if word:
            names[word] = "" if word in names else name
    return names


def _counts_agree(group: NodeGroup, nodes: Sequence[Node], gained: int | None, unmatched: int) -> bool:
    """Whether these can be the group's nodes, given how many the status counts and how far it lags."""
    if _staying(nodes) > max(group.target, group.registered) + max(0, gained or 0):
        return False
    # With too few, the group's other nodes must be among those that matched nothing.
    return gained is None or not 0 < group.size - len(nodes) + min(0, gained) <= unmatched


def _staying(nodes: Sequence[Node]) -> int:
    return sum(not node.is_being_removed for node in nodes)


def _own_allowance(group: NodeGroup, nodes: Sequence[Node]) -> Allowance:
    size, minimum = min(group.size, _staying(nodes)), group.minimum
    if size > minimum:
        state = f"has a minimum size of {minimum}, so only {size - minimum} of its {size} nodes may go"
    else:
        state = f"is {'at' if size == minimum else 'below'} its minimum size of {minimum}"
    return Allowance((group.name,), max(0, size - minimum), f"its node group {group.short_name} {state}")


def _shared_allowance(groups: Sequence[NodeGroup], nodes: Sequence[Node], lost: int) -> Allowance:
    """The allowance of the nodes that matched no group, of which `lost` have gone since the status."""
    if not groups:
        return _NOT_MANAGED
    size, staying = sum(group.size for group in groups), _staying(nodes)
    known_to_leave = sum(group.registered for group in groups) - size
    # Some of these nodes may be in no group at all, so their number alone can hide a removal.
    shrunk_by = max(0, size - staying, len(nodes) - staying + lost - known_to_leave)
    most = max(0, sum(max(0, group.size - group.minimum) for group in groups) - shrunk_by)
    names = ", ".join(group.short_name for group in groups[:3])
    if len(groups) > 3:
        names += f" and {len(groups) - 3} more"
    limit = f"only {most} of their nodes" if most else "none of their nodes"
    why = f"its node group is not known, and the minimum sizes of those that it may be in ({names}) let"
    return Allowance(tuple(group.name for group in groups), most, f"{why} {limit} go")
