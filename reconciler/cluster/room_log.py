"""Which nodes' free room has changed lately."""

from collections.abc import Container
from itertools import takewhile


class RoomLog:
    """The nodes in the order in which their room last changed. Any number of caches can follow it."""

    def __init__(self) -> None:
        self.latest = 0
        self._stamps: dict[str, int] = {}
        self._forgotten = 0  # This is the newest stamp that `prune` has dropped.

    def note(self, node: str) -> None:
        self.latest += 1
        self._stamps.pop(node, None)
        self._stamps[node] = self.latest

    def stamp(self, node: str) -> int:
        """A number that is different after the node's room has changed."""
        return self._stamps.get(node, self._forgotten)

    def since(self, stamp: int) -> list[str] | None:
        """The nodes that have changed since `latest` had this value; None if that is no longer known."""
        if stamp < self._forgotten:
            return None
        return list(takewhile(lambda node: self._stamps[node] > stamp, reversed(self._stamps)))

    def prune(self, nodes: Container[str]) -> None:
        for name in [name for name in self._stamps if name not in nodes]:
            self._forgotten = max(self._forgotten, self._stamps.pop(name))
