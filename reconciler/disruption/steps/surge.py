"""Releases a pod from its ReplicaSet, and waits until the replacement is available."""

import math
from collections.abc import Iterator

from reconciler.cluster.store import Store
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps.base import SHOWS_WITHIN, Abort, Target, Wait, Write
from reconciler.disruption.steps.json_patch import Patch, Raw, metadata_path, require
from reconciler.guards.chain import CONSENT
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive, Route
from reconciler.guards.surge import GUARD, has_other_revision, never_surged
from reconciler.model.durations import show_duration
from reconciler.model.marks import RELEASED_FROM, TEMPLATE_HASH, UndoRecord
from reconciler.model.nodes import tolerates
from reconciler.model.pods import Pod
from reconciler.wire.marks import is_released

CREATED_WITHIN = 30.0  # A ReplicaSet that has made no pod by then is being refused, such as by a quota.
OBSERVED_WITHIN = 3.0  # A Deployment that is still behind its spec by then is not merely being scaled up.


class Surge(Write):
    """One pod's time outside its ReplicaSet, which starts another while this one goes on serving."""

    name, resource, label = "surge", "pods", RELEASED_FROM
    while_sending, while_waiting = "releasing it", "released; waiting until its replacement is available"
    log_written, log_undone = "Released pod", "Put pod back"
    undo_words = "put back", "Put back"
    is_costly = True

    def __init__(self, reservation: Reservation) -> None:
        super().__init__(reservation)
        assert reservation.move
        self.move, self._owner = reservation.move, reservation.owner
        self._cluster = self._owner.accounting.cluster
        self._size, self._seen_released = 0, False
        self._ready_since = self._behind_since = math.inf

    @staticmethod
    def is_needed(pod: Pod, route: Route) -> bool:
        return route.surge

    @staticmethod
    def operations(raw: Raw) -> Patch | None:
        metadata = raw["metadata"]
        controlled = [each.get("controller") for each in metadata.get("ownerReferences") or ()] == [True]
        labelled = TEMPLATE_HASH in (metadata.get("labels") or {})
        if metadata.get("deletionTimestamp") or not (controlled and labelled):
            return None
        return _move_label(raw, TEMPLATE_HASH, RELEASED_FROM, controller=False)

    @staticmethod
    def undo_operations(raw: Raw) -> Patch | None:
        """The operations that give the pod back to its ReplicaSet, which then deletes one."""
        if not is_released(raw["metadata"]) or raw["metadata"].get("deletionTimestamp"):
            return None
        return _move_label(raw, RELEASED_FROM, TEMPLATE_HASH, controller=True)

    @classmethod
    def written(cls, store: Store) -> Iterator[tuple[Target, UndoRecord]]:
        released = store.pods.released.of_workload
        for pod in (store.pods[uid] for workload in released for uid in released[workload]):
            if pod.template.marks.released:
                yield Target(cls, pod.name, pod.namespace, pod.uid), pod.template.marks.released

    def begin(self, now: float) -> None:
        super().begin(now)
        self._size = self._cluster.declared_size(self.move.workload) or 0

    def aborted(self, abort: Abort, now: float) -> None:
        accounting = self._owner.accounting
        if abort.futile:
            accounting.replacements.back_off(self.move, f"the pod was put back, as {abort.why}", now)
        accounting.state.retries.record(self.eviction.pod, GUARD, f"it was put back, as {abort.why}", now)

    def progress(self, now: float) -> Wait | Abort | None:
        pod = self._cluster.pod(self.move.uid)
        assert pod
        if not pod.template.marks.released:
            if self._seen_released:
                return Abort("something else has put it back")
            late = now > self.written_at + SHOWS_WITHIN
            return Abort("its release did not take effect") if late else Wait("its release")
        self._seen_released = True
        found = self._no_longer_wanted(pod, now) or self._owner_changed(pod, now) or self._replaced(pod, now)
        timeout = self._owner.spec.profile.moves.timeout
        if isinstance(found, Wait) and now >= self.written_at + timeout:
            return Abort(f"it waited {show_duration(timeout)} for {found.what}")
        return found

    def _no_longer_wanted(self, pod: Pod, now: float) -> Abort | None:
        owner, was = self._owner, self.eviction.pod
        relabelled = {key for key, _ in pod.template.labels.items() ^ was.template.labels.items()}
        remarked = pod.template.marks._replace(released=None) != was.template.marks
        if remarked or relabelled - {each.label for each in Write.__subclasses__()} != {TEMPLATE_HASH}:
            return Abort("its labels or marks have changed")
        if hold := next(owner.guards.holds(Request.about(was, self.eviction.motive, now), CONSENT), None):
            return Abort(f"{hold.guard} holds it now: {hold.why}", futile=not hold.applies_to_all_pods)
        if not (node := self._cluster.nodes.get(pod.node)):
            return None
        if node.ready and not owner.selector.is_source(node):
            return Abort("its node is no longer selected", futile=False)
        if self.eviction.motive is not Motive.MISPLACED:
            return None
        if (violates := owner.strategy.violates_on_arrival(pod)) is None:
            unchanged = node.has_rules_of(self.eviction.node)
            return None if unchanged else Abort("its node has changed", futile=False)
        return None if violates else Abort("it no longer breaks the rule", futile=False)

    def _owner_changed(self, pod: Pod, now: float) -> Wait | Abort | None:
        owner = self._cluster.workload(self.move.workload)
        if not owner or owner.size is None:
            return Abort("its Deployment is being deleted")
        if owner.size < self._size:
            return Abort("its Deployment was scaled down")
        self._size = owner.size
        self._behind_since = min(self._behind_since, now) if owner.rolling_out else math.inf
        if has_other_revision(self._cluster, pod) or now > self._behind_since + OBSERVED_WITHIN:
            return Abort("its Deployment is paused or rolling out")
        known = self._cluster.declared_size(owner.key) is not None
        if why := known and never_surged(self._owner.guards.context, self.eviction.pod):
            return Abort(f"it can no longer be surged: {why}")
        return None if known and not owner.rolling_out else Wait("its Deployment's status")

    def _replaced(self, pod: Pod, now: float) -> Wait | Abort | None:
        move, owner = self.move, self._cluster.workload(self.move.workload)
        if not move.replacement:
            late = now > self.written_at + CREATED_WITHIN
            return (
                Abort("its ReplicaSet made no replacement; is a quota full?")
                if late
                else Wait("a replacement")
            )
        replacement = self._cluster.pod(move.replacement)
        if not replacement or replacement.leaving or replacement.status.finished:
            return Abort("its replacement has ended")
        if move.harm:
            return Abort(move.harm)
        if not move.landed:
            return Wait("its replacement to be scheduled")
        # This goes by our own clock, since a condition's time is cut to the second and comes from the node.
        self._ready_since = min(self._ready_since, now) if self._serves(replacement) else math.inf
        if now < self._ready_since + (owner.min_ready if owner else 0):
            return Wait("its replacement to be available")
        if not self._owner.accounting.state.pdbs.is_open_for(pod):
            return Wait("its PodDisruptionBudget")
        return None

    def _serves(self, pod: Pod) -> bool:
        """Whether it is ready. Its status lags behind a node that has failed, or has begun to evict it."""
        node, tolerations = self._cluster.nodes.get(pod.node), pod.template.needs.tolerations
        if not (pod.status.ready and node and node.ready):
            return False
        return all(each.effect != "NoExecute" or tolerates(tolerations, each) for each in node.taints)


def _move_label(pod: Raw, old: str, new: str, controller: bool) -> Patch:
    metadata = pod["metadata"]
    return [
        require("/metadata/uid", metadata["uid"]),
        require("/metadata/deletionTimestamp", None),
        require("/metadata/ownerReferences", metadata["ownerReferences"]),
        require(metadata_path("labels", old), metadata["labels"][old]),
        {"op": "move", "from": metadata_path("labels", old), "path": metadata_path("labels", new)},
        {"op": "add", "path": "/metadata/ownerReferences/0/controller", "value": controller},
    ]
