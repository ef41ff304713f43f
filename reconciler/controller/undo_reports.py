"""Tells the log, the history, Events and metrics what has become of a move that was called off."""

from collections.abc import Callable
from typing import NamedTuple

import structlog

from reconciler.cluster.store import Store
from reconciler.controller.history import History
from reconciler.controller.move_writer import UndoObserver
from reconciler.disruption.command import Command
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.moves import Outcome
from reconciler.disruption.steps.base import Target, Write
from reconciler.disruption.steps.evict import Evict
from reconciler.disruption.steps.surge import Surge
from reconciler.kube.put_back import Undone
from reconciler.model.pods import Pod
from reconciler.report.history import MOST_MOVES, STUCK, UNKNOWN, PastMove
from reconciler.server.metrics import Metrics
from reconciler.strategies.registry import STRATEGIES

log = structlog.get_logger()


class _CalledOff(NamedTuple):
    """A move that will not end in its eviction."""

    pod: Pod
    row: PastMove
    who: str


def _has_released(command: Command) -> bool:
    return command.eviction.route.surge and not isinstance(command.step, Write)


class UndoReports(UndoObserver):
    """The reports of undone moves. A surge counts as undone only once its pod has been put back.

    `owner_event` takes a pod, a note, the Event's reason and its type.
    """

    def __init__(
        self,
        store: Store,
        history: History,
        metrics: Metrics,
        owner_event: Callable[[Pod, str, str, str], None],
    ) -> None:
        self._store, self._history, self._metrics, self._owner_event = store, history, metrics, owner_event
        self._released: dict[str, _CalledOff] = {}  # The key is the pod's UID.

    def called_off(self, command: Command, eviction: Eviction, why: str) -> None:
        row = self._history.called_off(command, eviction, why, self._store.now())
        move = _CalledOff(eviction.pod, row, command.owner.full_name)
        if _has_released(command):
            self._remember(move)
        else:
            self._report_undone(move)

    def already_gone(self, command: Command, eviction: Eviction) -> None:
        if _has_released(command):
            why = "something else removed the released pod, as a drain does"
            self._history.end(self._history.called_off(command, eviction, why, self._store.now()), UNKNOWN)

    def stuck(self, target: Target, why: str) -> None:
        log.warning("Cannot undo a move", object=str(target), error=why)
        pod = self._store.pods.get(target.uid)
        # A release that was refused is no move, and neither is a copy of a released pod, which has no owner.
        is_moved = pod and pod.template.marks.released and pod.template.owners
        if (is_moved or target.uid in self._released) and (move := self._move_of(target)):
            self._remember(move)
            self._history.end(move.row, STUCK, f"the pod is still released: {why}")
            note = f"{move.pod.name} is still released from its ReplicaSet, and cannot be put back: {why}"
            self._owner_event(move.pod, note, "MoveStuck", "Warning")

    def undone(self, target: Target, undone: Undone | None) -> None:
        if undone and undone.is_gone:
            if removed := self._released.pop(target.uid, None):
                self._history.end(
                    removed.row, UNKNOWN, "the pod was removed before it was seen to be put back"
                )
            return
        if undone and undone.is_copy:
            log.info("Removed our marks from a copy of a pod", namespace=target.namespace, pod=target.name)
            return
        move = self._move_of(target, undone.record.strategy) if undone else self._released.get(target.uid)
        if undone:
            where = (
                {"namespace": target.namespace, "pod": target.name}
                if target.namespace
                else {"node": target.name}
            )
            if undone.evicted_because:
                log.info("Evicted a released pod", **where, why=undone.evicted_because)
            else:
                log.info(target.kind.log_undone, **where, strategy=undone.record.strategy)
        if not move or target.kind is not Surge:
            return
        self._released.pop(target.uid, None)
        if undone and undone.evicted_because:
            detail = f"the pod was evicted and not put back, as {undone.evicted_because}"
            self._history.end(move.row._replace(steps=f"{move.row.steps} {Evict.name}"), UNKNOWN, detail)
            self._owner_event(
                move.pod, f"{move.pod.name} has been replaced: {detail}", "PodEvicted", "Normal"
            )
        else:
            self._report_undone(move)

    def _move_of(self, target: Target, strategy: str = "") -> _CalledOff | None:
        """The move that released the pod, whichever leader made it."""
        pod = self._store.pods.get(target.uid)
        if target.kind is not Surge or target.uid in self._released or not pod:
            return self._released.get(target.uid) if target.kind is Surge else None
        record = pod.template.marks.released
        strategy = record.strategy if record else strategy
        # Anyone who can edit the pod can write its record.
        row = self._history.left_released(pod, strategy if strategy in STRATEGIES else "", self._store.now())
        return _CalledOff(pod, row, "The descheduler")

    def _remember(self, move: _CalledOff) -> None:
        self._released[move.pod.uid] = move
        if len(self._released) > MOST_MOVES:
            del self._released[next(iter(self._released))]

    def _report_undone(self, move: _CalledOff) -> None:
        self._history.end(move.row, Outcome.UNDONE.value)
        self._metrics.move(move.row.strategy, Outcome.UNDONE)
        note = f"{move.who} will not move {move.pod.name} off {move.pod.node} now: {move.row.why}"
        self._owner_event(move.pod, note, "MoveUndone", "Normal")
