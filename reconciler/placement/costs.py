"""What nodes cost: by their price where one is known, and else by an estimate that is never shown."""

from collections.abc import Collection

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.placement.devices.usage import devices_settled, is_accelerator
from reconciler.settings.prices import Prices

# An estimate counts in cores. These are about the ratios of the large clouds' list prices.
CORES_A_GIB, CORES_AN_ACCELERATOR, CORES_A_DEVICE = 0.13, 30.0, 0.1


def hourly_price(cluster: ClusterView, prices: Prices, node: Node) -> float | None:
    """The price of an hour of the node in `prices.currency`, or None if it is not known."""
    listed = (each.hourly for each in prices.nodes if each.selector.matches(node.labels))
    return next(listed, cluster.queried_prices(prices.query).get(node.name))


def relative_costs(cluster: ClusterView, prices: Prices, nodes: Collection[Node]) -> dict[str, float]:
    """Costs by which to compare these nodes. Estimates are scaled to agree with the known prices."""
    known = {node.name: hourly_price(cluster, prices, node) for node in nodes}
    estimates = {node.name: _estimate(cluster, node) for node in nodes}
    paid = {name: price for name, price in known.items() if price}
    scale = sum(paid.values()) / (sum(map(estimates.__getitem__, paid)) or 1) if paid else 1.0
    return {name: estimates[name] * scale if price is None else price for name, price in known.items()}


def _estimate(cluster: ClusterView, node: Node) -> float:
    cores, gib = node.allocatable.get("cpu", 0) / 1000, node.allocatable.get("memory", 0) / 2**30
    devices = (
        count.total * (CORES_AN_ACCELERATOR if is_accelerator(name) else CORES_A_DEVICE)
        for name, count in devices_settled(cluster, node).items()
    )
    return cores + gib * CORES_A_GIB + sum(devices)
