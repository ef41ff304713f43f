"""Releases a pod from its ReplicaSet, and waits until the replacement is available."""

import math
from collections.abc import Iterator
from dataclasses import replace

from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps.base import SHOWS_WITHIN, Abort, Target, Wait, Write
from reconciler.disruption.steps.json_patch import Patch, Raw
from reconciler.disruption.steps.release import put_back, release
from reconciler.guards.chain import CONSENT
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive, Route
from reconciler.guards.refused_surges import is_full_quota
from reconciler.guards.surge import GUARD, has_other_revision, never_surged
from reconciler.model.durations import show_duration
from reconciler.model.marks import TEMPLATE_HASH, UndoRecord
from reconciler.model.nodes import tolerates
from reconciler.model.pods import Pod

CREATED_WITHIN = 30.0  # A ReplicaSet that has made no pod by then is being refused, such as by a quota.
OBSERVED_WITHIN = 3.0  # A Deployment that is still behind its spec by then is not merely being scaled up.


class Surge(Write):
    """One pod's time outside its ReplicaSet, which starts another while this one goes on serving."""

    name, resource = "surge", "pods"
    while_sending, while_waiting = "releasing it", "released; waiting until its replacement is available"
    log_written, log_undone = "Released pod", "Put pod back"
    undo_words = "put back", "Put back"
    is_costly = True

    def __init__(self, reservation: Reservation) -> None:
        super().__init__(reservation)
        assert reservation.move
        self.move, self._owner = reservation.move, reservation.owner
        self._cluster = self._owner.accounting.cluster
        self._size, self._current = 0, self.eviction.pod
        self._first_seen: Pod | None = None  # This is the pod as the watch first showed it released.
        self._shares_quota = False  # Another surge used the quota while our replacement was being refused.
        self._ready_since = self._behind_since = math.inf

    @staticmethod
    def is_needed(pod: Pod, route: Route) -> bool:
        return route.surge

    def operations(self, raw: Raw) -> Patch | None:
        return release_of(self._cluster, self.eviction.pod, raw)

    @staticmethod
    def undo_operations(raw: Raw) -> Patch | None:
        return put_back(raw)

    @classmethod
    def written(cls, store: Store) -> Iterator[tuple[Target, UndoRecord]]:
        released = store.pods.released.of_workload
        for pod in (store.pods[uid] for workload in released for uid in released[workload]):
            if pod.template.marks.released:
                yield Target(cls, pod.name, pod.namespace, pod.uid), pod.template.marks.released

    def begin(self, now: float) -> None:
        super().begin(now)
        self._size = self._cluster.declared_size(self.move.workload) or 0

    def denied(self, why: str, now: float) -> bool:
        self._owner.accounting.state.refused_surges.record(self.move.uid, why, now)
        return True

    def aborted(self, abort: Abort, now: float) -> None:
        accounting = self._owner.accounting
        if abort.denied:
            self.denied(abort.why, now)
            if self.eviction.motive is not Motive.BALANCE:
                return  # The pod must still go, and is decided on again without a surge.
        if abort.futile:
            accounting.replacements.back_off(self.move, f"the move was called off, as {abort.why}", now)
        accounting.state.retries.record(
            self.eviction.pod, GUARD, f"its move was called off, as {abort.why}", now
        )

    def progress(self, now: float) -> Wait | Abort | None:
        pod = self._cluster.pod(self.move.uid)
        assert pod
        if not pod.template.marks.released:
            if self._first_seen:
                return Abort("something else has put it back")
            late = now > self.written_at + SHOWS_WITHIN
            return Abort("its release did not take effect") if late else Wait("its release")
        self._first_seen = self._first_seen or pod
        current = self._as_if_put_back(pod)
        found = (
            self._has_changed(pod, self._first_seen)
            or self._no_longer_wanted(pod, current, now)
            or self._owner_changed(pod, current, now)
            or self._replaced(pod, now)
        )
        timeout = self._owner.spec.profile.moves.timeout
        if isinstance(found, Wait) and now >= self.written_at + timeout:
            return self._creation_refused() or Abort(f"it waited {show_duration(timeout)} for {found.what}")
        return found

    def _as_if_put_back(self, pod: Pod) -> Pod:
        """The pod as it was admitted, but with the labels that it has now."""
        was = self.eviction.pod
        labels = {**pod.template.labels, TEMPLATE_HASH: was.template.labels[TEMPLATE_HASH]}
        if labels != self._current.template.labels:
            self._current = was._replace(template=replace(was.template, labels=labels))
        return self._current

    def _has_changed(self, pod: Pod, first_seen: Pod) -> Abort | None:
        """A mutating webhook may have added to our own patch, so only later changes of labels count."""
        template, was = pod.template, self.eviction.pod.template
        if template.owners != was.owners:
            return Abort("its ReplicaSet has been deleted", futile=False)
        is_relabelled = not first_seen.template.labels.items() <= template.labels.items()
        marks = template.marks._replace(released=None, deletion_cost=was.marks.deletion_cost)
        return Abort("its labels or marks have changed") if is_relabelled or marks != was.marks else None

    def _no_longer_wanted(self, pod: Pod, current: Pod, now: float) -> Abort | None:
        owner = self._owner
        if why := owner.strategy.exclusion_reason(current):
            return Abort(f"its labels have changed, and {why}", futile=False)
        if hold := next(owner.guards.holds(Request.about(current, self.eviction.motive, now), CONSENT), None):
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

    def _owner_changed(self, pod: Pod, current: Pod, now: float) -> Wait | Abort | None:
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
        if why := known and never_surged(self._owner.guards.context, current):
            return Abort(f"it can no longer be surged: {why}")
        return None if known and not owner.rolling_out else Wait("its Deployment's status")

    def _replaced(self, pod: Pod, now: float) -> Wait | Abort | None:
        move, owner = self.move, self._cluster.workload(self.move.workload)
        if not move.replacement:
            if owner and owner.creation_failure and not self._shares_quota:
                self._shares_quota = self._other_surge_has_extra_pod(pod)
            if now <= self.written_at + CREATED_WITHIN:
                return Wait("a replacement")
            return self._creation_refused() or Abort("its ReplicaSet made no replacement")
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

    def _creation_refused(self) -> Abort | None:
        """The end of a move whose replacement is being refused.

        Only a full quota would admit it once the pod has gone. Anything else would leave the workload short.
        """
        owner = self._cluster.workload(self.move.workload)
        if self.move.replacement or not owner or not owner.creation_failure:
            return None
        why = f"its replacement is refused: {owner.creation_failure}"
        if not is_full_quota(owner.creation_failure):
            return Abort(why)
        if self._shares_quota:
            return Abort(f"another surge has the room in its quota: {owner.creation_failure}", futile=False)
        return Abort(why, denied=True)

    def _other_surge_has_extra_pod(self, pod: Pod) -> bool:
        """Whether another released pod of the namespace, even a terminating one, has its replacement."""
        cluster = self._cluster
        released = (each for each in cluster.templates.by_namespace[pod.namespace] if each.marks.released)
        for other in cluster.pods_of(released):
            replicas, size = (
                cluster.replicas(other.template.workload),
                cluster.declared_size_of(other.template),
            )
            if other.uid != pod.uid and replicas and size and replicas.staying >= size:
                return True
        return False

    def _serves(self, pod: Pod) -> bool:
        """Whether it is ready. Its status lags behind a node that has failed, or has begun to evict it."""
        node, tolerations = self._cluster.nodes.get(pod.node), pod.template.needs.tolerations
        if not (pod.status.ready and node and node.ready):
            return False
        return all(each.effect != "NoExecute" or tolerates(tolerations, each) for each in node.taints)


def release_of(cluster: ClusterView, pod: Pod, raw: Raw) -> Patch | None:
    """The operations that release a pod, which `raw` shows as it was just read."""
    workload = pod.template.workload
    if not (deployment := cluster.workload(workload)):
        return None
    siblings = cluster.pods_of(cluster.templates.by_workload[workload])
    return release(raw, deployment.uid, [each.name for each in siblings if each.uid != pod.uid])
