"""The cluster as we know it, evictions in flight included."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from reconciler.cluster.changes import Change, Field, node_fields, pod_fields
from reconciler.cluster.indexes import SelectorIndex
from reconciler.cluster.nodes import NodeIndex
from reconciler.cluster.templates import TemplateIndex
from reconciler.cluster.totals import Load, Workload
from reconciler.model.nodes import Node
from reconciler.model.objects import Budget, Claim, Namespace, PriorityClass, Usage, Volume
from reconciler.model.pods import ADMITTED, BOOKED, STAYING, Pod, Status, Template

_NO_LOAD = Load()
_PENDING = Status("Pending")


class Store:
    """Every `set_` method takes None to remove, and tells the listener once the indexes are whole."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.listener: Callable[[Change], None] | None = None
        self.version = 0  # Goes up whenever a pod or node changes.
        self.unavailable: set[str] = set()  # Kinds that we may not read.

        self.pods: dict[str, Pod] = {}
        self.node_index = NodeIndex()
        self.nodes = self.node_index.by_name
        self.namespaces: dict[str, Namespace] = {}
        self.budgets: dict[tuple[str, str], Budget] = {}
        self.claims: dict[tuple[str, str], Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.priority_classes: dict[str, PriorityClass] = {}
        self.usage: dict[str, Usage] = {}  # By Prometheus query; "" for metrics-server.

        self.templates = TemplateIndex(self.namespaces)
        self.workloads: dict[str, Workload] = {}
        self.expected: set[str] = set()  # Unbound replacements, which their bookings stand for.
        self.room_changed: set[str] = set()  # Nodes whose free room placement has yet to re-sort.
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._loads: dict[str, Load] = {}
        self._admitted: set[str] = set()
        self._bookings = 0
        self._vacated: dict[str, float] = {}
        self._budget_index: SelectorIndex[tuple[str, str]] = SelectorIndex()

    @property
    def pod_count(self) -> int:
        """Real pods, without the bookings."""
        return len(self.pods) - self._bookings

    def pods_on(self, node: str) -> Collection[Pod]:
        """Bookings too. The node "" holds the unscheduled."""
        pods = self._on_node.get(node)
        return pods.values() if pods else ()

    def load(self, node: str) -> Load:
        return self._loads.get(node, _NO_LOAD)

    def last_exit(self, node: str) -> float:
        """When the last pod that we evicted from the node exited; infinite while one has yet to."""
        exiting = any(pod.uid in self._admitted and not pod.status.finished for pod in self.pods_on(node))
        return float("inf") if exiting else self._vacated.get(node, 0.0)

    def budgets_of(self, template: Template) -> list[Budget]:
        keys = self._budget_index.candidates(template.namespace, template.labels)
        return [self.budgets[key] for key in keys if self.budgets[key].selector.matches(template.labels)]

    def set_pod(self, uid: str, new: Pod | None) -> None:
        if uid in self._admitted:
            if new is None:
                self._admitted.remove(uid)
                if (node := self.pods[uid].node) in self.nodes:
                    self._vacated[node] = self._now()
            elif new.presence is STAYING:
                new = new._replace(presence=ADMITTED)
        old = self.pods.get(uid)
        if old == new:
            return
        if new is None:
            del self.pods[uid]
            self.expected.discard(uid)
        else:
            if old:
                new = new._replace(uid=old.uid)  # The indexes already hold this string.
            self.pods[new.uid] = new
            self._index(new)
        if old:
            self._unindex(old, new)
        self.version += 1
        if self.listener:
            self._tell(pod_fields(old, new), old, new)

    def admit(self, uid: str) -> None:
        """Count the pod as leaving, whatever the watch says, until `take_back`."""
        self._admitted.add(uid)
        self.set_pod(uid, self.pods[uid])

    def take_back(self, uid: str) -> None:
        self._admitted.discard(uid)
        if (pod := self.pods.get(uid)) and pod.presence is ADMITTED:
            self.set_pod(uid, pod._replace(presence=STAYING))

    def book(self, victim: Pod, node: str) -> None:
        """Keep room for the victim's replacement; on node "" if none could be predicted."""
        uid = _booking_uid(victim.uid)
        booking = victim._replace(
            uid=uid, node=node, presence=BOOKED, status=_PENDING, packed_transitions=b""
        )
        self.set_pod(uid, booking)

    def unbook(self, victim_uid: str) -> None:
        self.set_pod(_booking_uid(victim_uid), None)

    def set_node(self, name: str, new: Node | None) -> None:
        if (old := self.nodes.get(name)) != new:
            self.node_index.replace(name, new, self._now())
            self.room_changed.add(name)
            if new is None:
                self._vacated.pop(name, None)
            self.version += 1
            self._tell(node_fields(old, new), old, new)

    def set_namespace(self, name: str, new: Namespace | None) -> None:
        self._set(self.namespaces, name, new, Field.NAMESPACE)

    def set_budget(self, key: tuple[str, str], new: Budget | None) -> None:
        if old := self.budgets.get(key):
            self._budget_index.discard(key[:1], old.selector, key)
        if new:
            self._budget_index.add(key[:1], new.selector, key)
        self._set(self.budgets, key, new, Field.BUDGET)

    def set_claim(self, key: tuple[str, str], new: Claim | None) -> None:
        self._set(self.claims, key, new, Field.CLAIM)

    def set_volume(self, name: str, new: Volume | None) -> None:
        self._set(self.volumes, name, new, Field.VOLUME)

    def set_priority_class(self, name: str, new: PriorityClass | None) -> None:
        self._set(self.priority_classes, name, new, Field.PRIORITY_CLASS)

    def set_usage(self, source: str, new: Usage | None) -> None:
        self._set(self.usage, source, new, Field.USAGE)

    def _set(self, table: dict[Any, Any], key: object, new: object, field: Field) -> None:
        if (old := table.get(key)) == new:
            return
        if new is None:
            del table[key]
        else:
            table[key] = new
        self._tell([field], old, new)

    def _tell(self, fields: Iterable[Field], old: object, new: object) -> None:
        if self.listener and (changed := tuple(fields)):
            self.listener(Change(changed, old, new))

    def _index(self, pod: Pod) -> None:
        self.templates.put(pod)
        self._on_node.setdefault(pod.node, {})[pod.uid] = pod
        self._count(pod, 1)

    def _unindex(self, old: Pod, new: Pod | None) -> None:
        """Runs after `new` is indexed, so that what the two share is never torn down."""
        if new is None or new.template is not old.template:
            self.templates.remove(old)
        if new is None or new.node != old.node:
            del self._on_node[old.node][old.uid]
            if not self._on_node[old.node]:
                del self._on_node[old.node]
        self._count(old, -1)

    def _count(self, pod: Pod, step: int) -> None:
        if pod.presence is BOOKED:
            self._bookings += step
        if pod.status.finished:
            return
        if node := pod.node:
            load = self._loads.get(node) or self._loads.setdefault(node, Load())
            load.add(pod, step)
            self.room_changed.add(node)
            if not load.taken["pods"]:
                del self._loads[node]
        if (name := pod.template.workload) and pod.presence is not BOOKED:
            workload = self.workloads.get(name) or self.workloads.setdefault(name, Workload())
            workload.add(pod, step)
            if not workload.revisions:
                del self.workloads[name]


def _booking_uid(victim_uid: str) -> str:
    return f"booked for {victim_uid}"
