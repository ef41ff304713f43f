"""Follows each eviction to its replacement, to learn whether it helped."""

import math
from collections.abc import Callable, Iterator
from itertools import chain

from reconciler.cluster.changes import Field, PodChange, ReplacementExcused
from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.disruption.moves import Move, MoveObserver, Outcome
from reconciler.guards.holds import Motive, Proposal
from reconciler.guards.state import GuardState
from reconciler.model.owners import system_of
from reconciler.model.pods import STAYING, TERMINATING, Pod

REPLACEMENT_TIMEOUT = 120.0
PURPOSE_KNOWN_WITHIN = 86400.0  # A move that its strategy has not judged by then stays unknown.
RECOUNT_AFTER = 5.0  # An owner that has its declared size, and starts no pod for this long, will start none.

# It returns what the move's strategy finds wrong with a replacement that has just bound.
LandingCheck = Callable[[Move, Pod], str | None]


def _may_replace(pod: Pod, move: Move) -> bool:
    return pod.name == move.name or not pod.template.system.stable_names


class ReplacementTracker:
    """The moves that have yet to be judged. It pairs each victim with a new pod of its workload.

    State    Room booked  Event                                 Then
    waiting  yes          a pod of the workload is created      created
                          timeout after the victim's exit       overdue, with a back-off
                          the workload has its declared size    dropped: it was a scale-down
                          timeout, and a sibling was deleted    dropped: it seems to have been one
    created  yes          it binds, where the move meant it     landed
                          it binds badly, or not in time        dropped, with a back-off
    landed   no           it is wanted gone for the same cause  dropped, with a back-off
                          it lasts                              dropped, and the back-off is reset
    overdue  no           the workload gains a pod, or has none dropped

    Where a workload's size is not known, a waiting or overdue move counts as a pod down. A move is also
    dropped if its replacement is deleted. A surge is only paired and landed here, until it is `confirmed`.
    The guards act on every pairing, but the landing of an `uncertain` one is not reported.
    While the pods are behind, no timeout runs out, and an earlier leader's moves are only kept.
    """

    def __init__(
        self,
        overlay: Overlay,
        cluster: ClusterView,
        state: GuardState,
        harm: LandingCheck,
        observer: MoveObserver,
    ) -> None:
        self._overlay, self._cluster, self._harm, self._observer = overlay, cluster, harm, observer
        self._backoffs, self._unreplaced, self._overdue = state.backoffs, state.unreplaced, state.overdue
        self._moves: dict[str, list[Move]] = {}  # The key is the workload.
        self._excused: set[Move] = set()  # The workloads of these seem to have been scaled down.
        self._recounts: dict[str, float] = {}  # Each workload is compared with its declared size then.
        # This has when each workload of unknown size last lost a pod that was no victim of ours.
        self._other_losses: dict[str, float] = {}
        self._awaiting_purpose: dict[str, Move] = {}  # These may have ended. The key is the victim's UID.
        self._to_restore: list[Move] = []
        self._unrestored = state.unrestored
        self.next_deadline = math.inf

    def __iter__(self) -> Iterator[Move]:
        return chain(*self._moves.values(), self._to_restore)

    def add(self, move: Move) -> None:
        self._moves.setdefault(move.workload, []).append(move)
        if not move.replacement:
            self._unreplaced.add(move.workload, move.uid)
        if move.overdue:
            self._overdue[move.uid] = move.name
        if move.awaits_purpose:
            self._awaiting_purpose[move.uid] = move
        self._extend(move, move.deadline)

    def judge_purpose(self, uid: str, unmet_because: str) -> None:
        """Take note of whether a move has served its purpose. It has also to land well to have helped."""
        if not (move := self._awaiting_purpose.pop(uid, None)) or move.futile_because:
            return
        if self._is_running(uid) and not self._cluster.is_victim(uid):
            return  # It was never evicted.
        if unmet_because and move.surging:
            return  # It may yet be undone.
        if unmet_because:
            move.futile_because = unmet_because
            self._observer.judged(move, Outcome.FUTILE)
            return
        move.awaits_purpose = False
        if move.landed and not move.surging:
            self._observer.judged(move, Outcome.HELPED)

    def confirmed(self, move: Move, now: float) -> None:
        """Take note that a surge has ended in its eviction."""
        move.surging = False
        self._judge_landing(move, now)

    def back_off(self, move: Move, why: str, now: float) -> None:
        move.futile_because, why = why, f"after a move by {move.strategy}, {why}"
        self._backoffs.record(move.workload, move.kind, move.at, why, now)
        # A replacement that is late is no reason to stop enforcing a rule for the node's other workloads.
        if move.harm or (move.motive is Motive.BALANCE and not move.surging):
            self._backoffs.record_source(move.source, move.strategy, move.workload, move.at, why, now)

    def discard(self, move: Move) -> None:
        """Stop following the move. Its booking is left to the caller."""
        if move not in (moves := self._moves.get(move.workload, [])):
            return
        moves.remove(move)
        if not moves:
            del self._moves[move.workload]
        self._overlay.set_expected(move.replacement, False)
        self._unreplaced.discard(move.workload, move.uid)
        self._overdue.pop(move.uid, None)
        self._excused.discard(move)

    def restore(self, moves: list[Move], now: float) -> None:
        """Take over another process's moves, and catch up with what happened since it wrote them."""
        known = {move.uid for move in self}
        if self._cluster.pods_are_behind:
            self._to_restore += [move for move in moves if move.uid not in known]
            self._unrestored.update(move.workload for move in self._to_restore if not move.landed)
            return
        restored: dict[str, list[Move]] = {}  # The key is the workload.
        for move in sorted(moves, key=lambda move: move.at):
            victim = self._cluster.pod(move.uid)
            never_sent = victim and not victim.leaving
            if move.uid in known or never_sent:
                continue
            ahead = max(0.0, move.at - now)  # The writer's clock ran ahead of ours.
            move.at, move.deadline = move.at - ahead, max(0.0, move.deadline - ahead)
            known.add(move.uid)
            restored.setdefault(move.workload, []).append(move)
            self.add(move)
        for workload, of_workload in restored.items():
            self._catch_up(workload, of_workload, now)

    def resume(self, now: float) -> None:
        """Take note that the pods are current again."""
        moves, self._to_restore = self._to_restore, []
        self._unrestored.clear()
        for move in moves:
            move.seen_late = True
        self.restore(moves, now)

    def _catch_up(self, workload: str, moves: list[Move], now: float) -> None:
        cluster, unpaired = self._cluster, [move for move in moves if not move.replacement]
        taken = {uid for move in self._moves[workload] for uid in (move.uid, move.replacement)}
        siblings = cluster.pods_of(cluster.templates.by_workload[workload]) if unpaired else ()
        for pod in sorted((pod for pod in siblings if pod.uid not in taken), key=lambda pod: pod.created):
            earlier = (move for move in unpaired if math.floor(move.at) <= pod.created)
            candidates = [move for move in earlier if _may_replace(pod, move)]
            self._pair(pod, candidates, min(now, pod.created), watched=False)
        for move in moves:
            if not move.replacement:
                if victim := cluster.pod(move.uid):
                    self._overlay.book(victim, "")
            elif move.overdue or not (replacement := cluster.pod(move.replacement)):
                self.discard(move)
            elif move.landed:
                self._note_arrival(move, move.at)
            elif replacement.node:
                self._land(move, replacement, min(now, replacement.created))

    def follow(self, change: PodChange, now: float) -> None:
        """Take note of a change that the watch has reported."""
        old, new, pod = change.old, change.new, change.latest
        has_ended = new is None or new.presence is TERMINATING or new.status.finished
        if old and has_ended and self._is_other_loss(old, change):
            self._other_losses[old.template.workload] = now
        if not (moves := self._moves.get(pod.template.workload)):
            return
        if old is None and not pod.leaving:
            candidates = [move for move in moves if move.overdue or _may_replace(pod, move)]
            if self._cluster.pods_are_behind:  # The pod may be much older than our first sight of it.
                candidates = [move for move in candidates if not move.unsent]
            self._pair(pod, candidates, now, watched=True)
        if Field.POD_BOUND in change.fields:
            self._bound(pod, now)
        if old and old.presence is STAYING and (new is None or new.presence is TERMINATING):
            if self._overlay in change.victim_in:
                # Requests can overtake each other, and pods are replaced in the order in which they leave.
                moves.sort(key=lambda move: move.uid == pod.uid)
            else:
                self._deleted_by_another(pod)
        if new is None:
            self._removed(pod, now)
        self.recount(pod.template.workload, now)

    def prune(self, now: float) -> None:
        oldest = now - PURPOSE_KNOWN_WITHIN
        self._awaiting_purpose = {
            uid: each for uid, each in self._awaiting_purpose.items() if each.at > oldest
        }
        self._other_losses = {key: at for key, at in self._other_losses.items() if now < at + RECOUNT_AFTER}

    def _is_other_loss(self, old: Pod, change: PodChange) -> bool:
        ran = old.presence is STAYING and not old.status.finished and self._overlay not in change.victim_in
        return ran and self._cluster.declared_size(old.template.workload) is None

    def recount(self, workload: str, now: float) -> None:
        """Take note that the workload's declared size, or its number of pods, may have changed."""
        if self._unreplaced[workload] and self._cluster.declared_size(workload) is not None:
            self._recounts[workload] = now + RECOUNT_AFTER
            self.next_deadline = min(self.next_deadline, now + RECOUNT_AFTER)

    def judge(self, proposal: Proposal, instance: str, strategy: str, now: float) -> None:
        """Take note of a pod that nothing else holds: wanting it gone may prove an earlier move futile."""
        pod = proposal.pod
        for move in self._moves.get(pod.template.workload, ()):
            if move.motive is not proposal.motive or not move.landed or move.surging or now >= move.deadline:
                continue
            if move.motive is Motive.FAILURE and move.replacement == pod.uid and move.instance == instance:
                self._futile(move, f"{move.new_pod} failed in the same way", now)
                return
            # Replicas are alike, so moving a sibling off the same node undoes the move as well.
            if move.motive is Motive.BALANCE and move.landed == pod.node:
                self._futile(move, f"{move.new_pod} is not wanted on {pod.node} either, by {strategy}", now)
                return

    def expire(self, now: float) -> None:
        if now < self.next_deadline:
            return
        due = {workload for workload, at in self._recounts.items() if at <= now}
        for workload in due.union(move.workload for move in self if move.deadline <= now):
            self._recounts.pop(workload, None)
            for move in self._unneeded(workload):
                self._excuse(move)
        for move in [move for move in self if move.deadline <= now]:
            if move.landed:
                if move.motive is Motive.FAILURE:
                    self._observer.judged(move, Outcome.HELPED)
                self._backoffs.reset(move.workload, move.kind, (move.source, move.strategy), move.at)
                self.discard(move)
            elif move.replacement:
                self._futile(move, f"{move.new_pod} was not scheduled", now)
            elif self._cluster.pod(move.uid) or self._waits_its_turn(move):
                move.deadline = now + REPLACEMENT_TIMEOUT
            elif self._cluster.replicas(move.workload) and move not in self._excused:
                move.deadline = now + REPLACEMENT_TIMEOUT
                if not move.overdue:
                    self._note_overdue(move, now)
                self._overlay.unbook(move.uid)
            else:
                self._excuse(move)
        # We scan at most once a second, however many moves are open.
        deadlines = [*(move.deadline for move in self), *self._recounts.values()]
        self.next_deadline = max(now + 1, min(deadlines, default=math.inf))

    def _note_overdue(self, move: Move, now: float) -> None:
        if not system_of(move.workload).runs_once:  # A Job delays a replacement by up to minutes.
            self.back_off(move, "its replacement never came", now)
            self._observer.judged(move, Outcome.FUTILE)
        move.overdue, self._overdue[move.uid] = True, move.name
        self._overlay.store.changes.publish(ReplacementExcused(move.workload, timed_out=True))

    def _unneeded(self, workload: str) -> list[Move]:
        """The moves that wait for more replacements than the owner lacks, newest first."""
        lacking = self._pods_lacking(workload)
        return [] if lacking is None else self._awaiting_replacement(workload)[::-1][lacking:]

    def _pods_lacking(self, workload: str) -> int | None:
        """How many pods the workload is short of its declared size, if that is known."""
        size = self._cluster.size_of_parts(workload) or self._cluster.declared_size(workload)
        if size is None:
            return None
        replicas = self._cluster.replicas(workload)
        return max(0, size - (replicas.staying + replicas.admitted if replicas else 0))

    def _awaiting_replacement(self, workload: str) -> list[Move]:
        """The moves whose victim has left, and that have no replacement yet."""
        moves = self._moves.get(workload, ())
        return [
            move for move in moves if not (move.surging or move.replacement or self._is_running(move.uid))
        ]

    def _waits_its_turn(self, move: Move) -> bool:
        """Whether an ordered StatefulSet is waiting for another of its pods to be ready."""
        owner, replicas = self._cluster.workload(move.workload), self._cluster.replicas(move.workload)
        ordered = system_of(move.workload).ordered and not (owner and owner.parallel)
        return ordered and replicas is not None and replicas.ready < replicas.total

    def _excuse(self, move: Move) -> None:
        self._observer.excused(move)
        self._end(move)
        self._overlay.store.changes.publish(ReplacementExcused(move.workload, timed_out=True))

    def _deleted_by_another(self, pod: Pod) -> None:
        """Excuse one replacement from coming. A plain deletion is the only sign of a scale-down."""
        moves = self._moves.get(pod.template.workload, ())
        for move in moves:
            move.uncertain |= not move.replacement and not pod.template.system.stable_names
        if not (
            pod.status.is_disrupted
            or pod.status.finished
            or any(move.replacement == pod.uid for move in moves)
        ):
            waiting = [move for move in moves if not move.replacement and move not in self._excused]
            self._excused.update(waiting[-1:])

    def _pair(self, pod: Pod, candidates: list[Move], created_at: float, watched: bool) -> None:
        """Take a new pod for the replacement of the first candidate that has none.

        `watched` says that this process saw the pod's creation while it followed the candidates.
        """
        if not (waiting := [move for move in candidates if not move.replacement]):
            return
        # An overdue move comes last, or it would take the replacement of every move after it. One whose
        # victim has yet to leave comes late, since its request may still be refused.
        move = min(
            waiting, key=lambda move: (move.name != pod.name, move.overdue, self._is_running(move.uid))
        )
        move.replacement = pod.uid
        move.uncertain |= not watched or self._may_have_another_cause(pod, move, created_at)
        self._unreplaced.discard(move.workload, move.uid)
        if move.overdue:
            self._observer.replaced_late(move)
            self.discard(move)
        else:
            self._overlay.set_expected(pod.uid, watched)  # A move that we took over may have no booking.
            self._extend(move, created_at + REPLACEMENT_TIMEOUT)

    def _may_have_another_cause(self, pod: Pod, move: Move, now: float) -> bool:
        """Whether the new pod could as well come from a scale-up, or from a deletion that was not ours."""
        if pod.template.system.stable_names:
            return pod.name != move.name
        if self._cluster.pods_are_behind:  # Lists and reads do not show in which order things happened.
            return True
        if self._is_running(move.uid):
            return not pod.template.system.migrates  # A migration's target starts before its source ends.
        if now < self._other_losses.get(move.workload, -math.inf) + RECOUNT_AFTER:
            return True
        lacking, ours = self._pods_lacking(move.workload), len(self._awaiting_replacement(move.workload))
        return len(self._cluster.awaited_pods(move.workload)) > ours if lacking is None else lacking != ours

    def _is_running(self, uid: str) -> bool:
        pod = self._overlay.store.pods.get(uid)
        return pod is not None and pod.presence is STAYING

    def _bound(self, pod: Pod, now: float) -> None:
        for move in self._moves.get(pod.template.workload, ()):
            if move.replacement == pod.uid:
                self._land(move, pod, now)
                return

    def _removed(self, pod: Pod, now: float) -> None:
        for move in list(self._moves.get(pod.template.workload, ())):
            if move.replacement == pod.uid:
                self._end(move)
            elif move.uid == pod.uid and not move.replacement:
                self._extend(move, now + REPLACEMENT_TIMEOUT)

    def _land(self, move: Move, pod: Pod, now: float) -> None:
        move.landed = pod.node
        self._note_arrival(move, now)
        self._overlay.set_expected(pod.uid, False)
        self._overlay.unbook(move.uid)
        if pod.template.system.per_node and pod.node != move.source:
            move.uncertain = True  # A DaemonSet replaces a pod on its own node.
        move.harm = self._went_wrong(move, pod) or ""
        if not move.uncertain:
            self._observer.landed(move, pod)
        if not move.surging:
            self._judge_landing(move, now)

    def _note_arrival(self, move: Move, at: float) -> None:
        if move.motive is Motive.BALANCE:
            self._overlay.note_arrival(move.workload, move.landed, at)

    def _judge_landing(self, move: Move, now: float) -> None:
        if move.harm:
            self._futile(move, move.harm, now)
            return
        settings = self._backoffs.settings
        awaits_time = move.motive is Motive.FAILURE and settings  # Only time tells whether a failure is over.
        if not (awaits_time or move.awaits_purpose):
            self._observer.judged(move, Outcome.HELPED)
        if settings:
            # A crash loop can take hours to reach its threshold again.
            self._extend(move, now + (settings.max if move.motive is Motive.FAILURE else settings.initial))
        else:
            self.discard(move)

    def _went_wrong(self, move: Move, pod: Pod) -> str | None:
        if move.motive.is_explicit_wish:
            return None
        if pod.node == move.source:
            return f"{move.new_pod} returned to {pod.node}"
        node = self._cluster.nodes.get(pod.node)
        if move.domain and node and node.labels.get(move.domain[0]) == move.domain[1]:
            return f"{move.new_pod} returned to {'='.join(move.domain)}"
        harm = self._harm(move, pod) if node else None
        if harm and (move.seen_late or self._cluster.pods_are_behind):
            move.uncertain = True
            return None
        return harm and f"{move.new_pod} {harm}"

    def _futile(self, move: Move, why: str, now: float) -> None:
        self.back_off(move, why, now)
        self._observer.judged(move, Outcome.FUTILE)
        self._end(move)

    def _end(self, move: Move) -> None:
        self.discard(move)
        self._overlay.unbook(move.uid)

    def _extend(self, move: Move, deadline: float) -> None:
        move.deadline = math.inf if move.surging else deadline
        self.next_deadline = min(self.next_deadline, move.deadline)
