"""The nodes that ConsolidateNodes has chosen to empty."""

from dataclasses import dataclass, field

from reconciler.model.pods import Pod
from reconciler.strategies.forecast import Forecast, ForecastKind

ENOUGH_LEAD = 20  # A choice whose landings all win by this many points is unlikely to be upset by ties.


@dataclass
class Choice:
    """The nodes to empty, in order, and why each of the others stays."""

    empty: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    stays: dict[str, Forecast] = field(default_factory=dict)
    untried: set[str] = field(default_factory=set)  # No simulation has reached these nodes of `order`.
    first: set[str] = field(default_factory=set)  # These workloads go early, as they fail to land later.
    lead: float = ENOUGH_LEAD  # Every landing beat the tainted nodes by at least this much.
    refilled: set[str] = field(default_factory=set)  # These are empty, and are to take costlier nodes' pods.

    @property
    def nodes(self) -> list[str]:
        return [*self.empty, *self.order]

    def keep(self, node: str, why: str, pod: Pod | None = None) -> None:
        if node in self.order:
            self.order.remove(node)
        self.stays[node] = Forecast(ForecastKind.STAYS, why, node, pod)
