"""Runs commands, from their admission until the outcome of each step is known."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

import structlog

from reconciler.cluster.changes import Change, PdbChange, PodChange, PodWatchChange, WorkloadChange
from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.admission import admit_again, still_stands
from reconciler.disruption.command import Command, CommandObserver, CommandUndone
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps.base import Abort, Target, Write
from reconciler.guards import pdbs
from reconciler.model.pods import STAYING, TERMINATING, Pod

log = structlog.get_logger()

FRESH_FOR = 5.0  # A decision that could not be sent by then is made again.
PDB_SHOWS_WITHIN = 5.0  # After this long, a budget's status is taken to include an accepted eviction.
# Waiting commands are looked at this soon after any change, and this often for what only time changes.
CHECK_AFTER, CHECK_EVERY = 0.02, 1.0
RESEND_AFTER = 0.1  # A request that was withdrawn is looked at again after this long.
LONGEST_RETRY_AFTER = 10.0  # A group that is told to wait for longer is undone.
MOST_TRIES = 5  # A command that has begun is undone after this many tries for one pod.


class State(Enum):
    """How far a command's present step has got. CommandTracker has the table."""

    DECIDED = "about to be sent"
    WAITING = "waiting to try again"
    UNSURE = "waiting to see whether the eviction took effect"
    GONE = "waiting to see it gone"
    BACKGROUND = "being evicted in the background"


TIMEOUTS = {State.UNSURE: 3.0, State.GONE: 10.0, State.BACKGROUND: 600.0}


@dataclass(slots=True)
class _Run:
    """What the tracker knows of one command."""

    foreign_pod_changes: int  # This was the tracker's count at the command's admission.
    state: State = State.DECIDED
    problem: str = ""  # This is reported if the state times out.
    outdated: str = ""  # This says why the decision no longer stands, whatever the cluster shows.
    was_behind: bool = False  # It was decided on pods or owners that were behind, and has not been confirmed.
    is_confirmed: bool = False  # It was admitted again on pods that had just been read.
    has_evicted: bool = False
    is_delayed: bool = False  # The group has waited for a surge, or has had to try a request again.
    # The rest is about the pod whose turn it is.
    write: Write | None = None  # This is the latest that was made for it.
    not_before: float = 0.0
    tries: int = 0
    needs_admission: bool = False
    was_unsure: bool = False  # An eviction whose reply was lost may still take effect.

    @property
    def costly_write(self) -> Write | None:
        return self.write if self.write and self.write.is_costly else None

    @property
    def has_begun(self) -> bool:
        """Whether calling the command off now would leave a pod disrupted for nothing."""
        return self.has_evicted or self.costly_write is not None


class CommandTracker:
    """The state machine of every command that is really carried out.

    A command waits in `outbox` whenever it is a step's turn. The executor takes it from there, asks
    `still_wanted`, sends the step, and reports the reply by calling the method of one of these events.

    State       Event                                   Then        The pod's charge
    DECIDED     accepted                                next pod    kept
                cancelled, postponed: it was not sent   undone      refunded
                refused, or denied by a webhook         undone      refunded
                postponed or refused, once begun        WAITING
                unsure: the reply was lost              UNSURE
                gone: the server has no such pod        GONE
                has_left: a read shows it leaving       next pod    kept if a reply was lost, else refunded
                evacuating: a webhook took it over      BACKGROUND
                wrote: the step was a write             WAITING
    WAITING     the write has nothing left to wait for  DECIDED
                the write aborts, or the tries run out  undone      kept after a costly write, else refunded
    UNSURE      the watch shows the pod leaving         next pod    kept
                its operator marks it as leaving        BACKGROUND
                timeout                                 undone      kept: the request may yet take effect
                timeout, after a costly write           WAITING
    GONE        the watch shows the pod removed         next pod    refunded
                timeout                                 as refused
    BACKGROUND  the pod is removed or succeeds          next pod    kept
                it fails, it is called off, or timeout  undone      kept

    A step whose turn comes more than FRESH_FOR after the admission is cancelled. But a group that has lost a
    pod and has a premise goes on: after any delay, its other pods are admitted again before each one goes.

    While the pods are behind, nothing times out. The executor then reads the pods that a decision rests on,
    and has it made again by `confirm`.

    Undoing calls off all remaining steps, and the later pods are always refunded. Except after `cancelled`,
    the present pod is then held for a while. The scope is reviewed again. Undoing writes nothing: see
    `leftovers.py`.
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
        self._runs: dict[Command, _Run] = {}
        self._by_pod: dict[str, Command] = {}  # The key is the UID of the pod whose turn it is.
        self._timeouts: KeyedHeap[Command, float] = KeyedHeap()
        self._not_in_pdb_status: KeyedHeap[Reservation, float] = KeyedHeap()
        self._foreign_pod_changes = 0  # This counts the changes to staying pods that were not our doing.
        self._waiting: dict[Command, None] = {}
        self._check_at = math.inf

    @property
    def due(self) -> float:
        due = min(self._not_in_pdb_status.first(math.inf), self._check_at)
        if self._cluster.pods_are_behind:
            return due
        return min(due, self._timeouts.first(math.inf), self._accounting.replacements.next_deadline)

    @property
    def awaiting_replies(self) -> bool:
        return any(run.state is not State.BACKGROUND for run in self._runs.values())

    def under_way(self) -> Iterator[tuple[Command, str]]:
        """Each command, with what it is doing."""
        for command, run in list(self._runs.items()):
            if run.state is State.DECIDED:
                yield command, command.step.while_sending
            elif run.state is State.WAITING and run.write:
                yield command, run.write.while_waiting
            else:
                yield command, run.state.value

    def evicting(self) -> Iterator[Command]:
        """The commands whose eviction is about to be sent, or may have taken effect."""
        for command, run in self._runs.items():
            if run.state is not State.WAITING and not isinstance(command.step, Write):
                yield command

    def needs(self, target: Target) -> bool:
        """Whether a command is moving this pod, with this write."""
        command = self._by_pod.get(target.uid)
        return command is not None and target.kind.name in command.eviction.steps

    def start(self, command: Command) -> None:
        assert command.owner.accounting is self._accounting and not self._accounting.dry_run
        run = self._runs[command] = _Run(self._foreign_pod_changes)
        run.was_behind = self.needs_confirming(command)
        self._next_pod(command)

    def still_wanted(self, command: Command) -> bool:
        """Whether the decision on every remaining pod still stands. It is asked just before each request."""
        run, now = self._runs[command], self._now()
        if self._withdrawal(command):
            return False
        if write := run.costly_write:
            is_seen_running = self._is_running(command) and not self._cluster.pods_are_behind
            return is_seen_running and write.progress(now) is None
        peers_changed = run.foreign_pod_changes != self._foreign_pod_changes
        return now < command.decided_at + FRESH_FOR and all(
            still_stands(command.owner, each.eviction, peers_changed, now) for each in command.reservations
        )

    def needs_confirming(self, command: Command) -> bool:
        """Whether the decision may rest on pods or owners that were out of date."""
        run = self._runs[command]
        is_behind = run.was_behind or self._cluster.pods_are_behind or self.owners_to_read(command)
        return bool(is_behind) and not run.is_confirmed

    def owners_to_read(self, command: Command) -> set[str]:
        """The keys of the victims' owners whose watch is behind. A move that has begun needs none."""
        run, owners = self._runs[command], self._accounting.overlay.store.workloads
        if run.write or run.has_evicted:
            return set()
        return {key for each in command.requests for key in owners.behind_for(each.pod.template)}

    def confirm(self, command: Command) -> bool:
        """Admit the command again, on what has just been read. If that fails, undo it and return False."""
        run = self._runs[command]
        with self._accounting.changes.batch():
            if why := self._withdrawal(command) or admit_again(command, self._now()):
                self.undo(command, why)
                return False
        run.is_confirmed, run.was_behind = True, False
        run.foreign_pod_changes = self._foreign_pod_changes
        return True

    def sending(self, command: Command) -> None:
        """Take note that the eviction is about to be sent, so that a new pod may be its replacement."""
        if move := command.step.reservation.move:
            move.unsent = False

    def call_off_moves(self, why: str) -> None:
        """Call off each command that has made a write, or has more than one pod: it needs to see pods."""
        for command, run in list(self._runs.items()):
            if run.write or len(command.requests) > 1:
                self._expire(command, run, why)
        self._check_waiting(self._now())

    def expire_decisions(self, why: str, about: Callable[[Pod], bool] = lambda pod: True) -> None:
        """Have what is not evicted yet decided again, if the command is about such a pod."""
        for command, run in list(self._runs.items()):
            if any(about(each.pod) for each in command.requests):
                self._expire(command, run, why)
        self._check_waiting(self._now())

    def _expire(self, command: Command, run: _Run, why: str) -> None:
        run.outdated = why
        if run.costly_write and run.state is State.UNSURE:
            self.undo(command, why)  # Once the write is undone, a late eviction fails its precondition.

    def wrote(self, command: Command) -> None:
        """Take note that the present step's write was made, or for a costly one that it may have been."""
        write = command.steps.popleft()
        assert isinstance(write, Write)
        self._runs[command].write = write
        write.begin(self._now())
        self._observer.wrote(command, write)
        self._wait(command, write.lag)

    def accepted(self, command: Command) -> None:
        run, now = self._runs[command], self._now()
        run.has_evicted = True
        run.is_delayed |= run.costly_write is not None and self._can_be_admitted_again(command)
        reservation = self._end_turn(command)
        reservation.settle(now)
        self._retries.forget(reservation.eviction.pod.uid)
        self._not_in_pdb_status.put(reservation, now + PDB_SHOWS_WITHIN)
        self._observer.evicted(command, reservation.eviction, run.state is State.BACKGROUND)
        if reservation.move and reservation.move.surging:
            self._accounting.replacements.confirmed(reservation.move, now)
        self._next_pod(command)

    def cancelled(self, command: Command) -> None:
        run, is_late = self._runs[command], self._now() >= command.decided_at + FRESH_FOR
        if run.costly_write:
            self._wait(command, RESEND_AFTER)
        elif is_late and (run.write or self._can_be_admitted_again(command)):
            self.postponed(command, "its turn came too late")
        else:
            self.undo(command, "the decision no longer stands")

    def postponed(self, command: Command, why: str) -> None:
        self._not_done(command, "unconfirmed", why)

    def refused(
        self,
        command: Command,
        why: str,
        by_pdb: bool = False,
        retry_after: float | None = None,
        for_now: bool = False,
    ) -> None:
        """With `for_now`, the answer means "try again later", which a costly move does until its timeout."""
        self._observer.failed(command, command.eviction, why)
        run, timeout = self._runs[command], command.owner.spec.profile.moves.timeout
        if for_now and (write := run.costly_write) and self._now() < write.written_at + timeout:
            run.tries = min(run.tries, MOST_TRIES - 2)
        self._not_done(command, pdbs.GUARD if by_pdb else "refused", why, retry_after)

    def denied(self, command: Command, why: str) -> None:
        """Take note that an admission webhook has refused the present step's write."""
        assert isinstance(command.step, Write)
        if command.step.denied(why, self._now()):
            self._observer.failed(command, command.eviction, why)
            self.undo(command, why)
        else:
            self.refused(command, why)

    def unsure(self, command: Command, why: str) -> None:
        self._runs[command].was_unsure = True
        self._await_watch(command, State.UNSURE, why)

    def gone(self, command: Command, why: str) -> None:
        # Until the watch agrees, the pod must not count as a ready replica again.
        self._await_watch(command, State.GONE, why)

    def has_left(self, command: Command) -> None:
        """Go on to the next pod, since this one is leaving without a reply that says so."""
        if self._runs[command].was_unsure:
            self.accepted(command)
            return
        with self._accounting.changes.batch():
            self._observer.already_gone(command, command.eviction)
            self._end_turn(command).release()
            self._next_pod(command)

    def evacuating(self, command: Command) -> None:
        self._observer.began_in_background(command, command.eviction)
        self._await_watch(command, State.BACKGROUND, "the background eviction did not end in time")

    def undo(self, command: Command, why: str = "", keep_charge: bool = False) -> None:
        """Call off the command's remaining steps, and give back all that they had reserved."""
        run, reservations = self._runs.pop(command), command.reservations
        keep_charge = keep_charge or run.costly_write is not None
        if run.write:
            self._observer.called_off(command, command.eviction, why)
        elif run.has_evicted:
            log.info(
                "Leaving the rest of a group", pods=[str(each.eviction.pod) for each in reservations], why=why
            )
        with self._accounting.changes.batch():
            present = self._end_turn(command)
            command.steps.clear()
            for later in reversed(reservations[1:]):
                later.release()
            if keep_charge:
                present.settle(self._now())
            present.release(refund=not keep_charge)
            self._accounting.changes.publish(CommandUndone(command, [each.eviction for each in reservations]))

    def expire(self, now: float) -> None:
        for reservation, _ in self._not_in_pdb_status.pop_until(now):
            reservation.release_pdb()
        if not self._cluster.pods_are_behind:
            self._time_out(now)
        if now >= self._check_at:
            self._check_waiting(now)

    def _time_out(self, now: float) -> None:
        for command, _ in self._timeouts.pop_until(now):
            run = self._runs[command]
            if run.state is State.GONE or (run.state is State.UNSURE and run.costly_write):
                self.refused(command, run.problem)
            else:
                self._give_up(command, run.problem)
        self._accounting.replacements.expire(now)

    def observe(self, change: Change) -> None:
        """Take note of a change that a watch has reported."""
        if self._waiting:
            self._check_at = min(self._check_at, self._now() + CHECK_AFTER)
        if isinstance(change, PdbChange) and change.new:
            self._accounting.state.pdbs.observe(change.new)
            self._retries.observe(change.new)
        elif isinstance(change, PodWatchChange) and not self._cluster.pods_are_behind:
            self._accounting.replacements.resume(self._now())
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

    def _withdrawal(self, command: Command) -> str:
        """Why the command must end, whatever the cluster shows. It is empty if it need not."""
        if outdated := self._runs[command].outdated:
            return outdated
        if command.owner.switched_off:
            return "its strategy is switched off"
        return "the policy has changed" if command.owner.retired else ""

    def _can_be_admitted_again(self, command: Command) -> bool:
        """Whether it has lost a pod, and has a premise by which to tell that it should go on."""
        return self._runs[command].has_evicted and command.requests[0].proposal.premise is not None

    def _next_pod(self, command: Command) -> None:
        if not command.steps:
            del self._runs[command]
            return
        run = self._runs[command]
        run.write, run.tries, run.needs_admission, run.was_unsure = None, 0, run.is_delayed, False
        self._by_pod[command.eviction.pod.uid] = command
        if run.needs_admission:
            self._wait(command, 0.0)
        else:
            self._send(command)

    def _send(self, command: Command) -> None:
        run = self._runs[command]
        run.state, run.is_confirmed = State.DECIDED, False
        self._waiting.pop(command, None)
        self.outbox.append(command)
        self._on_work()

    def _wait(self, command: Command, seconds: float) -> None:
        run = self._runs[command]
        run.state, run.not_before = State.WAITING, self._now() + seconds
        self._waiting[command] = None
        self._check_at = min(self._check_at, run.not_before)
        self._on_work()

    def _not_done(self, command: Command, guard: str, why: str, retry_after: float | None = None) -> None:
        run = self._runs[command]
        run.tries += 1
        wait = max(0.25 * 2**run.tries, 0.0 if run.costly_write else retry_after or 0.0)
        if run.has_begun and run.tries < MOST_TRIES and wait <= LONGEST_RETRY_AFTER:
            if not run.costly_write and self._can_be_admitted_again(command):
                run.is_delayed = run.needs_admission = True
            self._wait(command, wait)
        elif write := run.costly_write:
            self._abort(command, write, Abort(f"its eviction was refused: {why}"))
        else:
            self._hold_back(command, guard, why, retry_after)
            self.undo(command, why)

    def _check_waiting(self, now: float) -> None:
        self._check_at = now + CHECK_EVERY
        for command in list(self._waiting):
            self._check(command, self._runs[command], now)
        if not self._waiting:
            self._check_at = math.inf

    def _check(self, command: Command, run: _Run, now: float) -> None:
        is_running = self._is_running(command)
        if (why := self._withdrawal(command)) and (is_running or not run.was_unsure):
            self.undo(command, why)
            return
        if not is_running:
            self.has_left(command)
            return
        progress = run.write.progress(now) if run.write else None
        if run.write and isinstance(progress, Abort):
            self._abort(command, run.write, progress)
        elif now < run.not_before:
            self._check_at = min(self._check_at, run.not_before)
        elif run.needs_admission:
            self._admit_again(command, run, now)
        elif progress is None:
            self._send(command)

    def _admit_again(self, command: Command, run: _Run, now: float) -> None:
        with self._accounting.changes.batch():
            if why := admit_again(command, now):
                self.undo(command, why)
            else:
                run.needs_admission, run.foreign_pod_changes = False, self._foreign_pod_changes
                if run.write and run.write.name not in command.eviction.steps:
                    run.write = None
                self._send(command)

    def _is_running(self, command: Command) -> bool:
        pod = self._cluster.pod(command.eviction.pod.uid)
        return pod is not None and pod.presence is not TERMINATING

    def _abort(self, command: Command, write: Write, abort: Abort) -> None:
        if self._cluster.pod(command.eviction.pod.uid):
            write.aborted(abort, self._now())
        self.undo(command, abort.why)

    def _end_turn(self, command: Command) -> Reservation:
        """Drop the remaining steps of the pod whose turn it is."""
        reservation = command.step.reservation
        while command.steps and command.step.reservation is reservation:
            command.steps.popleft()
        del self._by_pod[reservation.eviction.pod.uid]
        self._timeouts.discard(command)
        self._waiting.pop(command, None)
        return reservation

    def _await_watch(self, command: Command, state: State, problem: str) -> None:
        run = self._runs[command]
        run.state, run.problem = state, problem
        self._timeouts.put(command, self._now() + TIMEOUTS[state])
        self._follow(command, command.eviction.pod)  # The watch may have been quicker than the reply.

    def _follow(self, command: Command, before: Pod) -> None:
        state, pod = self._runs[command].state, self._cluster.pod(before.uid)
        if state is State.UNSURE and (pod is None or pod.presence is TERMINATING):
            self.accepted(command)
        elif state is State.UNSURE and pod and pod.template.marks.in_progress:
            self.evacuating(command)
        elif state is State.GONE and pod is None:
            self.has_left(command)
        elif state is State.BACKGROUND:
            if pod is None or pod.status.phase == "Succeeded":
                self.accepted(command)
            elif pod.status.finished:
                self._give_up(command, "the pod failed during its background eviction")
            elif _has_lost_a_mark(before, pod):
                self._hold_back(command, "refused", "its background eviction was called off")
                self.undo(command, keep_charge=True)

    def _give_up(self, command: Command, why: str) -> None:
        self._hold_back(command, "refused", why)
        self._observer.failed(command, command.eviction, why)
        self.undo(command, why, keep_charge=True)

    def _hold_back(self, command: Command, guard: str, why: str, retry_after: float | None = None) -> None:
        if self._cluster.pod(command.eviction.pod.uid):
            self._retries.record(command.eviction.pod, guard, why, self._now(), retry_after)


def _has_lost_a_mark(before: Pod, after: Pod) -> bool:
    """Whether an annotation that showed its background eviction has been removed."""
    old, new = before.template.marks, after.template.marks
    return (old.request_only and not new.request_only) or (old.in_progress and not new.in_progress)
