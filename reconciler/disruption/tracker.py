"""Runs commands, from their admission until the outcome of each step is known."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from reconciler.cluster.changes import Change, PdbChange, PodChange, WorkloadChange
from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.command import Command, CommandObserver, CommandUndone
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps import Action, Step
from reconciler.disruption.surge import SHOWS_WITHIN, PutBack, Surge
from reconciler.guards import pdbs
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive
from reconciler.model.pods import ADMITTED, STAYING, TERMINATING, Pod

FRESH_FOR = 5.0  # A decision that could not be sent by then is made again.
PDB_SHOWS_WITHIN = 5.0  # After this long, a budget's status is taken to include an accepted eviction.
SCHEDULER_LAG = 0.1  # The scheduler's watch may show a taint this much later than ours.
# Waiting steps are looked at this soon after any change, and this often for what only time changes.
CHECK_AFTER, CHECK_EVERY = 0.02, 1.0
MOST_REFUSALS = 5  # Of a released pod's eviction, before it is put back.


class State(Enum):
    """How far a command's present step has got. CommandTracker has the table."""

    DECIDED = auto()
    WAITING = auto()
    UNSURE = auto()
    GONE = auto()
    BACKGROUND = auto()


TIMEOUTS = {State.UNSURE: 3.0, State.GONE: 10.0, State.BACKGROUND: 600.0}
_SENDING = {Action.STEER: "soft-tainting its node", Action.SURGE: "releasing it", Action.EVICT: "evicting it"}
_TAINTED, _RELEASED = "its node is soft-tainted", "released; waiting until its replacement is available"
_DOING = {
    State.UNSURE: "waiting to see whether the eviction took effect",
    State.GONE: "waiting to see it gone",
    State.BACKGROUND: "being evicted in the background",
}


@dataclass(slots=True)
class _Progress:
    """What the tracker knows of one command."""

    foreign_pod_changes: int  # The tracker's count at the command's admission.
    state: State = State.DECIDED
    problem: str = ""  # What to report if the state times out.
    outdated: str = ""  # Why the decision no longer stands, whatever the cluster shows.
    # Of the present step:
    done: int = 0  # How many of its actions have been sent.
    not_before: float = 0.0  # When its wait can end.
    surge: Surge | None = None
    refusals: int = 0


class CommandTracker:
    """The state machine of every command that is really carried out.

    A command waits in `outbox` whenever it is a step's turn. The executor takes it from there, asks
    `still_wanted`, sends the step, and reports the reply by calling the method of one of these events.

    State       Event                                   Then        The step's charge
    DECIDED     accepted                                next step   kept
                cancelled, postponed: it was not sent   undone      refunded
                refused                                 undone      refunded
                unsure: the reply was lost              UNSURE
                gone: the server has no such pod        GONE
                evacuating: a webhook took it over      BACKGROUND
                prepared: it tainted, or released       WAITING
    WAITING     the watch shows the taint               DECIDED
                the surge's replacement is available    DECIDED
                the surge must be put back, or timeout  undone      kept after a release, else refunded
    UNSURE      the watch shows the pod leaving         next step   kept
                its operator marks it as leaving        BACKGROUND
                timeout                                 undone      kept: the request may yet take effect
    GONE        the watch shows the pod removed         next step   refunded
                timeout                                 undone      refunded
    BACKGROUND  the pod is removed or succeeds          next step   kept
                it fails, it is called off, or timeout  undone      kept

    Undoing calls off the present step and all later ones; those later are always refunded. Except after
    `cancelled`, the pod is then held for a while. The scope is reviewed again. A step whose turn comes more
    than FRESH_FOR after the admission is cancelled. Once a pod is released, `Surge` decides instead, and an
    eviction that is not sent or is refused goes back to WAITING. Undoing writes nothing: see `leftovers.py`.
    """

    def __init__(
        self,
        accounting: Accounting,
        now: Callable[[], float],
        observer: CommandObserver,
        on_work: Callable[[], None],
    ) -> None:
        self._accounting, self._now, self._observer, self._on_work = accounting, now, observer, on_work
        self._cluster, self._retries = accounting.cluster, accounting.state.retries
        self.outbox: deque[Command] = deque()
        self._progress: dict[Command, _Progress] = {}
        self._by_pod: dict[str, Command] = {}  # By the pod of the present step.
        self._timeouts: KeyedHeap[Command, float] = KeyedHeap()
        self._not_in_pdb_status: KeyedHeap[Reservation, float] = KeyedHeap()
        self._foreign_pod_changes = 0  # Changes to staying pods that were not our doing.
        self._waiting: dict[Command, None] = {}
        self._check_at = math.inf

    @property
    def due(self) -> float:
        replacements = self._accounting.replacements
        return min(
            self._timeouts.first(math.inf),
            self._not_in_pdb_status.first(math.inf),
            replacements.next_deadline,
            self._check_at,
        )

    @property
    def awaiting_replies(self) -> bool:
        return any(each.state is not State.BACKGROUND for each in self._progress.values())

    def action(self, command: Command) -> Action:
        """The request to send for a command from the outbox."""
        return command.step.actions[self._progress[command].done]

    def under_way(self) -> Iterator[tuple[Command, str]]:
        """Each command, with what its present step is doing."""
        for command, progress in list(self._progress.items()):
            if progress.state is State.WAITING:
                yield command, _RELEASED if progress.surge else _TAINTED
            else:
                yield command, _DOING.get(progress.state) or _SENDING[self.action(command)]

    def evicting(self) -> Iterator[Command]:
        """The commands whose eviction is about to be sent, or may have taken effect."""
        for command, progress in self._progress.items():
            if progress.state is not State.WAITING and self.action(command) is Action.EVICT:
                yield command

    def is_surging(self, uid: str) -> bool:
        """Whether a command stands for the release of this pod."""
        return (command := self._by_pod.get(uid)) is not None and command.step.route.surge

    def start(self, command: Command) -> None:
        assert command.owner.accounting is self._accounting and not self._accounting.dry_run
        self._progress[command] = _Progress(self._foreign_pod_changes)
        self._queue_step(command)

    def still_wanted(self, command: Command) -> bool:
        """Whether every remaining step still stands. It is asked just before each is sent.

        Pods, nodes, workloads, the policy and the recheckable holds are compared with the decision. PDBs and
        room are not: for those, FRESH_FOR bounds the decision's age.
        """
        progress, now = self._progress[command], self._now()
        if progress.outdated or command.owner.retired or command.owner.switched_off:
            return False
        if progress.surge:
            return self._is_running(command) and progress.surge.verdict(now) is None
        if now >= command.decided_at + FRESH_FOR:
            return False
        return all(self._stands(command, each.step, now) for each in command.pending)

    def expire_decisions(self, why: str) -> None:
        """Have what is not evicted yet decided again."""
        for command, progress in list(self._progress.items()):
            progress.outdated = why
            if progress.surge and progress.state is State.UNSURE:
                self.undo(command, why)  # Once the pod is put back, a late eviction fails its precondition.
        self._check_waiting(self._now())

    def prepared(self, command: Command) -> None:
        """Take note that the node was tainted; or that the pod was released, or may have been."""
        progress, action, now = self._progress[command], self.action(command), self._now()
        progress.done += 1
        if action is Action.SURGE:
            move = command.pending[0].move
            assert move
            progress.surge = Surge(command.owner, command.step, move, now)
        self._observer.prepared(command, action)
        self._wait(command, now + SCHEDULER_LAG * (action is Action.STEER))

    def accepted(self, command: Command) -> None:
        in_background, now = self._progress[command].state is State.BACKGROUND, self._now()
        reservation = self._end_step(command)
        reservation.settle(now)
        self._retries.forget(reservation.step.pod.uid)
        self._not_in_pdb_status.put(reservation, now + PDB_SHOWS_WITHIN)
        self._observer.evicted(command, reservation.step, in_background)
        if reservation.move and reservation.move.surging:
            self._accounting.replacements.confirmed(reservation.move, now)
        self._queue_step(command)

    def cancelled(self, command: Command) -> None:
        if self._progress[command].surge:
            self._wait(command, self._now() + SCHEDULER_LAG)
        else:
            self.undo(command, "the decision no longer stands")

    def postponed(self, command: Command, why: str) -> None:
        if self._progress[command].surge:
            self._try_again(command, why)
        else:
            self._hold_back(command, "unconfirmed", why)
            self.undo(command, why)

    def refused(
        self, command: Command, why: str, by_pdb: bool = False, retry_after: float | None = None
    ) -> None:
        self._observer.failed(command, command.step, why)
        if self._progress[command].surge:
            self._try_again(command, why)
        else:
            self._hold_back(command, pdbs.GUARD if by_pdb else "refused", why, retry_after)
            self.undo(command, why)

    def unsure(self, command: Command, why: str) -> None:
        self._await_watch(command, State.UNSURE, why)

    def gone(self, command: Command, why: str) -> None:
        # Until the watch agrees, the pod must not count as a ready replica again.
        self._await_watch(command, State.GONE, why)

    def evacuating(self, command: Command) -> None:
        self._observer.began_in_background(command, command.step)
        self._await_watch(command, State.BACKGROUND, "the background eviction did not end in time")

    def undo(self, command: Command, why: str = "", keep_charge: bool = False) -> None:
        """Call off the command's remaining steps, and give back all that they had reserved."""
        steps = [each.step for each in command.pending]
        progress = self._progress[command]
        keep_charge = keep_charge or progress.surge is not None  # A release has cost a pod's start.
        if progress.done:
            self._observer.called_off(command, steps[0], why)
        with self._accounting.changes.batch():
            present = self._end_step(command)
            while command.pending:
                command.pending.pop().release()
            if keep_charge:
                present.settle(self._now())
            present.release(refund=not keep_charge)
            del self._progress[command]
            self._accounting.changes.publish(CommandUndone(command, steps))

    def expire(self, now: float) -> None:
        for command, _ in self._timeouts.pop_until(now):
            progress = self._progress[command]
            if progress.state is State.GONE:
                self.refused(command, progress.problem)
            else:
                self._give_up(command, progress.problem)
        for reservation, _ in self._not_in_pdb_status.pop_until(now):
            reservation.release_pdb()
        self._accounting.replacements.expire(now)
        if now >= self._check_at:
            self._check_waiting(now)

    def observe(self, change: Change) -> None:
        """Take note of a change that a watch has reported."""
        if self._waiting:
            self._check_at = min(self._check_at, self._now() + CHECK_AFTER)
        if isinstance(change, PdbChange) and change.new:
            self._accounting.state.pdbs.observe(change.new)
            self._retries.observe(change.new)
        elif isinstance(change, WorkloadChange):
            self._accounting.replacements.recount(change.latest.key, self._now())
        elif isinstance(change, PodChange):
            uid, old = change.latest.uid, change.old
            self._accounting.replacements.follow(change, self._now())
            if old and old.presence is STAYING and self._accounting.overlay not in change.victim_in:
                self._foreign_pod_changes += 1
            if change.new is None:
                self._retries.forget(uid)
            if old and (command := self._by_pod.get(uid)):
                self._follow(command, old)

    def _stands(self, command: Command, step: Step, now: float) -> bool:
        owner, was, pod = command.owner, step.pod, self._cluster.pod(step.pod.uid)
        node = self._cluster.node(was.node)
        # Where one victim can spare another, so can a peer that someone else removes or changes.
        peers_changed = self._progress[command].foreign_pod_changes != self._foreign_pod_changes
        return (
            pod is not None
            and pod.presence is ADMITTED
            and (pod.node, pod.template, pod.status) == (was.node, was.template, was.status)
            and node is not None
            and node.has_rules_of(step.node)
            and owner.guards.still_allows(Request.about(pod, step.motive, now), step.route)
            and (
                not (peers_changed and owner.strategy.victims_interact and step.motive is Motive.MISPLACED)
                or bool(owner.strategy.violates_on_arrival(pod))
            )
        )

    def _queue_step(self, command: Command) -> None:
        if not command.pending:
            del self._progress[command]
            return
        before = self._progress[command]
        self._progress[command] = _Progress(before.foreign_pod_changes, outdated=before.outdated)
        self._by_pod[command.step.pod.uid] = command
        self._send(command)

    def _send(self, command: Command) -> None:
        self._progress[command].state = State.DECIDED
        self._waiting.pop(command, None)
        self.outbox.append(command)
        self._on_work()

    def _wait(self, command: Command, not_before: float) -> None:
        progress = self._progress[command]
        progress.state, progress.not_before = State.WAITING, not_before
        self._waiting[command] = None
        self._check_at = min(self._check_at, not_before)
        self._on_work()

    def _try_again(self, command: Command, why: str) -> None:
        progress = self._progress[command]
        progress.refusals += 1
        if progress.refusals < MOST_REFUSALS:
            self._wait(command, self._now() + 0.25 * 2**progress.refusals)
        else:
            self._put_back(command, PutBack(f"its eviction was refused: {why}"))

    def _check_waiting(self, now: float) -> None:
        self._check_at = now + CHECK_EVERY
        for command in list(self._waiting):
            self._check(command, self._progress[command], now)
        if not self._waiting:
            self._check_at = math.inf

    def _check(self, command: Command, progress: _Progress, now: float) -> None:
        if progress.outdated or command.owner.retired or command.owner.switched_off:
            why = "its strategy is switched off" if command.owner.switched_off else "the policy has changed"
            self.undo(command, progress.outdated or why)
            return
        if not self._is_running(command):
            self._skip_step(command)
            return
        node = self._cluster.nodes.get(command.step.pod.node)
        verdict = progress.surge.verdict(now) if progress.surge else None
        if isinstance(verdict, PutBack):
            self._put_back(command, verdict)
        elif now < progress.not_before:
            self._check_at = min(self._check_at, progress.not_before)
        elif verdict is None and (progress.surge or (node and node.steered)):
            self._send(command)
        elif not progress.surge and now > progress.not_before + SHOWS_WITHIN:
            self.postponed(command, "the watch has not shown our taint on its node")

    def _is_running(self, command: Command) -> bool:
        pod = self._cluster.pod(command.step.pod.uid)
        return pod is not None and pod.presence is not TERMINATING

    def _put_back(self, command: Command, verdict: PutBack) -> None:
        if verdict.futile and (surge := self._progress[command].surge):
            self._accounting.replacements.back_off(
                surge.move, f"the pod was put back, as {verdict.why}", self._now()
            )
        self._hold_back(command, "surge", f"it was put back, as {verdict.why}")  # With no back-off too.
        self.undo(command, verdict.why)

    def _end_step(self, command: Command) -> Reservation:
        del self._by_pod[command.step.pod.uid]
        self._timeouts.discard(command)
        self._waiting.pop(command, None)
        return command.pending.popleft()

    def _await_watch(self, command: Command, state: State, problem: str) -> None:
        progress = self._progress[command]
        progress.state, progress.problem = state, problem
        self._timeouts.put(command, self._now() + TIMEOUTS[state])
        self._follow(command, command.step.pod)  # The watch may have been quicker than the reply.

    def _follow(self, command: Command, before: Pod) -> None:
        state, pod = self._progress[command].state, self._cluster.pod(before.uid)
        if state is State.UNSURE and (pod is None or pod.presence is TERMINATING):
            self.accepted(command)
        elif state is State.UNSURE and pod and pod.template.marks.in_progress:
            self.evacuating(command)
        elif state is State.GONE and pod is None:
            self._skip_step(command)
        elif state is State.BACKGROUND:
            if pod is None or pod.status.phase == "Succeeded":
                self.accepted(command)
            elif pod.status.finished:
                self._give_up(command, "the pod failed during its background eviction")
            elif (
                before.template.marks.request_only > pod.template.marks.request_only
                or before.template.marks.in_progress > pod.template.marks.in_progress
            ):
                self._hold_back(command, "refused", "its background eviction was called off")
                self.undo(command, keep_charge=True)

    def _skip_step(self, command: Command) -> None:
        with self._accounting.changes.batch():
            reservation = self._end_step(command)
            reservation.release()
            self._observer.already_gone(command, reservation.step)
            self._queue_step(command)

    def _give_up(self, command: Command, why: str) -> None:
        self._hold_back(command, "refused", why)
        self._observer.failed(command, command.step, why)
        self.undo(command, why, keep_charge=True)

    def _hold_back(self, command: Command, guard: str, why: str, retry_after: float | None = None) -> None:
        if self._cluster.pod(command.step.pod.uid):
            self._retries.record(command.step.pod, guard, why, self._now(), retry_after)
