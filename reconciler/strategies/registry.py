"""Every strategy, by the name that policies use: ours, and those of other installed packages."""

import inspect
import re
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from reconciler.strategies.base import FAULTS, CommonArgs, Strategy

GROUP = "reconciler.strategies"

_REGISTERED = [
    "planners.consolidation:ConsolidateNodes",
    "planners.make_room:MakeRoom",
    "strategies.anti_affinity:AntiAffinity",
    "strategies.duplicates:Duplicates",
    "strategies.failed_pods:FailedPods",
    "strategies.high_utilization:HighNodeUtilization",
    "strategies.lifetime:PodLifeTime",
    "strategies.low_utilization:LowNodeUtilization",
    "strategies.node_affinity:NodeAffinity",
    "strategies.node_taints:NodeTaints",
    "strategies.pod_affinity:PodAffinity",
    "strategies.restarts:TooManyRestarts",
    "strategies.topology_spread:TopologySpread",
]


def load(points: Iterable[EntryPoint]) -> tuple[dict[str, type[Strategy[Any]]], dict[str, str]]:
    """The strategies by name; and by entry point, why one cannot be used. The first of a name counts."""
    loaded: dict[str, type[Strategy[Any]]] = {}
    unusable = {}
    for point in points:
        try:
            strategy = point.load()
            _check(strategy, loaded)
        except FAULTS as error:
            unusable[point.name] = f"{point.value} cannot be used: {type(error).__name__}: {error}"
        else:
            loaded[strategy.name] = strategy
    return loaded, unusable


def _check(strategy: Any, taken: Iterable[str]) -> None:
    if not (inspect.isclass(strategy) and issubclass(strategy, Strategy)):
        raise TypeError("it is no subclass of reconciler.Strategy")
    if inspect.isabstract(strategy):
        raise TypeError(f"it lacks {', '.join(sorted(strategy.__abstractmethods__))}")
    if not (inspect.isclass(args := getattr(strategy, "Args", None)) and issubclass(args, CommonArgs)):
        raise TypeError("its Args is no subclass of reconciler.CommonArgs")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{0,62}", getattr(strategy, "name", "")):
        raise ValueError("its name must be up to 63 letters and digits")
    if strategy.name in (*taken, "DefaultEvictor"):
        raise ValueError(f"the name {strategy.name} is taken")


_OURS = [EntryPoint(each, f"reconciler.{each}", GROUP) for each in _REGISTERED]
STRATEGIES, UNUSABLE = load([*_OURS, *sorted(entry_points(group=GROUP), key=lambda point: point.value)])
