"""Keeps each node's last usage reading, so that the next process can tell a new value from an old one."""

from collections.abc import Iterable, Set
from hashlib import blake2b

from reconciler.controller.query_history import Reading
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.ledger_format import UsageRow


class UsageMemory:
    """The latest reading of each node by each query, and the ledger's rows that hold them."""

    def __init__(self) -> None:
        self._readings: dict[str, dict[str, Reading]] = {}  # By the query's digest, and by node.

    def readings(self, query: str) -> dict[str, Reading]:
        return self._readings.setdefault(_digest(query), {})

    def keep_only(self, queries: Iterable[str], nodes: Set[str]) -> None:
        self._readings = {_digest(query): self.readings(query) for query in queries}
        for readings in self._readings.values():
            for node in readings.keys() - nodes:
                del readings[node]

    def restore(self, rows: Iterable[UsageRow], now: float) -> None:
        for row in rows:
            for digest, (share, asked) in row.readings.items():
                readings = self._readings.setdefault(digest, {})
                if row.node not in readings or readings[row.node].asked < asked:
                    readings[row.node] = Reading(share, min(asked, now))

    def rows(self, accounting: Accounting, queries: Set[str]) -> list[UsageRow]:
        """A row for each node whose usage, by any of these queries, may predate its last victim's exit."""
        if not queries:
            return []
        overlay, store = accounting.overlay, accounting.overlay.store
        samples = [store.usage[query].nodes if query in store.usage else {} for query in queries]
        rows = []
        for node in sorted({*overlay.vacated, *overlay.victims_on} & store.nodes.keys()):
            last_exit = accounting.cluster.last_exit(node)
            if all(node in each and each[node].is_after(last_exit) for each in samples):
                continue
            victims = sorted(uid for uid in overlay.victims_on[node] if not store.pods[uid].status.finished)
            readings = {
                digest: (each[node].share, each[node].asked)
                for digest, each in self._readings.items()
                if node in each
            }
            rows.append(UsageRow(node, overlay.vacated.get(node, 0.0), victims, readings))
        return rows


def _digest(query: str) -> str:
    """A short name for the query, whose text can be of any length."""
    return blake2b(query.encode(), digest_size=6).hexdigest()
