"""The owners of pods, by kind."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from weakref import WeakValueDictionary

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import WorkloadChange, WorkloadWatchChange
from reconciler.cluster.indexes import Groups
from reconciler.cluster.table import Table
from reconciler.model.nodes import Toleration
from reconciler.model.owners import infer_workload, kind_of
from reconciler.model.pods import Template
from reconciler.model.systems import DAEMON_SET, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET
from reconciler.model.workloads import Workload

# Only the scheduler heeds NoSchedule taints and cordons, so a pod that skips it is as good as tolerant.
_ANY_NO_SCHEDULE = Toleration("", "Exists", "", "NoSchedule")


class WorkloadTable(Table[str, Workload]):
    """The owners of one kind. While its watch is broken it is not available, but keeps its last records."""

    availability_change = WorkloadWatchChange

    def __init__(self, changes: ChangeQueue, on_put: Callable[[str, Workload | None], None]) -> None:
        super().__init__(changes, WorkloadChange)
        self._on_put = on_put
        self.behind = False  # True while its watch is loading or broken, but not forbidden.
        # These were read directly while it was behind. They stand before its records until it has caught up.
        self.just_read: dict[str, Workload | None] = {}
        # For each workload, these are the keys of the owners that are part of it.
        self.parts: Groups[str, str] = Groups()
        self.by_controller: Groups[str, str] = Groups()

    def set_behind(self, behind: bool) -> None:
        if behind != self.behind:
            self.behind, self.version = behind, self.version + 1
            self.just_read = {}
            self._changes.publish(WorkloadWatchChange())

    def note_read(self, key: str, record: Workload | None) -> None:
        if self.behind:
            self.just_read[key], self.version = record, self.version + 1

    def put(self, key: str, new: Workload | None) -> None:
        with self._changes.batch():
            super().put(new.key if new else key, new)  # The table and the record then share a string.

    def _reindex(self, key: str, old: Workload | None, new: Workload | None) -> None:
        self.parts.move(key, old.part_of if old else None, new.part_of if new else None)
        self.by_controller.move(key, old.controller if old else None, new.controller if new else None)
        self._on_put(key, new)


class Workloads:
    """A table for each kind of owner, and what their records correct in pods' templates."""

    def __init__(self, changes: ChangeQueue, on_put: Callable[[str, Workload | None], None]) -> None:
        kinds = DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET, JOB
        self.tables: Mapping[str, WorkloadTable] = {
            each.kind: WorkloadTable(changes, on_put) for each in kinds
        }
        # Templates compare by identity, so each variant is made once for as long as it is used.
        self._variants: WeakValueDictionary[tuple[Template, object], Template] = WeakValueDictionary()

    def __getitem__(self, kind: str) -> WorkloadTable:
        return self.tables[kind]

    def last_seen(self, key: str) -> Workload | None:
        table = self.tables.get(kind_of(key))
        return None if table is None else table.just_read.get(key, table.get(key))

    def size(self, key: str) -> int | None:
        """How many pods the owner wants, if its watch is working or it has been read directly."""
        if not (record := self.last_seen(key)):
            return None
        table = self.tables[kind_of(key)]
        return record.size if table.available or key in table.just_read else None

    def behind_for(self, template: Template) -> set[str]:
        """The keys of such a pod's owners whose records may be out of date."""
        keys = {template.workload}
        if (controller := template.controller) and controller.system is not REPLICA_SET:
            keys.add(controller.key)
        return {key for key in keys if kind_of(key) in self.tables and self.tables[kind_of(key)].behind}

    def size_of_parts(self, key: str) -> int:
        """How many pods the StatefulSets that are part of this workload want together."""
        return sum(self.size(part) or 0 for part in self.tables[STATEFUL_SET.kind].parts[key])

    def owner_of(self, template: Template) -> Workload | None:
        """The record that such a pod's replacement is made from. A namesake's record does not count."""
        if not (controller := template.controller):
            return None
        if controller.system is REPLICA_SET and template.system.revision_label:
            return self.last_seen(template.workload)
        record = self.last_seen(controller.key)
        is_another = record and record.uid and controller.uid and record.uid != controller.uid
        # A pod that names a Deployment as its controller was not made from that one's template.
        return None if is_another or controller.system.revision_label else record

    def with_true_workload(self, template: Template) -> Template:
        """The template, with the workload that its ReplicaSet's record names, or else the inferred one."""
        if template.marks.released:  # It lacks the label that names its workload.
            return template
        owner = template.owners[0]
        if record := self.tables[REPLICA_SET.kind].get(owner.key):
            named = record.part_of or record.key, owner.name
        else:
            named = infer_workload(owner, template.labels)
        if named[0] == template.workload:
            return template
        return self._variants.get((template, named)) or self._variants.setdefault(
            (template, named), replace(template, workload=named[0], revision=named[1])
        )

    def _named_node(self, template: Template, record: Workload | None) -> str:
        """The `nodeName` that such a pod's replacement is created with, if any. `record` is its owner's."""
        if not (controller := template.controller) or (system := template.system).per_node:
            return ""
        replica_sets = self.tables[REPLICA_SET.kind]
        if controller.system is REPLICA_SET and system.revision_label:
            # The pod's own ReplicaSet makes the replacement. It has a record if its template names a node.
            own = replica_sets.get(controller.key)
            if own or (record and record.rolling_out and replica_sets.available):
                record = own
        if record:
            return record.node_name
        table = self.tables.get(kind_of(controller.key))
        return "" if table is not None and table.available else template.preset_node

    def replacement(self, template: Template) -> Template:
        """The template, with the node that its owner names, and the requests and claims of both."""
        record, requests = self.owner_of(template), template.needs.requests
        larger = (
            tuple(pair for pair in record.requests if pair[1] > requests.get(pair[0], 0)) if record else ()
        )
        larger = tuple(pair for pair in larger if pair[0] not in dict(template.needs.claimed))
        node = self._named_node(template, record)
        own = template.needs.resource_claims
        claims = tuple(each for each in record.resource_claims if each not in own) if record else ()
        if not (larger or node or claims):
            return template
        if variant := self._variants.get(key := (template, (larger, node, claims))):
            return variant
        needs = replace(template.needs, requests={**requests, **dict(larger)}, resource_claims=own + claims)
        if node:
            needs = replace(needs, named_node=node, tolerations=(*needs.tolerations, _ANY_NO_SCHEDULE))
        return self._variants.setdefault(key, replace(template, needs=needs))
