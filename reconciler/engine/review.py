"""One strategy instance's look at one scope. Every admission happens here."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.engine.findings import Age, Finding, Findings, Held
from reconciler.engine.flights import Eviction, Flights
from reconciler.engine.queue import Cause, Lane
from reconciler.engine.worker import Key
from reconciler.guards import marks, protections
from reconciler.guards.accounts import Accounts
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.pods import Pod
from reconciler.strategies.base import Verdict

TURN = Hold("turn", "a pod on another node goes first", "its turn")
QUIET_GUARDS = (protections.GUARD, marks.GUARD)


@dataclass
class Desk:
    """What all reviews share."""

    store: Store
    accounts: Accounts
    findings: Findings
    flights: Flights
    one_pass: bool
    overhear: Callable[["ScopeReview", Proposal], None] | None = None  # For `explain`.


class ScopeReview:
    def __init__(self, desk: Desk, key: Key, lane: Lane, cause: Cause, now: float, has_turn: bool = False):
        self.key, self.lane, self.cause, self.now = key, lane, cause, now
        self.found = Finding()
        self.next_look = math.inf
        self.place_in_line: tuple[tuple[Any, ...], Hold] | None = None
        self.again: tuple[Lane, Cause] | None = None  # It was touched while it ran.
        self.seconds = 0.0
        self._desk, self._worker, self.has_turn = desk, key[0], has_turn
        self._before = desk.findings.of(key)
        self._nowhere: dict[Hashable, Hold] = {}
        self._nowhere_version = -1
        self._heard: set[tuple[Hashable, str]] = set()
        self.steps = self._worker.strategy.review(key[1], self)

    def propose(self, proposal: Proposal) -> Verdict:
        pod, gate = proposal.pod, self._worker.gate
        if self._desk.overhear:
            self._desk.overhear(self, proposal)
        token = pod.uid if proposal.imbalance is None else proposal.imbalance
        since = self.since(token) if gate.rule.wait or gate.rule.balancing else self.now
        outcome = next(self.holds(proposal, since), None) or self._destination_in_turn(proposal)
        if not isinstance(outcome, Hold):
            self._desk.accounts.moves.judge(proposal, gate.rule.name, self.now)
            outcome = gate.backoff(pod, self.now) or outcome
        if isinstance(outcome, Hold):
            self._keep(proposal, outcome)
            return Verdict(outcome)
        self.found.ages.pop(pod.uid, None)
        node = self._desk.store.nodes[pod.node]
        self._desk.flights.admit(Eviction(proposal, self.key, node, outcome, self.cause, since, self.now))
        return Verdict(None, outcome)

    def holds(self, proposal: Proposal, since: float) -> Iterator[Hold]:
        """Everything but placement, which costs most and comes last."""
        gate = self._worker.gate
        yield from gate.standing(proposal.pod, self.now)
        if proposal.obstacle:
            yield proposal.obstacle
        if not self._desk.one_pass:
            yield from gate.waits(proposal, since, self.now)
        yield from gate.budgets(proposal.pod, self.now)

    def protected(self, pod: Pod) -> bool:
        # Gaining a protection changes a strategy's counts as much as losing one.
        self.wait_for(*self._worker.gate.protection_topics(pod))
        hold = next(self._worker.gate.protections(pod, self.now), None)
        if hold:
            self._await(hold)
        return hold is not None

    def since(self, token: Hashable, gap: float = 0) -> float:
        if token not in self.found.ages:
            age = self._before.ages.get(token)
            lapsed = age is None or (age.paused_at is not None and self.now > age.paused_at + age.gap)
            self.found.ages[token] = Age(self.now if age is None or lapsed else age.since, gap)
        return self.found.ages[token].since

    def rested_at(self, node: str) -> float | None:
        return self._desk.accounts.limits.frees_at(("rule", self._worker.rule.name, node), 1, self.now)

    def look_again(self, at: float) -> None:
        self.next_look = min(self.next_look, at)

    def wait_for(self, *wanted: Topic) -> None:
        for topic in wanted:
            if topic not in self.found.topics:
                self.found.topics.add(topic)
                self._desk.findings.subscribe(self.key, topic)

    def finish(self) -> Finding:
        """Carries over the ages that may have a break."""
        for token, age in self._before.ages.items():
            if age.gap and token not in self.found.ages:
                paused_at = self.now if age.paused_at is None else age.paused_at
                if self.now < paused_at + age.gap:
                    self.found.ages[token] = Age(age.since, age.gap, paused_at)
                    self.look_again(paused_at + age.gap)
        return self.found

    def _destination_in_turn(self, proposal: Proposal) -> str | Hold | None:
        """A pod with nowhere to go needs no turn, which would cost its scope a review for each."""
        turn = self._turn(proposal)
        if turn and self.place_in_line:
            return turn
        outcome = self._destination(proposal)
        return outcome if isinstance(outcome, Hold) else turn or outcome

    def _turn(self, proposal: Proposal) -> Hold | None:
        """A fresh change is acted on at once; other work queues up by rank first."""
        worker = self._worker
        if proposal.rank is None or (self.lane is Lane.FRESH and not worker.strategy.contested):
            return None
        waiting = self.place_in_line is not None or not self.has_turn
        return TURN if waiting or worker.line.has_better(proposal.rank) else None

    def _destination(self, proposal: Proposal) -> str | Hold | None:
        """Replicas with the same goal get the same refusal, so it is worked out once."""
        if self._nowhere_version != self._desk.store.version:
            self._nowhere_version = self._desk.store.version
            self._nowhere.clear()
        pod = proposal.pod
        alike = pod.template, pod.status.finished, proposal.goal or pod.node
        outcome = self._nowhere.get(alike) or self._worker.gate.destination(proposal)
        if isinstance(outcome, Hold):
            self._nowhere[alike] = outcome
        return outcome

    def _keep(self, proposal: Proposal, hold: Hold) -> None:
        pod = proposal.pod
        self.wait_for(topics.about("held on", pod.node))
        if (hold is TURN or hold.in_line) and hold.until != math.inf:
            self.place_in_line = self.place_in_line or (proposal.rank or (self.now,), hold)
        else:
            self._await(hold)
        if hold is TURN:
            if before := self._before.holds.get(pod.uid):
                self.found.holds[pod.uid] = before
            return
        quiet = hold.guard in QUIET_GUARDS
        if proposal.imbalance is not None:
            quiet = quiet or (proposal.imbalance, hold.guard) in self._heard
            self._heard.add((proposal.imbalance, hold.guard))
        self.found.holds[pod.uid] = Held(
            pod, self._worker, proposal.reason, hold, self.cause.trigger, self.now, quiet
        )

    def _await(self, hold: Hold) -> None:
        self.wait_for(*hold.wakes)
        if hold.until is not None:
            self.look_again(hold.until)
