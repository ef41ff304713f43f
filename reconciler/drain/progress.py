"""Follows each pod of a drain, from the engine's reports and from the cluster."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.disruption.command import Command
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.instance import StrategyInstance
from reconciler.disruption.moves import Move
from reconciler.disruption.steps.base import Wait, Write
from reconciler.disruption.steps.evict import Evict
from reconciler.disruption.steps.surge import Surge
from reconciler.drain.holds import broken_replica, ends_by_itself, moved_by_another, remedy, why_terminating
from reconciler.drain.request import DrainRequest
from reconciler.drain.strategy import is_left_to_finish
from reconciler.engine.engine import Engine
from reconciler.engine.observer import Observer
from reconciler.guards import surge
from reconciler.guards.holds import Hold
from reconciler.guards.replicas import is_replicated
from reconciler.model.pods import TERMINATING, Pod


class State(StrEnum):
    """How far a pod has got. The last three are final."""

    WAITING = "waiting"
    BLOCKED = "blocked"
    SURGING = "surging"
    EVICTING = "evicting"
    STARTING = "starting"  # The pod has gone, and its replacement is not ready.
    MOVED = "moved"
    REMOVED = "removed"  # No replacement is waited for.
    FINISHED = "finished"

    @property
    def is_final(self) -> bool:
        return self in (State.MOVED, State.REMOVED, State.FINISHED)


class PodProgress(NamedTuple):
    """One pod's state, and what it waits for or where it went."""

    pod: Pod
    state: State
    detail: str = ""
    landed: str = ""


@dataclass
class _Record:
    """What has been seen of one pod."""

    pod: Pod
    surge: Write | None = None
    is_evicted: bool = False
    has_no_destination: bool = False
    replacement: str = ""  # This is a UID, and is set only where the pairing is sure.
    setback: str = ""  # This is the latest refusal of its eviction, or why its move was called off.
    terminating_since: float | None = None
    final: PodProgress | None = None


class Progress(Observer):
    """The state of every pod that has been on the nodes since the drain began."""

    def __init__(self, request: DrainRequest) -> None:
        self._request = request
        self._records: dict[str, _Record] = {}
        self._ready_before: dict[str, int] = {}  # Each workload had this many ready pods.
        self._stranded: Counter[str] = Counter()  # This many of them were evicted with nowhere to go.
        self._nodes: Collection[str] = ()
        self.error: Exception | None = None

    def wrote(self, command: Command, write: Write) -> None:
        if isinstance(write, Surge):
            record = self._record(write.eviction.pod)
            record.surge, record.setback = write, ""

    def called_off(self, command: Command, eviction: Eviction, why: str) -> None:
        record = self._record(eviction.pod)
        record.surge, record.replacement, record.setback = None, "", f"its move was called off, as {why}"

    def failed(self, command: Command, eviction: Eviction, why: str) -> None:
        self._record(eviction.pod).setback = f"refused: {why}"

    def evicted(self, command: Command, eviction: Eviction, in_background: bool = False) -> None:
        pod = eviction.pod
        self._record(pod).is_evicted = True
        if not eviction.destination:
            self._record(pod).has_no_destination = True
            self._stranded[pod.template.workload] += 1 if pod.status.ready else 0

    def landed(self, move: Move, replacement: Pod) -> None:
        if record := self._records.get(move.uid):
            record.replacement = replacement.uid

    def switched_off(self, instance: StrategyInstance, error: Exception) -> None:
        self.error = error

    def look(self, engine: Engine, nodes: Collection[str]) -> list[PodProgress]:
        """Each pod's state now. Call it once before anything is moved."""
        cluster, self._nodes = engine.accounting.cluster, nodes
        for pod in (pod for node in nodes for pod in cluster.pods_on(node) if self._request.covers(pod)):
            self._record(pod)
            replicas = cluster.replicas(pod.template.workload)
            self._ready_before.setdefault(pod.template.workload, replicas.ready if replicas else 0)
        holds = {held.pod.uid: held.hold for held in engine.findings}
        doing = {command.eviction.pod.uid: what for command, what in engine.tracker.under_way()}
        found = []
        for uid, record in self._records.items():
            progress = record.final or self._progress(engine, record, holds.get(uid), doing.get(uid))
            record.final = progress if progress.state.is_final else None
            found.append(progress)
        return found

    def _record(self, pod: Pod) -> _Record:
        return self._records.setdefault(pod.uid, _Record(pod))

    def _progress(self, engine: Engine, record: _Record, hold: Hold | None, doing: str | None) -> PodProgress:
        cluster, now, was = engine.accounting.cluster, engine.now(), record.pod
        pod = engine.store.pods.get(was.uid)
        # A StatefulSet replaces a pod only once its name is free.
        keeps_its_name = was.template.system.stable_names
        if pod and pod.presence is TERMINATING and (keeps_its_name or not pod.status.finished):
            record.terminating_since = record.terminating_since or now
            if not 0 < self._request.skip_wait_after <= now - record.terminating_since:
                return PodProgress(was, State.EVICTING, why_terminating(cluster, pod))
            if keeps_its_name:
                return PodProgress(
                    was, State.REMOVED, "it is still terminating, and is not replaced until it has gone"
                )
        elif pod and not pod.status.finished:
            if not self._request.covers(pod):
                return PodProgress(was, State.REMOVED, "it no longer matches --pod-selector, and stays")
            return self._on_its_node(cluster, record, pod, hold, doing, now)
        if is_left_to_finish(was, self._request.force):
            return PodProgress(
                was,
                State.FINISHED,
                f"it has {pod.status.phase.lower()}" if pod and pod.status.finished else "",
            )
        if not was.template.controlled or not is_replicated(cluster, was.template):
            return PodProgress(was, State.REMOVED)
        if record.has_no_destination:
            return PodProgress(was, State.REMOVED, "no node is known to take its replacement")
        return self._replaced(engine, record)

    def _on_its_node(
        self,
        cluster: ClusterView,
        record: _Record,
        pod: Pod,
        hold: Hold | None,
        doing: str | None,
        now: float,
    ) -> PodProgress:
        was = record.pod
        if doing and record.surge:
            wait = record.surge.progress(now)
            if wait is not None:
                detail = (
                    f"waiting for {wait.what}" if isinstance(wait, Wait) else f"called off, as {wait.why}"
                )
                broken = broken_replica(cluster, pod, self._nodes)
                return PodProgress(was, State.SURGING, f"{detail}; {broken}" if broken else detail)
        elif doing == Surge.while_sending:
            return PodProgress(was, State.SURGING, doing)
        if doing:
            is_plain = doing in (Evict.while_sending, Surge.while_waiting)
            return PodProgress(was, State.EVICTING, record.setback if is_plain else doing)
        if pod.node not in cluster.nodes:
            return PodProgress(
                was, State.WAITING, "its node has been deleted, and Kubernetes has yet to remove it"
            )
        if record.is_evicted:
            return PodProgress(was, State.EVICTING)  # The watch has yet to show its eviction.
        if pod.leaving and not record.setback:
            return PodProgress(was, State.WAITING, moved_by_another(pod))
        if is_left_to_finish(pod, self._request.force):
            return PodProgress(was, State.WAITING, "it runs to completion")
        if hold and not ends_by_itself(hold):
            return PodProgress(was, State.BLOCKED, f"{hold.why}; lifted by {remedy(hold)}")
        return PodProgress(was, State.WAITING, self._wait(cluster, pod, hold) if hold else record.setback)

    def _wait(self, cluster: ClusterView, pod: Pod, hold: Hold) -> str:
        if hold.stalled:
            return f"{hold.why}; lifted by {remedy(hold)}"
        if hold.transient and (broken := broken_replica(cluster, pod, self._nodes)):
            return f"{hold.why}, and {broken}"
        size, owner = cluster.declared_size_of(pod.template) or 0, cluster.owner_of(pod.template)
        if hold.guard == surge.GUARD and size > 1 and owner and not owner.rolling_out:
            return "another replica is being replaced"
        return hold.why

    def _replaced(self, engine: Engine, record: _Record) -> PodProgress:
        """The state of a pod that has gone. The replacement of one that was not ready need not be either."""
        cluster, was = engine.accounting.cluster, record.pod
        workload, replacement = was.template.workload, cluster.pod(record.replacement)
        if replacement:
            where = f"{replacement.name} on {replacement.node}"
            if replacement.node in self._nodes:
                return PodProgress(was, State.REMOVED, f"it has come back as {where}", replacement.node)
            if replacement.status.ready or not was.status.ready:
                return PodProgress(was, State.MOVED, where, replacement.node)
            if not replacement.leaving:
                return PodProgress(was, State.STARTING, f"waiting for {where} to be ready", replacement.node)
        replicas = cluster.replicas(workload)
        size = cluster.declared_size(workload)
        if size is None:
            size = (replicas.staying if replicas else 0) + len(engine.accounting.state.unreplaced[workload])
        wanted = min(size, self._ready_before.get(workload, 0) - self._stranded[workload])
        if (replicas.ready if replicas else 0) >= wanted:
            return PodProgress(was, State.MOVED)
        broken = broken_replica(cluster, was, self._nodes)
        return PodProgress(
            was, State.STARTING, "waiting for its replacement" + (f"; {broken}" if broken else "")
        )
