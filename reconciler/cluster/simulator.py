"""Asks "what if?" of the cluster. Guards, planners and dry runs all suppose their moves through this."""

from reconciler.cluster.overlay import Overlay, Victim
from reconciler.model.nodes import CORDON, Node
from reconciler.model.pods import Pod


class Simulator:
    """The means to move pods and to change nodes in one fork of the cluster. The store never changes.

    `with cluster.fork()` gives one with a view of its own, which may last while its review is suspended.
    `with cluster.draft()` copies nothing, and the view itself shows the fork until the block ends. So that
    block must not span a `yield` or propose an eviction.
    """

    def __init__(self, overlay: Overlay) -> None:
        self._overlay: Overlay | None = overlay

    def move(self, replacement: Pod, node: str | None, exited: bool = False) -> None:
        """Suppose that a pod were terminating, or had exited, and this replacement were on its way."""
        self._fork.set_victim(replacement.uid, Victim.GONE if exited else Victim.LEAVING)
        self.place(replacement, node or "")

    def evict(self, pod: Pod) -> None:
        """Suppose that the pod were terminating."""
        self._fork.set_victim(pod.uid, Victim.LEAVING)

    def remove(self, pod: Pod) -> None:
        """Suppose that the pod had exited, and nothing had replaced it."""
        self._fork.set_victim(pod.uid, Victim.GONE)

    def place(self, pod: Pod, node: str) -> None:
        """Suppose that the pod's replacement were on its way to this node."""
        self._fork.book(pod, node)

    def replace(self, pod: Pod) -> None:
        """Suppose that the pod had exited, and its replacement were ready."""
        self._fork.set_victim(pod.uid, Victim.REPLACED)

    def keep(self, pod: Pod) -> None:
        """Take back what was supposed of the pod and its replacement."""
        self._fork.set_victim(pod.uid, None)
        self._fork.unbook(pod.uid)

    def avoid(self, instance: str, nodes: frozenset[str]) -> None:
        """Suppose that these were the nodes on which the instance keeps our soft taint."""
        fork = self._fork
        fork.set_untainted(fork.avoided_by.get(instance, frozenset()) - nodes - fork.kept_by_others)
        fork.avoid(instance, nodes)

    def add_node(self, node: Node) -> None:
        """Suppose that this node had joined. From then on, the fork has its own copy of the nodes."""
        if node.name in self._fork.nodes:
            raise ValueError(f"there is a node {node.name} already")
        self._fork.set_node(node.name, node)

    def cordon(self, name: str) -> None:
        """Suppose that the node were cordoned, and had the taint that Kubernetes then gives it."""
        node = self._fork.nodes[name]
        taints = (
            node.taints if any(each.key == CORDON.key for each in node.taints) else (*node.taints, CORDON)
        )
        self._fork.set_node(name, node._replace(cordoned=True, taints=taints))

    def remove_node(self, name: str) -> list[Pod]:
        """Suppose that the node had gone with its pods. Returns those that were running, and not leaving."""
        fork = self._fork
        pods = list(fork.store.pods.on_node.get(name, {}).values())
        lost = [pod for pod in pods if not (pod.uid in fork.pods or pod.leaving or pod.status.finished)]
        for pod in pods:
            if fork.pods.get(pod.uid, pod):
                self.remove(pod)
        for uid in list(fork.bookings_on[name]):
            fork.set_booking(uid, fork.bookings[uid]._replace(node=""))
        fork.set_node(name, None)
        return lost

    def close(self) -> None:
        self._overlay = None

    @property
    def _fork(self) -> Overlay:
        if self._overlay is None:
            raise RuntimeError("a simulator cannot be used after its block has ended")
        return self._overlay
