"""The soft taints that stay between moves: whose they are, and which are refused or have yet to show."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciler.cluster.changes import Field, NodeChange, TaintsAnswered
from reconciler.cluster.overlay import Overlay
from reconciler.guards.instance_selector import InstanceSelector
from reconciler.model.marks import UndoRecord
from reconciler.model.nodes import Node

AVOIDED_FOR = 3600.0  # The record of a taint that stays between moves lasts this long, unless it is renewed.
# A refused taint is tried again after this long, and twice as long after each further refusal.
FIRST_WAIT, LONGEST_WAIT = 300.0, 6 * 3600.0


class Refusal(NamedTuple):
    """The API server's latest denial of a patch of our taint on one node."""

    why: str
    wait: float
    until: float


class Taints:
    """What the nodes show of the soft taint, compared with what one overlay asks for.

    A dry run has no `installation`, and may not know which one it speaks for. It takes a taint for its own
    if one of its instances could have put it there.
    """

    def __init__(self, overlay: Overlay, installation: str | None) -> None:
        self._overlay, self._installation = overlay, installation
        self._nodes, self._now = overlay.store.nodes, overlay.store.now
        self._strategies: list[tuple[str, InstanceSelector]] = []
        self._refusals: dict[str, Refusal] = {}
        self._awaited: dict[str, set[str]] = {}  # Each instance waits for these nodes to be patched.
        # We have sent these nodes a patch that the watch has yet to show.
        self._going_on: set[str] = set()
        self._coming_off: dict[str, UndoRecord] = {}
        self.next_expiry = math.inf  # No record of another author ends before this.
        self.changed_at = -math.inf  # A patch that an instance had waited for last showed at this time.

    def set_strategies(self, strategies: Iterable[tuple[str, InstanceSelector]]) -> None:
        """Take note of each instance's strategy and selector. `read_others` must follow."""
        self._strategies = list(strategies)

    def read_others(self) -> None:
        """Tell the overlay which nodes other authors keep tainted."""
        nodes = (self._nodes[name] for name in self._nodes.index.steered)
        ends = {node.name: end for node in nodes if (end := self._kept_by_another_until(node))}
        self.next_expiry = min(ends.values(), default=math.inf)
        self._overlay.set_kept_by_others(frozenset(ends))

    def follow(self, change: NodeChange) -> None:
        """Take note of what a watch has reported."""
        name, others = change.latest.name, self._overlay.kept_by_others
        if end := change.new and self._kept_by_another_until(change.new):
            self.next_expiry = min(self.next_expiry, end)
        if bool(end) != (name in others):
            self._overlay.set_kept_by_others(others ^ {name})
        if change.new is None or (change.new.steered and not (change.old and change.old.steered)):
            self._refusals.pop(name, None)
            self._going_on.discard(name)
        if change.new is None or (self._may_be_off(change.old) and not self._may_be_off(change.new)):
            self._coming_off.pop(name, None)
        if change.new is None or Field.NODE_SCORES in change.fields:
            self._stop_awaiting(name)

    def putting_on(self, name: str) -> None:
        """Take note that our taint is about to be sent to this node."""
        if name in self._nodes and name not in self._nodes.index.steered:
            self._going_on.add(name)

    def taking_off(self, name: str, record: UndoRecord) -> None:
        """Take note that the taint with this record is about to be removed. Nothing may count on it now."""
        if name in self._nodes:
            self._coming_off[name] = record

    def taken_off(self, name: str) -> None:
        """Take note that the API server has this node without our taint."""
        if name in self._going_on:
            self._going_on.remove(name)
            self._stop_awaiting(name)

    def is_in_doubt(self, name: str) -> bool:
        """Whether the watch shows a taint on this node that we may have removed since."""
        return self._may_be_off(self._nodes.get(name))

    def ours(self, strategy: str) -> list[Node]:
        """The nodes with a record that we have written for this strategy, be it expired or not."""
        moves = self._nodes.index.moves
        nodes = (self._nodes[name] for name, record in moves.items() if record.strategy == strategy)
        return list(filter(self._is_ours, nodes))

    def due(self) -> Iterator[tuple[str, str]]:
        """The avoided nodes that lack our taint, or whose record is half over; each with who avoids it."""
        soon, refusals = self._now() + AVOIDED_FOR / 2, self._recent_refusals()
        for instance, names in self._overlay.avoided_by.items():
            for node in filter(None, map(self._nodes.get, names - self._overlay.kept_by_others)):
                lasts = node.steered and node.move and node.move.until >= soon
                if (not lasts or self.is_in_doubt(node.name)) and node.name not in refusals:
                    yield node.name, instance

    def await_patches(self, instance: str, strategy: str) -> int:
        """How many nodes have yet to get the instance's taint, or to lose one that nothing needs any more.

        `TaintsAnswered` is published when the last of them has changed. A taint that may not be taken off is
        not waited for, since predictions count on neither its staying nor its going.
        """
        overlay, wanted = self._overlay, self._overlay.avoided_by.get(instance, frozenset())
        stale = {node.name for node in self.ours(strategy)} | self._going_on
        stale.difference_update(overlay.avoided, overlay.steered, self._refusals)
        in_doubt = filter(self.is_in_doubt, wanted.intersection(self._coming_off))
        behind = stale.union(wanted - self._nodes.index.steered, in_doubt)
        self._awaited[instance] = {name for name in behind if name in self._nodes}
        return len(behind)

    def refuse(self, node: str, why: str) -> None:
        """Take note that the API server has denied a patch of our taint on this node."""
        now, before = self._now(), self._refusals.get(node)
        if node in self._nodes and not (before and now < before.until):
            wait = min(2 * before.wait, LONGEST_WAIT) if before else FIRST_WAIT
            self._refusals[node] = Refusal(why, wait, now + wait)
            self._overlay.publish(TaintsAnswered(self._overlay))

    def untaintable(self) -> dict[str, Refusal]:
        """The nodes that lack our taint, and on which it is not to be tried again yet."""
        steered = self._nodes.index.steered
        return {name: each for name, each in self._recent_refusals().items() if name not in steered}

    def _stop_awaiting(self, name: str) -> None:
        for awaited in self._awaited.values():
            if name in awaited:
                awaited.remove(name)
                self.changed_at = self._now()
                if not awaited:
                    self._overlay.publish(TaintsAnswered(self._overlay))

    def _may_be_off(self, node: Node | None) -> bool:
        """Whether the node shows the taint that was being removed, and not one that was written later."""
        if not (node and node.steered and node.move and (removed := self._coming_off.get(node.name))):
            return False
        return node.move.by == removed.by and node.move.until <= removed.until

    def _recent_refusals(self) -> dict[str, Refusal]:
        now = self._now()
        return {name: each for name, each in self._refusals.items() if now < each.until}

    def _is_ours(self, node: Node) -> bool:
        assert node.move
        if self._installation is not None:
            return node.move.by == self._installation
        return any(name == node.move.strategy and each.in_pool(node) for name, each in self._strategies)

    def _kept_by_another_until(self, node: Node) -> float | None:
        if node.steered and node.move and self._now() < node.move.until and not self._is_ours(node):
            return node.move.until
        return None
