"""Pods by UID, node and template, with their running totals."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Protocol

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import PodChange
from reconciler.cluster.exits import JobFailures, LostMembers
from reconciler.cluster.indexes import Groups, PodGroups, compact, count
from reconciler.cluster.released import ReleasedPods
from reconciler.cluster.room_log import RoomLog
from reconciler.cluster.table import Table
from reconciler.cluster.templates import TemplateIndex, is_of_replica_set
from reconciler.cluster.totals import RunningLoad, RunningReplicas
from reconciler.cluster.workloads import Workloads
from reconciler.model.pods import Pod, Template
from reconciler.model.systems import JOB, REPLICA_SET
from reconciler.model.workloads import Workload


def spec_key(pod: Pod) -> Hashable:
    """The part of a template that most scheduling rules read. The pods of many Jobs can share it."""
    template = pod.template
    volumes = template.claims, template.ephemeral_volumes, template.inline_disks
    return template.needs, template.namespace, template.priority, *volumes


def waits(pod: Pod) -> bool:
    return not (pod.node or pod.leaving or pod.status.finished or pod.template.needs.gated)


class Follower(Protocol):
    """An overlay, which keeps indexes of its own for some pods."""

    def follow(self, old: Pod, new: Pod | None) -> bool:
        """Bring those indexes up to date. True if the pod is in them."""


class PodTable(Table[str, Pod]):
    """The pods by UID, with the indexes that views read."""

    def __init__(
        self,
        changes: ChangeQueue,
        templates: TemplateIndex,
        room_log: RoomLog,
        owners: Workloads,
        now: Callable[[], float],
    ) -> None:
        super().__init__(changes, PodChange)
        self._templates, self._room_log, self._owners = templates, room_log, owners
        self._replica_sets = owners[REPLICA_SET.kind]
        self.job_failures = JobFailures(owners[JOB.kind], self, now)
        self.lost_members = LostMembers(self._newest, now)
        self.released = ReleasedPods(now)
        self.on_node: dict[str, dict[str, Pod]] = {}  # The node "" holds the unscheduled.
        self.by_template: PodGroups[Template] = PodGroups()
        self.waiting: PodGroups[Hashable] = PodGroups()  # The pods that wait for a node, by `spec_key`.
        # For each node, these are the UIDs of the pods that wait for it.
        self.nominated: Groups[str, str] = Groups()
        # For each namespace, operators are removing these UIDs.
        self.in_progress: Groups[str, str] = Groups()
        self._removals = self._turn = 0
        self.loads: dict[str, RunningLoad] = {}
        self.volumes_on: dict[str, int] = {}  # A volume counts once for each unfinished pod that has it.
        self.workloads: dict[str, RunningReplicas] = {}
        self.followers: set[Follower] = set()

    def put(self, key: str, new: Pod | None) -> None:
        if new and self._replica_sets and is_of_replica_set(new.template):
            new = new._replace(template=self._owners.with_true_workload(new.template))
        old = self.get(key)
        if new and new.template not in self.by_template:
            same = old.template if old and old.template.equals(new.template) else None
            if (template := same or self._templates.shared(new.template)) is not new.template:
                new = new._replace(template=template)
        if new and old:
            if old == new:
                return
            new = new._replace(uid=old.uid)  # The indexes already hold this string.
        super().put(new.uid if new else key, new)

    def follow_owner(self, key: str, record: Workload | None) -> None:
        """Update the pods and counts that depend on an owner's record."""
        namespace, kind, name = key.split("/", 2)
        if kind == JOB.kind and record:
            self.job_failures.follow_job(record)
        elif kind == REPLICA_SET.kind:
            for template in list(self._templates.by_replica_set[name]):
                if template.namespace == namespace:
                    named = self._owners.with_true_workload(template)
                    for pod in list(self.by_template[template]):
                        super().put(pod.uid, pod._replace(template=named))

    def _reindex(self, key: str, old: Pod | None, new: Pod | None) -> None:
        # The new record goes in first, so that the entries that the two share are never removed.
        if new:
            if new.template not in self.by_template:
                self._templates.retain(new.template)
            self.by_template.put(new.template, new, is_new=not old or old.template is not new.template)
            self.on_node.setdefault(new.node, {})[key] = new
            self._count(new, 1)
        if old:
            if new is None or new.template is not old.template:
                self.by_template.remove(old.template, key)
                if old.template not in self.by_template:
                    self._templates.release(old.template)
            if new is None or new.node != old.node:
                del self.on_node[old.node][key]
                if not self.on_node[old.node]:
                    del self.on_node[old.node]
            self._count(old, -1)
        if old and waits(old):
            self.waiting.remove(spec_key(old), key)
        if new and waits(new):
            self.waiting.put(spec_key(new), new, is_new=True)
        if not new:
            self._compact_in_turn()
        self.released.follow(old, new)
        self.nominated.move(key, old.nominated if old else None, new.nominated if new else None)
        if old and old.template.marks.in_progress:
            self.in_progress.discard(old.namespace, key)
        if new and new.template.marks.in_progress:
            self.in_progress.add(new.namespace, key)
        if old and new and old.template.workload != new.template.workload:
            self._follow_exits(old, None)
            old = None
        self._follow_exits(old, new)

    def _follow_exits(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            template, system = pod.template, pod.template.system
            if system.counts_retries:
                self.job_failures.follow_pod(old, new)
            elif template.workload and not (system.replaces_at_once or template.runs_once):
                self.lost_members.follow_pod(old, new)

    def _newest(self, workload: str) -> float:
        return self.workloads[workload].newest if workload in self.workloads else 0.0

    def _compact_in_turn(self) -> None:
        """Now and then, shrink one large index. Otherwise their unused slots grow to an eighth of memory."""
        self._removals += 1
        if self._removals < max(100, len(self) // 128):
            return
        templates = self._templates
        turns: list[Callable[[], None]] = [
            *(partial(compact, each) for each in (self, self.on_node, self.workloads)),
            *(each.compact for each in (templates.by_namespace, templates.by_owner, templates.by_workload)),
            self.by_template.compact,
            templates.compact_labels,
        ]
        self._removals, self._turn = 0, (self._turn + 1) % len(turns)
        turns[self._turn]()

    def _publish(self, old: Pod | None, new: Pod | None) -> None:
        victim_in = [each for each in list(self.followers) if each.follow(old, new)] if old else []
        if self._changes.handlers and (change := PodChange(old, new)).fields:
            change.victim_in = victim_in
            self._changes.publish(change)

    def _count(self, pod: Pod, step: int) -> None:
        if pod.status.finished:
            return
        if node := pod.node:
            load = self.loads.get(node) or self.loads.setdefault(node, RunningLoad())
            load.add_pod(pod, step)
            self._room_log.note(node)
            if (template := pod.template).has_volumes:
                volumes = len(template.claims) + len(template.ephemeral_volumes) + len(template.inline_disks)
                count(self.volumes_on, node, step * volumes)
            if not load.taken["pods"]:
                del self.loads[node]
        if name := pod.template.workload:
            workload = self.workloads.get(name) or self.workloads.setdefault(name, RunningReplicas())
            workload.add(pod, step)
            if not workload.total:
                del self.workloads[name]
