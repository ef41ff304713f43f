"""Evictions from their admission until their outcome is known."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from reconciler.cluster import topics
from reconciler.cluster.changes import Change
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.engine.queue import Cause, KeyedHeap
from reconciler.engine.report import Report
from reconciler.engine.worker import Key, Worker
from reconciler.guards import budgets
from reconciler.guards.accounts import Accounts
from reconciler.guards.holds import Hold, Proposal
from reconciler.guards.limits import TEAMS, Charge
from reconciler.model.nodes import Node
from reconciler.model.pods import ADMITTED, STAYING, TERMINATING, Pod

FRESH_FOR = 5.0  # A decision that could not be sent by then is made again.
UNSURE_FOR = 3.0
BACKGROUND_FOR = 600.0
BUDGET_SHOWS_WITHIN = 5.0
LONGEST_RETRY = 300.0


class Stage(Enum):
    DECIDED = auto()
    UNSURE = auto()  # The reply was lost; the watch will tell.
    BACKGROUND = auto()


@dataclass(slots=True, eq=False)
class Eviction:
    proposal: Proposal
    key: Key
    node: Node
    destination: str | None
    cause: Cause
    since: float  # When the violation was first seen.
    at: float
    stage: Stage = Stage.DECIDED
    problem: str = ""
    outdated: bool = False
    earlier: Charge | None = None  # Of a request for the same pod that may yet take effect.
    upsets: int = 0

    @property
    def pod(self) -> Pod:
        return self.proposal.pod

    @property
    def worker(self) -> Worker:
        return self.key[0]


class Flights:
    def __init__(self, store: Store, accounts: Accounts, now: Callable[[], float], report: Report) -> None:
        self._store, self._accounts, self._now, self._report = store, accounts, now, report
        self.open: dict[str, Eviction] = {}
        self.outbox: deque[Eviction] = deque()
        self.background_evictions = False
        self.retries = True
        self.max_total: int | None = None
        self.on_undone: Callable[[Eviction, list[Topic]], None] = lambda eviction, wakes: None
        self.on_budget_freed: Callable[[str], None] = lambda namespace: None
        self._deadlines: KeyedHeap[str] = KeyedHeap()
        self._unshown: KeyedHeap[tuple[str, str]] = KeyedHeap()
        self._adopted: set[str] = set()  # Background evictions that another process began.
        self._rehearsed: set[str] = set()
        self._upsets = 0  # Changes to staying pods that were not our doing.

    @property
    def due(self) -> float:
        due: float = min(self._deadlines.first(), self._unshown.first())
        return due

    @property
    def awaiting_replies(self) -> bool:
        return any(each.stage is not Stage.BACKGROUND for each in self.open.values())

    def admit(self, eviction: Eviction) -> None:
        accounts, pod, rule = self._accounts, eviction.pod, eviction.worker.rule
        team = rule.profile.team is not None
        eviction.earlier, eviction.upsets = accounts.limits.charges.get(pod.uid), self._upsets
        accounts.limits.charge(Charge(pod.uid, pod.node, pod.namespace, rule.name, team))
        accounts.rate.take()
        accounts.team_rate.take(team)
        accounts.budgets.charge(pod)
        self.open[pod.uid] = eviction
        self._store.admit(pod.uid)
        accounts.moves.start(eviction.proposal, rule.name, eviction.destination, eviction.at)
        self.outbox.append(eviction)

    def still_wanted(self, eviction: Eviction) -> bool:
        """Whether all that the decision rested on is as it was. Asked just before sending."""
        was, now = eviction.pod, self._now()
        pod, strategy = self._store.pods.get(was.uid), eviction.worker.strategy
        return (
            pod is not None
            and pod.presence is ADMITTED
            and (pod.template, pod.status) == (was.template, was.status)
            and self._store.nodes.get(pod.node) == eviction.node
            and not (eviction.outdated or eviction.worker.retired)
            and now < eviction.at + FRESH_FOR
            and not any(eviction.worker.gate.standing(was, now))
            # Where one victim can spare another, so can a peer that goes by itself.
            and (not strategy.contested or eviction.upsets == self._upsets or strategy.breaks(pod))
        )

    def expire_decisions(self) -> None:
        """What is not sent yet must be decided again: the settings or the leader have changed."""
        for eviction in self.open.values():
            eviction.outdated = True

    def accepted(self, eviction: Eviction) -> None:
        pod, now = eviction.pod, self._now()
        self._close(eviction)
        self._accounts.limits.settle(pod.uid, now)
        self._accounts.refusals.pop(pod.uid, None)
        self._unshown.put((pod.uid, pod.namespace), now + BUDGET_SHOWS_WITHIN)
        self._report.evicted(eviction)

    def rehearsed(self, eviction: Eviction) -> None:
        """A dry run: the pod counts as gone for good, and its booking as a ready replacement."""
        self.accepted(eviction)
        self._accounts.moves.forget(eviction.pod)
        self._rehearsed.add(eviction.pod.uid)
        self._accounts.budgets.release(eviction.pod.uid)
        self.on_budget_freed(eviction.pod.namespace)  # It wakes maxUnavailable's holds too.

    def cancelled(self, eviction: Eviction) -> None:
        """It was never sent."""
        self._undo(eviction, refund=True)

    def postponed(self, eviction: Eviction, why: str) -> None:
        """It was never sent, and trying again at once would be no use."""
        self._hold_back(eviction, "unconfirmed", why, None)
        self._undo(eviction, refund=True)

    def refused(self, eviction: Eviction, why: str, by_budget: bool, retry_after: float | None) -> None:
        self._hold_back(eviction, budgets.GUARD if by_budget else "refused", why, retry_after)
        self._undo(eviction, refund=True)
        self._report.failed(eviction, why)

    def unsure(self, eviction: Eviction, why: str) -> None:
        eviction.problem = why
        self._await_watch(eviction, Stage.UNSURE, UNSURE_FOR)

    def evacuating(self, eviction: Eviction, why: str) -> None:
        if not self.background_evictions or not eviction.pod.template.marks.request_only:
            self.refused(eviction, why, False, None)
            return
        eviction.problem = "the background eviction did not end in time"
        self._report.began_in_background(eviction)
        self._await_watch(eviction, Stage.BACKGROUND, BACKGROUND_FOR)

    def expire(self, now: float) -> None:
        for uid, _ in self._deadlines.pop_until(now):
            self._give_up(self.open[uid], self.open[uid].problem)
        for (uid, namespace), _ in self._unshown.pop_until(now):
            self._free_budget(uid, namespace)

    def observe_pod(self, change: Change) -> None:
        pod: Pod = change.latest
        if change.old and change.old.presence is STAYING and pod.presence is not ADMITTED:
            self._upsets += 1
        if change.new is None:
            self._accounts.refusals.pop(pod.uid, None)
            if pod.uid in self._rehearsed:
                self._rehearsed.remove(pod.uid)
                self._store.unbook(pod.uid)
        if eviction := self.open.get(pod.uid):
            self._follow(eviction, change.old)
        elif self.background_evictions:
            self.adopt(pod, gone=change.new is None)

    def observe_budget(self, change: Change) -> None:
        """A budget's refusal stands only until the budget has room again."""
        if not change.new:
            return
        self._accounts.budgets.observe(change.new)
        refusals = self._accounts.refusals
        if self.retries and change.new.allowed > 0:
            for uid, (hold, tries) in refusals.items():
                if (
                    hold.guard == budgets.GUARD
                    and topics.about("budgets", change.new.namespace) in hold.wakes
                ):
                    pod = self._store.pods[uid]
                    if change.new.selector.matches(pod.template.labels):
                        refusals[uid] = hold._replace(until=0.0), tries

    def adopt(self, pod: Pod, gone: bool = False) -> None:
        """Count a background eviction that is under way, though we did not begin it."""
        marks = pod.template.marks
        under_way = marks.request_only and marks.in_progress and not pod.status.finished and not gone
        if under_way and pod.presence is STAYING and pod.uid not in self._adopted:
            self._adopted.add(pod.uid)
            self._charge_adopted(pod)
            self._store.admit(pod.uid)
        elif not under_way and pod.uid in self._adopted:
            self._adopted.remove(pod.uid)
            self._accounts.limits.settle(pod.uid, self._now())
            self._store.take_back(pod.uid)

    def _charge_adopted(self, pod: Pod) -> None:
        """Anyone can write the annotations, so they use only the teams' half of the total limit."""
        limits = self._accounts.limits
        if ours := limits.charges.get(pod.uid):
            limits.charge(replace(ours, at=math.inf))
        elif self.max_total is None or not limits.frees_at(TEAMS, self.max_total // 2, self._now()):
            limits.charge(Charge(pod.uid, pod.node, pod.namespace, "", team=True))

    def _await_watch(self, eviction: Eviction, stage: Stage, seconds: float) -> None:
        eviction.stage = stage
        self._deadlines.put(eviction.pod.uid, self._now() + seconds)
        self._follow(eviction, eviction.pod)  # The watch may have been quicker than the reply.

    def _follow(self, eviction: Eviction, before: Pod) -> None:
        pod = self._store.pods.get(eviction.pod.uid)
        if eviction.stage is Stage.UNSURE and (pod is None or pod.presence is TERMINATING):
            self.accepted(eviction)
        elif eviction.stage is Stage.BACKGROUND:
            if pod is None or pod.status.phase == "Succeeded":
                self.accepted(eviction)
            elif pod.status.finished:
                self._give_up(eviction, "the pod failed during its background eviction")
            elif (
                not pod.template.marks.request_only
                or before.template.marks.in_progress > pod.template.marks.in_progress
            ):
                self._hold_back(eviction, "refused", "its background eviction was called off", None)
                self._undo(eviction, refund=False)

    def _give_up(self, eviction: Eviction, why: str) -> None:
        """The request may yet take effect, so it keeps its place in the limits."""
        self._hold_back(eviction, "refused", why, None)
        self._undo(eviction, refund=False)
        self._report.failed(eviction, why)

    def _hold_back(self, eviction: Eviction, guard: str, why: str, retry_after: float | None) -> None:
        pod, refusals = eviction.pod, self._accounts.refusals
        if pod.uid not in self._store.pods:
            return
        tries = refusals[pod.uid][1] + 1 if pod.uid in refusals else 0
        wait = (
            min(LONGEST_RETRY, max(retry_after or 0, 0.5 * 2 ** min(tries, 10))) if self.retries else math.inf
        )
        wakes = (topics.about("budgets", pod.namespace),) if guard == budgets.GUARD else ()
        refusals[pod.uid] = Hold(guard, why[:500], "the next try", self._now() + wait, wakes), tries

    def _undo(self, eviction: Eviction, refund: bool) -> None:
        accounts, pod = self._accounts, eviction.pod
        self._close(eviction)
        wakes = [topics.about("workload", pod.template.workload), topics.about("budgets", pod.namespace)]
        if not refund:
            accounts.limits.settle(pod.uid, self._now())
        elif charge := accounts.limits.refund(pod.uid):
            wakes += [topics.about("limit", counter) for counter in charge.counters()]
            accounts.rate.take(-1)
            accounts.team_rate.take(-charge.team)
            if eviction.earlier:
                accounts.limits.charge(eviction.earlier)
        accounts.budgets.release(pod.uid)
        accounts.moves.undo(pod)
        self._store.take_back(pod.uid)
        self.on_undone(eviction, wakes)

    def _free_budget(self, uid: str, namespace: str) -> None:
        if self._accounts.budgets.release(uid):
            self.on_budget_freed(namespace)

    def _close(self, eviction: Eviction) -> None:
        del self.open[eviction.pod.uid]
        self._deadlines.discard(eviction.pod.uid)
