"""Follows a released pod, until it can be evicted or must be put back."""

import math
from typing import NamedTuple

from reconciler.disruption.instance import StrategyInstance
from reconciler.disruption.moves import Move
from reconciler.disruption.steps import Step
from reconciler.guards.chain import CONSENT
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive
from reconciler.guards.surge import has_other_revision, never_surged
from reconciler.model.durations import show_duration
from reconciler.model.marks import RELEASED_FROM, TEMPLATE_HASH
from reconciler.model.nodes import tolerates
from reconciler.model.pods import Pod

SHOWS_WITHIN = 10.0  # The watch shows a write of ours within this long, if it was made.
CREATED_WITHIN = 30.0  # A ReplicaSet that has made no pod by then is being refused, such as by a quota.
OBSERVED_WITHIN = 3.0  # A Deployment that is still behind its spec by then is not merely being scaled up.


class Wait(NamedTuple):
    """What a surge is waiting for."""

    what: str


class PutBack(NamedTuple):
    """The reason to end a surge without an eviction."""

    why: str
    futile: bool = True  # Trying again at once would end the same way.


class Surge:
    """One pod's time outside its ReplicaSet."""

    def __init__(self, owner: StrategyInstance, step: Step, move: Move, now: float) -> None:
        self._owner, self._step, self._cluster = owner, step, owner.accounting.cluster
        self.move, self._began = move, now
        self._size = self._cluster.declared_size(move.workload) or 0
        self._seen_released = False
        self._ready_since = self._behind_since = math.inf

    def verdict(self, now: float) -> Wait | PutBack | None:
        """None if the pod is to be evicted now. The pod must still exist."""
        pod = self._cluster.pod(self.move.uid)
        assert pod
        if not pod.template.marks.released:
            if self._seen_released:
                return PutBack("something else has put it back")
            late = now > self._began + SHOWS_WITHIN
            return PutBack("its release did not take effect") if late else Wait("its release")
        self._seen_released = True
        found = self._no_longer_wanted(pod, now) or self._owner_changed(pod, now) or self._replaced(pod, now)
        timeout = self._owner.spec.profile.moves.timeout
        if isinstance(found, Wait) and now >= self._began + timeout:
            return PutBack(f"it waited {show_duration(timeout)} for {found.what}")
        return found

    def _no_longer_wanted(self, pod: Pod, now: float) -> PutBack | None:
        owner, was = self._owner, self._step.pod
        relabelled = {key for key, _ in pod.template.labels.items() ^ was.template.labels.items()}
        remarked = pod.template.marks._replace(released=None) != was.template.marks
        if remarked or relabelled != {TEMPLATE_HASH, RELEASED_FROM}:
            return PutBack("its labels or marks have changed")
        if hold := next(owner.guards.holds(Request.about(was, self._step.motive, now), CONSENT), None):
            return PutBack(f"{hold.guard} holds it now: {hold.why}", futile=not hold.applies_to_all_pods)
        if not (node := self._cluster.nodes.get(pod.node)):
            return None
        if node.ready and not owner.selector.is_source(node):
            return PutBack("its node is no longer selected", futile=False)
        if self._step.motive is not Motive.MISPLACED:
            return None
        if (violates := owner.strategy.violates_on_arrival(pod)) is None:
            unchanged = node.has_rules_of(self._step.node)
            return None if unchanged else PutBack("its node has changed", futile=False)
        return None if violates else PutBack("it no longer breaks the rule", futile=False)

    def _owner_changed(self, pod: Pod, now: float) -> Wait | PutBack | None:
        owner = self._cluster.workload(self.move.workload)
        if not owner or owner.size is None:
            return PutBack("its Deployment is being deleted")
        if owner.size < self._size:
            return PutBack("its Deployment was scaled down")
        self._size = owner.size
        self._behind_since = min(self._behind_since, now) if owner.rolling_out else math.inf
        if has_other_revision(self._cluster, pod) or now > self._behind_since + OBSERVED_WITHIN:
            return PutBack("its Deployment is paused or rolling out")
        known = self._cluster.declared_size(owner.key) is not None
        if why := known and never_surged(self._owner.guards.context, self._step.pod):
            return PutBack(f"it can no longer be surged: {why}")
        return None if known and not owner.rolling_out else Wait("its Deployment's status")

    def _replaced(self, pod: Pod, now: float) -> Wait | PutBack | None:
        move, owner = self.move, self._cluster.workload(self.move.workload)
        if not move.replacement:
            late = now > self._began + CREATED_WITHIN
            return (
                PutBack("its ReplicaSet made no replacement; is a quota full?")
                if late
                else Wait("a replacement")
            )
        replacement = self._cluster.pod(move.replacement)
        if not replacement or replacement.leaving or replacement.status.finished:
            return PutBack("its replacement has ended")
        if move.harm:
            return PutBack(move.harm)
        if not move.landed:
            return Wait("its replacement to be scheduled")
        # By our own clock: a condition's time is cut to the second, and comes from the node's.
        self._ready_since = min(self._ready_since, now) if self._serves(replacement) else math.inf
        if now < self._ready_since + (owner.min_ready if owner else 0):
            return Wait("its replacement to be available")
        if not self._owner.accounting.state.pdbs.is_open_for(pod):
            return Wait("its PodDisruptionBudget")
        return None

    def _serves(self, pod: Pod) -> bool:
        """A pod goes on showing as ready for a while after its node has failed, or has begun to evict it."""
        node, tolerations = self._cluster.nodes.get(pod.node), pod.template.needs.tolerations
        if not (pod.status.ready and node and node.ready):
            return False
        return all(each.effect != "NoExecute" or tolerates(tolerations, each) for each in node.taints)
