"""What every strategy is: arguments, triggers, and a review of one scope."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from reconciler.cluster.changes import Change, Field
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import STAYING, Pod
from reconciler.model.selectors import EVERYTHING, parse_selector
from reconciler.placement.search import Placement
from reconciler.settings.args import CommonArgs, NamespacedArgs
from reconciler.settings.profile import Profile, Settings

__all__ = ["A", "CommonArgs", "NamespacedArgs", "Review", "Scope", "Strategy", "Trigger", "Verdict", "on"]

Scope = Hashable


class Trigger(NamedTuple):
    field: Field
    scopes: Callable[[Change], Iterable[Scope]]


def on(scopes: Callable[[Change], Iterable[Scope]], *fields: Field) -> list[Trigger]:
    return [Trigger(field, scopes) for field in fields]


class Verdict(NamedTuple):
    hold: Hold | None
    destination: str | None = None


class Review(Protocol):
    """What the engine offers a strategy while it looks at one scope."""

    now: float

    def propose(self, proposal: Proposal) -> Verdict:
        """With no hold, the pod counts as leaving from here on."""

    def protected(self, pod: Pod) -> bool:
        """Whether a mark or protection covers the pod. The scope is reviewed again if that lifts."""

    def since(self, token: Hashable, gap: float = 0) -> float:
        """Since when every review has asked about this token, ignoring breaks shorter than `gap`."""

    def rested_at(self, node: str) -> float | None:
        """When the node will have gone an interval without this instance evicting; None if it has."""

    def look_again(self, at: float) -> None: ...

    def wait_for(self, *wanted: Topic) -> None: ...


A = TypeVar("A", bound=CommonArgs)


class Strategy(ABC, Generic[A]):
    name: ClassVar[str]
    Args: ClassVar[type[CommonArgs]]
    balancing: ClassVar[bool] = False  # Enabled under `balance`, not `deschedule`.
    cluster_wide: ClassVar[bool] = False  # Not for namespaced policies.
    contested: ClassVar[bool] = False  # One victim can spare another, so their order always matters.

    def __init__(
        self, args: A, profile: Profile, settings: Settings, store: Store, placement: Placement
    ) -> None:
        self.args, self.settings, self.store, self.placement = args, settings, store, placement
        self.team = profile.team
        self._namespaces = args.namespace_filter()
        self._sources = parse_selector(args.node_selector)
        self.labels = args.label_selector.selector if args.label_selector else EVERYTHING
        self._preferred = args.prefer_label_selector.selector if args.prefer_label_selector else EVERYTHING

    @abstractmethod
    def triggers(self) -> list[Trigger]:
        """The changes that can start or end a violation. A change to a held pod needs no trigger."""

    @abstractmethod
    def scopes(self) -> Iterable[Scope]:
        """Everything that a full review covers."""

    @abstractmethod
    def review(self, scope: Any, review: Review) -> Iterator[None]:
        """Propose victims. The engine may pause at each `yield`, so read the store afresh after one."""

    @abstractmethod
    def facts(self, pod: Pod, review: Review) -> str:
        """Why a pod that this instance selects is not wanted gone."""

    def breaks(self, pod: Pod) -> bool:
        """Whether a pod that has just bound is already misplaced by this rule."""
        return False

    def obstacle(self) -> str | None:
        """Why the instance can do nothing at all."""
        if not any(map(self.is_source, self.store.nodes.values())):
            return "no ready node matches its nodeSelector" if self.picks_nodes else "no node is ready"
        pool = filter(self.in_pool, self.store.nodes.values())
        if self.balancing and next(pool, None) and not next(pool, None):
            return "it has only one ready node to balance within"
        return None

    @property
    def picks_nodes(self) -> bool:
        return bool(self._sources.requirements or self.settings.pool.requirements)

    def in_pool(self, node: Node) -> bool:
        return node.ready and self.settings.pool.matches(node.labels)

    def is_source(self, node: Node) -> bool:
        return self.in_pool(node) and self._sources.matches(node.labels)

    def covers(self, namespace: str) -> bool:
        return (self.team is None or self.team == namespace) and self._namespaces.admits(namespace)

    def selects(self, pod: Pod) -> bool:
        return pod.presence is STAYING and not self.passes_over(pod)

    def passes_over(self, pod: Pod) -> str | None:
        """The argument that leaves the pod out."""
        template, classes = pod.template, self.args.priority_class_names
        if not self.covers(template.namespace):
            return "its namespace is not selected"
        if not self.labels.matches(template.labels):
            return "it does not match the labelSelector"
        if classes and template.priority_class not in classes:
            return "its priority class is not among priorityClassNames"
        return None

    def order(self, pod: Pod, *tie_breaks: object) -> tuple[Any, ...]:
        """Victims go in ascending order of this. It is total, so that plans repeat."""
        template = pod.template
        return (
            float("-inf") if template.priority is None else template.priority,
            not self._preferred.matches(template.labels),
            *tie_breaks,
            template.qos,
            template.marks.prefers_to_stay,
            template.marks.deletion_cost,
            template.namespace,
            pod.name,
        )
