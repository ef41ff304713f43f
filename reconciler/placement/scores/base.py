"""What every score plugin provides. Divisions round down, as the scheduler's do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from operator import add
from typing import ClassVar, NamedTuple, Self, TypeVar

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import ZONE_LABELS
from reconciler.model.pods import Pod, Template
from reconciler.model.schedulers import SchedulerProfile
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns

_ADDED_BY_BINDING = frozenset(ZONE_LABELS.values())

Scores = list[int]

H = TypeVar("H", bound=Hashable)


class OldPod(Enum):
    """The state of a pod at the moment when its replacement is scheduled."""

    RELEASED = auto()
    TERMINATING = auto()
    GONE = auto()


class Moment(NamedTuple):
    """The moment when a pod's replacement is scheduled."""

    cluster: ClusterView
    pod: Pod
    scheduler: SchedulerProfile
    old: OldPod
    leaving: bool  # The other pods that are leaving are still there.
    steered: Collection[str] = ()  # These nodes have our soft taint.


class Score(ABC):
    """One plugin, with all that it reads besides the nodes. Two that are equal give equal scores."""

    name: ClassVar[str]  # A scheduler's profile has the plugin's weight under this name.
    reads_loads: ClassVar[bool] = False
    reads_our_taint: ClassVar[bool] = False  # Only such a plugin is told of `Moment.steered`.

    @classmethod
    @abstractmethod
    def at(cls, moment: Moment) -> Self | None:
        """The plugin as it scores then, or None if it gives every node zero."""

    @abstractmethod
    def scores(self, nodes: Columns) -> Scores | None:
        """From 0 to 100 for each node that passes the filters, or None if that cannot be worked out."""


def depends_on_binding(moment: Moment, selecting: Callable[[Template], Iterable[Hashable]]) -> bool:
    """Whether other things select the pod than would without its zone and region labels.

    Binding adds those. Whether the owner's template has them too cannot be told from the pod.
    """
    template = moment.pod.template
    if _ADDED_BY_BINDING.isdisjoint(template.labels) or not moment.cluster.has(
        Feature.BINDING_ADDS_ZONE_LABELS
    ):
        return False
    labels = {key: value for key, value in template.labels.items() if key not in _ADDED_BY_BINDING}
    return set(selecting(template)) != set(selecting(replace(template, labels=labels)))


def per_value(score: Callable[[H], int], column: Sequence[H], values: Collection[H] | None = None) -> Scores:
    """The score of each value of a column, worked out once for each of its distinct `values`."""
    table = {value: score(value) for value in (set(column) if values is None else values)}
    if len(table) == 1:
        return [*table.values()] * len(column)
    return list(map(table.__getitem__, column))


def added(totals: Scores | None, scores: Scores, weight: int = 1) -> Scores:
    """The totals with these scores, times their weight, added. None stands for no totals so far."""
    if totals is None:
        return scores if weight == 1 else [weight * score for score in scores]
    if weight == 1:
        return list(map(add, totals, scores))
    return [total + weight * score for total, score in zip(totals, scores, strict=True)]
