"""Counts a saving for each node that we emptied, once it has gone.

The history decides what has been counted, since it knows each node by its name and its time of creation. A
node stays among the emptied ones, and so in the ledger, until the stored history has it. If the process ends
before that, the next leader finds the node gone. If it ends after, the next leader finds it on record.
"""

from collections.abc import Callable, Iterable

import structlog
from pydantic import ValidationError

from reconciler.cluster.changes import Change, NodeChange
from reconciler.engine.engine import Engine
from reconciler.guards.drains import EmptiedNode
from reconciler.model.pods import TERMINATING
from reconciler.model.workloads import occupies_node
from reconciler.planners.node_pool import has_pod_that_may_stay, residents
from reconciler.report.fields import Json
from reconciler.report.history import MOST_REMOVED
from reconciler.report.savings import RemovedNode, removed_report, totals
from reconciler.server.metrics import Metrics

log = structlog.get_logger()

DAY = 86400.0


class Savings:
    """The removed nodes. `may_count` says whether this replica leads, and its watches are current."""

    def __init__(self, engine: Engine, metrics: Metrics, may_count: Callable[[], bool]) -> None:
        self._engine, self._metrics, self._may_count = engine, metrics, may_count
        self._cluster, self._drains = engine.accounting.cluster, engine.accounting.state.drains
        self.version = 0
        self._removed: dict[tuple[str, float], RemovedNode] = {}
        self._uncounted: dict[tuple[str, float], RemovedNode] = {}  # The stored history may lack these.

    def removed(self) -> list[RemovedNode]:
        """The latest removed nodes, oldest first."""
        return sorted(self._removed.values(), key=lambda node: node.at)

    def awaiting(self) -> list[EmptiedNode]:
        """The emptied nodes that are still there, but for those whose last pod has yet to be evicted."""
        present = (each for each in self._drains.emptied.values() if not each.is_gone(self._cluster))
        return [each for each in present if not has_pod_that_may_stay(self._cluster, each.name)]

    def summary(self) -> Json:
        """The totals for the status page. Few nodes stay away for long, so a day's are given too."""
        removed, since = self.removed(), self._engine.now() - DAY
        reports = list(map(removed_report, removed))
        recent = [report for node, report in zip(removed, reports, strict=True) if node.at >= since]
        return {"awaiting": len(self.awaiting()), "lastDay": totals(recent), "onRecord": totals(reports)}

    def observe(self, change: Change) -> None:
        """Note the time at which an emptied node goes."""
        if not (isinstance(change, NodeChange) and self._may_count()):
            return
        if node := self._drains.emptied.get(change.latest.name):
            # Its pods outlast the node for a moment. If one is not terminating, we had not got it off.
            pods = self._engine.store.pods.on_node.get(node.name, {}).values() if change.new is None else ()
            if any(occupies_node(pod) and pod.presence is not TERMINATING for pod in pods):
                del self._drains.emptied[node.name]
            else:
                self._note([node], seen=change.new is None)

    def catch_up(self) -> None:
        """Note the emptied nodes that went while no leader watched."""
        if self._drains.emptied and self._may_count():
            self._note(list(self._drains.emptied.values()), seen=False)
            self._forget_refilled()

    def merge(self, stored: Iterable[RemovedNode]) -> None:
        """Add the nodes of the stored history. Whoever wrote them has counted them."""
        for node in stored:
            self._uncounted.pop(node.key, None)
            self._put(node)

    def count(self, stored: Iterable[RemovedNode]) -> None:
        """Count those of these nodes that are new, now that the history has them or cannot be kept."""
        for node in stored:
            if self._uncounted.pop(node.key, None):
                self._metrics.node_removed(node.devices, node.hourly, node.currency)
                known = {key: value for key, value in removed_report(node).items() if value is not None}
                log.info("Emptied node was removed", node=known.pop("name"), **known)

    def forget_counted(self) -> None:
        """Let the ledger drop the nodes that have gone, if all of them have been counted."""
        self.catch_up()  # Otherwise a node that has only just gone could leave the ledger uncounted.
        if self._may_count() and not self._uncounted:
            self._drains.take_removed()

    def stand_by(self) -> None:
        """Forget the emptied nodes. Pods may return to them meanwhile, which only the ledger will tell."""
        self._drains.emptied.clear()

    def _note(self, emptied: list[EmptiedNode], seen: bool) -> None:
        for each in emptied:
            if each.is_gone(self._cluster) and (each.name, each.created) not in self._removed:
                try:
                    node = RemovedNode.of(each, self._engine.now(), seen)
                except ValidationError:
                    log.warning("Ignoring part of the ledger", why=f"the entry of {each.name} is damaged")
                    del self._drains.emptied[each.name]
                else:
                    self._uncounted[node.key] = node
                    self._put(node)

    def _forget_refilled(self) -> None:
        """Forget the nodes that have pods again, where the instance that would do so no longer runs."""
        live = (each for each in self._engine.instances if not (each.on_trial or each.switched_off))
        running = {each.full_name for each in live}
        for node in self.awaiting():
            if node.instance not in running and residents(self._cluster, node.name):
                del self._drains.emptied[node.name]

    def _put(self, node: RemovedNode) -> None:
        if self._removed.get(node.key) != node:
            self._removed[node.key] = node
            self.version += 1
        if len(self._removed) > MOST_REMOVED * 1.1:
            kept = self.removed()[-MOST_REMOVED:]
            self._removed = {each.key: each for each in kept} | self._uncounted
