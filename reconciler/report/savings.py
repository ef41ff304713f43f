"""What the removal of emptied nodes saves. The JSON forms are released: fields can be added, but not changed.

Money is the price of an hour of those nodes. It is not a sum that accrues, and nodes that are added later are
not deducted. Estimates never show, and amounts in different currencies are never added up.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from reconciler.guards.drains import EmptiedNode
from reconciler.model.durations import show_time
from reconciler.report.fields import Json

HOURS_A_MONTH = 730

_Time = Annotated[float, Field(gt=0, lt=1e11)]
_Amount = Annotated[float, Field(ge=0, lt=1e15)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Text = Annotated[str, Field(max_length=1000)]


class RemovedNode(BaseModel):
    """A node that we emptied and that has gone, as the history stores it."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    name: _Text
    created: _Amount
    at: _Time
    seen: bool  # If no leader saw the node go, `at` is when one found it gone.
    emptied: _Time
    instance: _Text
    group: _Text
    cpu: _Amount
    memory: _Count
    devices: dict[_Text, _Count]
    hourly: _Amount | None
    currency: _Text

    @classmethod
    def of(cls, node: EmptiedNode, now: float, seen: bool) -> "RemovedNode":
        """Raises ValidationError, since the node may come from a damaged ledger."""
        return cls.model_validate(vars(node) | {"at": round(now, 3), "seen": seen, "emptied": node.at})

    @property
    def key(self) -> tuple[str, float]:
        """What tells it from every other node, a later one of the same name included."""
        return self.name, self.created


def removed_report(node: RemovedNode) -> Json:
    return {
        "name": node.name,
        "removedAt": show_time(node.at) if node.seen else None,
        "goneBy": show_time(node.at),
        "emptiedAt": show_time(node.emptied),
        "emptiedBy": node.instance,
        "group": node.group or None,
        "cpu": node.cpu,
        "memory": node.memory,
        "devices": node.devices,
        **price_fields(node.hourly, node.currency),
    }


def price_fields(hourly: float | None, currency: str) -> Json:
    return {"hourly": hourly, "currency": None if hourly is None else currency}


def totals(nodes: Sequence[Mapping[str, Any]]) -> Json:
    """The sum of nodes that each have `cpu`, `memory`, `devices` and the fields of a price."""
    devices: Counter[str] = Counter()
    prices: dict[str, list[float]] = {}
    for node in nodes:
        devices.update(node["devices"])
        if node["hourly"] is not None:
            prices.setdefault(node["currency"], []).append(node["hourly"])
    return {
        "nodes": len(nodes),
        "cpu": round(sum(node["cpu"] for node in nodes), 3),
        "memory": sum(node["memory"] for node in nodes),
        "devices": dict(sorted(devices.items())),
        "money": [
            {
                "currency": currency,
                "hourly": round(sum(each), 6),
                "monthly": round(sum(each) * HOURS_A_MONTH, 6),
            }
            for currency, each in sorted(prices.items())
        ],
        "unpriced": sum(node["hourly"] is None for node in nodes),
    }
