"""Every strategy, by the name that policies use."""

from importlib import import_module
from typing import Any

from reconciler.strategies.base import Strategy

_REGISTERED = [
    "anti_affinity.AntiAffinity",
    "consolidation.ConsolidateNodes",
    "duplicates.Duplicates",
    "failed_pods.FailedPods",
    "high_utilization.HighNodeUtilization",
    "lifetime.PodLifeTime",
    "low_utilization.LowNodeUtilization",
    "make_room.MakeRoom",
    "node_affinity.NodeAffinity",
    "node_taints.NodeTaints",
    "pod_affinity.PodAffinity",
    "restarts.TooManyRestarts",
    "topology_spread.TopologySpread",
]


def _load(path: str) -> type[Strategy[Any]]:
    module, name = path.split(".")
    strategy: type[Strategy[Any]] = getattr(import_module(f"reconciler.strategies.{module}"), name)
    return strategy


STRATEGIES = {strategy.name: strategy for strategy in map(_load, _REGISTERED)}
