"""Asks "what if?" of a view."""

from reconciler.cluster.overlay import Overlay, Victim
from reconciler.model.pods import Pod


class Draft:
    """Changes to a view that last only until the end of a `with cluster.draft()` block.

    Meanwhile the view itself shows them, and so does a Placement that reads it. The block must not
    span a `yield` or propose an eviction. One of `cluster.fork()` may do both, as it has a view of its own.
    """

    def __init__(self, overlay: Overlay) -> None:
        self._overlay: Overlay | None = overlay

    def evict(self, pod: Pod) -> None:
        """Suppose that the pod were terminating."""
        self._open().set_victim(pod.uid, Victim.LEAVING)

    def remove(self, pod: Pod) -> None:
        """Suppose that the pod had exited, and nothing had replaced it."""
        self._open().set_victim(pod.uid, Victim.GONE)

    def place(self, pod: Pod, node: str) -> None:
        """Suppose that the pod's replacement were on its way to this node."""
        self._open().book(pod, node)

    def keep(self, pod: Pod) -> None:
        """Take back what was supposed of the pod and its replacement."""
        self._open().set_victim(pod.uid, None)
        self._open().unbook(pod.uid)

    def avoid(self, instance: str, nodes: frozenset[str]) -> None:
        """Suppose that these were the nodes on which the instance keeps our soft taint."""
        self._open().avoid(instance, nodes)

    def close(self) -> None:
        self._overlay = None

    def _open(self) -> Overlay:
        if self._overlay is None:
            raise RuntimeError("a draft cannot be used after its block has ended")
        return self._overlay
