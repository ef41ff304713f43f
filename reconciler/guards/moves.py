"""Follows each eviction to its replacement, to learn whether it helped."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reconciler.cluster.changes import Change, Field
from reconciler.cluster.store import Store
from reconciler.guards.backoff import Backoffs
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.pods import BOOKED, STAYING, TERMINATING, Pod

REPLACEMENT_TIMEOUT = 120.0


@dataclass(slots=True, eq=False)
class Move:
    uid: str
    name: str
    workload: str
    rule: str
    motive: Motive
    at: float
    source: str  # Cleared once the move is overdue, which the ledger then keeps too.
    domain: tuple[str, str] | None
    deadline: float
    replacement: str = ""
    landed: str = ""

    @property
    def overdue(self) -> bool:
        """Judged futile for want of a replacement. It only counts as a pod down."""
        return not self.source


class Moves:
    """A move with no replacement stays for as long as its workload has pods: it is still a pod down."""

    def __init__(self, store: Store, backoffs: Backoffs) -> None:
        self._store, self._backoffs = store, backoffs
        self._moves: dict[str, list[Move]] = {}
        self._unwanted: set[Move] = set()  # Their workload seems to have been scaled down.
        self.next_deadline = math.inf
        self.breaks_rule: Callable[[str, Pod], bool] = lambda rule, pod: False

    def __iter__(self) -> Iterator[Move]:
        return (move for moves in self._moves.values() for move in moves)

    def unreplaced(self, workload: str) -> int:
        return sum(not move.replacement for move in self._moves.get(workload, ()))

    def start(self, proposal: Proposal, rule: str, destination: str | None, now: float) -> None:
        pod = proposal.pod
        if pod.template.workload and not pod.status.finished:
            self._store.book(pod, destination or "")
            move = Move(
                pod.uid,
                pod.name,
                pod.template.workload,
                rule,
                proposal.motive,
                now,
                pod.node,
                proposal.domain,
                0,
            )
            self._add(move, now + REPLACEMENT_TIMEOUT)

    def undo(self, pod: Pod) -> None:
        self._store.unbook(pod.uid)
        self.forget(pod)

    def forget(self, pod: Pod) -> None:
        """Stop following the pod's move, but leave its booking."""
        for move in self._moves.get(pod.template.workload, ()):
            if move.uid == pod.uid:
                self._drop(move)
                return

    def restore(self, moves: list[Move], now: float) -> None:
        """Take over another process's moves, and catch up with what happened since it wrote them."""
        known = {move.uid for move in self}
        index = self._store.templates
        fresh = [move for move in moves if move.uid not in known]
        for move in fresh:
            ahead = max(0.0, move.at - now)  # The writer's clock ran ahead of ours.
            move.at -= ahead
            self._add(move, max(0.0, move.deadline - ahead))
        for workload in {move.workload for move in fresh}:
            taken = {uid for move in self._moves[workload] for uid in (move.uid, move.replacement)}
            pods = [p for p in index.pods_of(index.by_workload[workload]) if p.presence is not BOOKED]
            pods = sorted((pod for pod in pods if pod.uid not in taken), key=lambda pod: pod.created)
            for move in sorted((m for m in fresh if m.workload == workload), key=lambda move: -move.at):
                victim = self._store.pods.get(move.uid)
                if victim and not victim.leaving:
                    self._drop(move)  # It was written down, but never sent.
                    continue
                if not move.replacement and pods and pods[-1].created >= math.floor(move.at):
                    move.replacement = pods.pop().uid
                replacement = self._store.pods.get(move.replacement)
                if victim and not move.replacement:
                    self._store.book(victim, "")
                if move.replacement and (move.overdue or not replacement):
                    self._drop(move)
                elif replacement and replacement.node and not move.landed:
                    self._land(move, replacement, min(now, replacement.created))

    def follow(self, change: Change, now: float) -> None:
        """Every change to a real pod comes here."""
        old, new = change.old, change.new
        pod: Pod = new or old
        if pod.template.workload not in self._moves:
            return
        if old is None and not pod.leaving:
            self._created(pod, now)
        if Field.POD_BOUND in change.fields:
            self._bound(pod, now)
        if old and old.presence is STAYING and (new is None or new.presence is TERMINATING):
            self._deleted_by_another(pod)
        if new is None:
            self._removed(pod, now)

    def _deleted_by_another(self, pod: Pod) -> None:
        """The only sign of a scale-down that pods give. Each excuses one replacement from coming."""
        moves = self._moves.get(pod.template.workload, ())
        disrupted = any(each[:2] == ("DisruptionTarget", "True") for each in pod.status.conditions)
        if not (disrupted or pod.status.finished or any(move.replacement == pod.uid for move in moves)):
            waiting = [move for move in moves if not move.replacement and move not in self._unwanted]
            self._unwanted.update(waiting[-1:])

    def _created(self, pod: Pod, now: float) -> None:
        waiting = [move for move in self._moves.get(pod.template.workload, ()) if not move.replacement]
        if not waiting:
            return
        # An overdue move comes last, or it would take the replacement of every move after it.
        move = min(waiting, key=lambda move: (move.name != pod.name, move.overdue))
        if move.overdue:
            self._drop(move)
        else:
            move.replacement = pod.uid
            self._store.expected.add(pod.uid)
            self._extend(move, now + REPLACEMENT_TIMEOUT)

    def _bound(self, pod: Pod, now: float) -> None:
        for move in self._moves.get(pod.template.workload, ()):
            if move.replacement == pod.uid:
                self._land(move, pod, now)
                return

    def _removed(self, pod: Pod, now: float) -> None:
        for move in list(self._moves.get(pod.template.workload, ())):
            if move.replacement == pod.uid:
                self._store.unbook(move.uid)
                self._drop(move)
            elif move.uid == pod.uid and not move.replacement:
                self._extend(move, now + REPLACEMENT_TIMEOUT)

    def judge(self, proposal: Proposal, rule: str, now: float) -> None:
        """Called for a pod that nothing else holds: wanting it gone may prove an earlier move futile."""
        pod = proposal.pod
        for move in self._moves.get(pod.template.workload, ()):
            if move.motive is not proposal.motive or not move.landed or now >= move.deadline:
                continue
            if move.motive is Motive.FAILURE and move.replacement == pod.uid and move.rule == rule:
                self._futile(move, "its replacement failed in the same way", now)
                return
            # Replicas are alike, so moving a sibling off the same node undoes the move as well.
            if move.motive is Motive.BALANCE and move.landed == pod.node:
                self._futile(move, f"its replacement is not wanted on {pod.node} either", now)
                return

    def expire(self, now: float) -> set[str]:
        """Returns the workloads that now count fewer pods down."""
        relieved: set[str] = set()
        if now < self.next_deadline:
            return relieved
        for move in [move for move in self if move.deadline <= now]:
            if move.landed:
                self._backoffs.forgive(move.workload, move.at)
                self._drop(move)
            elif move.replacement:
                self._futile(move, "its replacement was not scheduled", now)
            elif move.uid in self._store.pods:  # A StatefulSet waits for the old pod to exit.
                move.deadline = now + REPLACEMENT_TIMEOUT
            elif move.workload in self._store.workloads and move not in self._unwanted:
                self._store.unbook(move.uid)
                if not move.overdue:
                    self._backoffs.strike(move.workload, move.at, "its replacement never came", now)
                move.source, move.deadline = "", now + REPLACEMENT_TIMEOUT
            else:
                self._store.unbook(move.uid)
                self._drop(move)
                relieved.add(move.workload)
        # At most one scan a second, however many moves are open.
        self.next_deadline = max(now + 1, min((move.deadline for move in self), default=math.inf))
        return relieved

    def _land(self, move: Move, pod: Pod, now: float) -> None:
        move.landed = pod.node
        self._store.expected.discard(pod.uid)
        self._store.unbook(move.uid)
        settings = self._backoffs.settings
        if why := self._went_wrong(move, pod):
            self._futile(move, why, now)
        elif settings:
            # A crash loop can take hours to reach its threshold again.
            self._extend(move, now + (settings.max if move.motive is Motive.FAILURE else settings.initial))
        else:
            self._drop(move)

    def _went_wrong(self, move: Move, pod: Pod) -> str | None:
        if move.motive in (Motive.AGE, Motive.FAILURE):
            return None
        if pod.node == move.source:
            return f"its replacement returned to {pod.node}"
        node = self._store.nodes.get(pod.node)
        if move.domain and node and node.labels.get(move.domain[0]) == move.domain[1]:
            return f"its replacement returned to {'='.join(move.domain)}"
        if move.motive is Motive.MISPLACED and self.breaks_rule(move.rule, pod):
            return f"its replacement broke the same rule on {pod.node}"
        return None

    def _futile(self, move: Move, why: str, now: float) -> None:
        self._backoffs.strike(move.workload, move.at, why, now)
        self._store.unbook(move.uid)
        self._drop(move)

    def _add(self, move: Move, deadline: float) -> None:
        self._moves.setdefault(move.workload, []).append(move)
        self._extend(move, deadline)

    def _extend(self, move: Move, deadline: float) -> None:
        move.deadline = deadline
        self.next_deadline = min(self.next_deadline, deadline)

    def _drop(self, move: Move) -> None:
        self._store.expected.discard(move.replacement)
        self._unwanted.discard(move)
        moves = self._moves[move.workload]
        moves.remove(move)
        if not moves:
            del self._moves[move.workload]
