"""The decision loop's state. It is synchronous: whoever drives it calls `step` when `due`."""

import math
from collections.abc import Callable, Iterable, Sequence

from reconciler.cluster import topics
from reconciler.cluster.changes import Change, Field
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.engine.findings import NOTHING_FOUND, Age, Findings
from reconciler.engine.flights import Eviction, Flights
from reconciler.engine.queue import Cause, KeyedHeap, Lane, WorkQueue
from reconciler.engine.report import Report
from reconciler.engine.review import TURN, Desk, ScopeReview
from reconciler.engine.router import Router
from reconciler.engine.worker import Key, Worker, pair_up
from reconciler.guards.accounts import Accounts
from reconciler.model.nodes import Node
from reconciler.model.pods import BOOKED, Pod
from reconciler.placement.search import Placement
from reconciler.policy.policy import Policy

SLICE = 0.01  # A review that runs longer is paused at its next `yield`.
LONGEST_PAUSE = 30.0  # Well above any wait in a queue, or a long review might never end.
OVERDUE = 2.0  # Work that has waited this long gets every fourth step, whatever its lane.
COSTLY = 0.02  # Balancing that takes longer then rests, so that churn cannot make it run back to back.
REST_FACTOR, LONGEST_REST = 9, 30.0
WISH_REST = 0.02  # For each scope that new room woke: in a full cluster, most find it taken again.
MAX_OUTBOX = 256
LANES = tuple(Lane)


class Engine:
    def __init__(
        self, store: Store, now: Callable[[], float], report: Report, window: float, one_pass: bool = False
    ) -> None:
        self.store, self.now, self.report = store, now, report
        self.policy = Policy()
        self.workers: list[Worker] = []
        self.accounts = Accounts(store, math.inf if one_pass else window)
        self.placement = Placement(store)
        self.findings = Findings()
        self.flights = Flights(store, self.accounts, now, report)
        self.desk = Desk(store, self.accounts, self.findings, self.flights, one_pass)
        self.queue: WorkQueue[Key] = WorkQueue()
        self.timers: KeyedHeap[Key] = KeyedHeap()
        self.started = False
        self.on_work: Callable[[], None] = lambda: None
        self._router = Router(store, self.findings)
        self._running: dict[Key, ScopeReview] = {}
        self._lines: dict[Worker, None] = {}  # Those whose line may have someone in it.
        self._unqueued: dict[Worker, Cause] = {}  # Those whose full review has yet to be queued.
        self._survey_at = math.inf
        self._wishes_at = 0.0
        self._steps = 0
        self._advancing = False
        self.flights.retries = not one_pass
        self.flights.on_undone = self._undone
        self.flights.on_budget_freed = lambda namespace: self._wake(
            [topics.about("budgets", namespace)], "retry"
        )
        self.accounts.moves.breaks_rule = self._breaks_rule

    def listen(self) -> None:
        """Follow the store's changes from here on. The first list needs no listener."""
        self.store.listener = self._changed
        if self.flights.background_evictions:
            for pod in list(self.store.pods.values()):
                self.flights.adopt(pod)

    def set_policy(self, policy: Policy) -> None:
        """An unchanged instance keeps its holds and ages. It is reviewed only if the settings changed."""
        same_settings = policy.settings == self.policy.settings
        self.policy = policy
        self.accounts.backoffs.settings = policy.settings.guards.backoff
        self.flights.max_total = policy.settings.max_total
        before, self.workers = set(self.workers), []
        for instance, kept in pair_up(policy.instances, before):
            self.workers.append(kept or Worker(instance, self.store, self.accounts, self.placement))
        changed = [worker for worker in self.workers if worker not in before or not same_settings]
        for worker in changed:
            worker.configure(policy.settings)
        retired = before.difference(self.workers)
        for worker in retired:
            worker.retired = True
            self.report.retired(worker)
        self._forget(retired)
        self._abandon(set(changed))
        self._router.set_workers(self.workers)
        if not same_settings:
            self.flights.expire_decisions()
        if self.started:
            self._review_all(changed, "policy")

    def start(self, trigger: str = "start") -> None:
        """Review everything, and from then on what changes."""
        self.started = True
        self._review_all(self.workers, trigger)

    def stop(self) -> None:
        """Become a standby. Ages start afresh, since nobody watches them meanwhile."""
        self.started = False
        self._forget(set(self.workers))
        self.queue = WorkQueue()
        self.flights.expire_decisions()

    @property
    def due(self) -> float:
        """When `step` next has something to do."""
        wishes = self._wishes_at if self._router.changed_nodes else math.inf
        chores = (
            self.timers.first(),
            self.flights.due,
            self.accounts.moves.next_deadline,
            self._survey_at,
            wishes,
            0.0 if self._unqueued else math.inf,
        )
        due: float = min(*chores, *(due for due, _ in self._sources()))
        return due

    def step(self) -> bool:
        """Run one review, or pause it when time is up. False if none is due."""
        now = self.now()
        self._chores(now)
        if self._unqueued:  # Before any review, so that balancing cannot overtake enforcement.
            self._queue_scopes(next(iter(self._unqueued)), now)
            return True
        ready = [source for source in self._sources() if source[0] <= now]
        if not ready:
            return False
        self._steps += 1
        longest = min(ready, key=lambda source: source[0])
        _, source = longest if self._steps % 4 == 0 and longest[0] < now - OVERDUE else ready[0]
        if isinstance(source, Lane):
            key, cause = self.queue.pop(source)
            lane = source
        elif first := next((r for k, r in self._running.items() if k[0] is source and r.has_turn), None):
            key, lane, cause = first.key, first.lane, first.cause  # Its next victim may outrank the line's.
            self.queue.discard(key)
        else:
            scope, cause = source.line.pop()
            key, lane = (source, scope), Lane.BALANCE if source.balancing else Lane.BULK
        if not key[0].retired:
            if (paused := self._running.get(key)) and now > paused.now + LONGEST_PAUSE:
                self._drop(paused)  # What it worked out before the pause is too old to act on.
            review = self._running.get(key) or self.begin(key, lane, cause, has_turn=source is key[0])
            if not self.advance(review, SLICE):
                self.queue.put_now(key, review.lane, cause, self.now())
        return True

    def begin(self, key: Key, lane: Lane, cause: Cause, has_turn: bool) -> ScopeReview:
        self.queue.discard(key)
        key[0].line.step_out(key[1])
        review = self._running[key] = ScopeReview(self.desk, key, lane, cause, self.now(), has_turn)
        return review

    def advance(self, review: ScopeReview, seconds: float) -> bool:
        """Run the review for about this long. True if it has ended."""
        began = review.now = self.now()
        self._advancing = True
        for _ in review.steps:
            review.now = self.now()
            if review.now - began > seconds or (
                len(self.flights.outbox) >= MAX_OUTBOX and seconds < math.inf
            ):
                review.seconds += review.now - began
                self._advancing = False
                return False
        self._advancing = False
        review.seconds += self.now() - began
        self._finish(review)
        return True

    def survey(self) -> None:
        """Say once which instances can do nothing, and once that they can again."""
        self._survey_at = math.inf
        for worker in self.workers:
            if (obstacle := worker.strategy.obstacle()) != worker.obstacle:
                worker.obstacle = obstacle
                self.report.cannot_act(worker, obstacle)

    def tidy(self) -> None:
        """Release what only time makes useless. It reviews nothing, and a standby needs it too."""
        now = self.now()
        self.accounts.limits.expire(now)
        self.accounts.backoffs.expire(now)
        self.placement.room.refresh()
        self.store.node_index.tidy()
        self.store.templates.tidy()
        for worker in self.workers:
            worker.rests = {scope: until for scope, until in worker.rests.items() if until > now}

    def _sources(self) -> Sequence[tuple[float, Lane | Worker]]:
        """Where work waits and since when, most urgent first."""
        if not self.started or len(self.flights.outbox) >= MAX_OUTBOX:
            return []
        lanes = [(self.queue.due(lane), lane) for lane in LANES]
        if not self._lines:
            return lanes
        self._lines = {worker: None for worker in self._lines if worker.line.due < math.inf}
        enforcing = [(worker.line.due, worker) for worker in self._lines if not worker.balancing]
        balancing = [(worker.line.due, worker) for worker in self._lines if worker.balancing]
        return [*lanes[:2], *enforcing, lanes[2], *balancing]

    def _chores(self, now: float) -> None:
        self.flights.expire(now)
        if relieved := self.accounts.moves.expire(now):
            self._wake([topics.about("workload", name) for name in relieved], "timer")
        for key, at in self.timers.pop_until(now):
            self._touch(key, Lane.BULK, Cause("timer", at), now)
        if self._router.changed_nodes and now >= self._wishes_at:
            granted = dict.fromkeys(self._router.granted())
            self._touch_all(granted, Cause("room", now))
            asking = (self.now() - now) * (REST_FACTOR + 1)
            self._wishes_at = now + min(LONGEST_REST, max(0.02, asking, len(granted) * WISH_REST))
        if now >= self._survey_at:
            self.survey()

    def _finish(self, review: ScopeReview) -> None:
        key, now = review.key, self.now()
        worker, scope = key
        del self._running[key]
        worker.line.reviewed(scope)
        news = self.findings.replace(key, review.finish(), now)
        if review.next_look < math.inf:
            self.timers.put(key, review.next_look)
        else:
            self.timers.discard(key)
        if worker.balancing and review.seconds > COSTLY and not self.desk.one_pass:
            worker.rests[scope] = now + min(LONGEST_REST, review.seconds * REST_FACTOR)
        if review.place_in_line:
            self._join_line(review, now)
        self.report.reviewed(worker, review.cause.trigger, review.seconds)
        for held in news:
            self.report.held(held)
        if review.again:
            self._touch(key, *review.again, now)

    def _join_line(self, review: ScopeReview, now: float) -> None:
        assert review.place_in_line
        (worker, scope), (rank, hold) = review.key, review.place_in_line
        self._lines[worker] = None
        if hold is TURN:
            worker.line.give_way(scope, rank, review.cause, now)
        else:
            until = max(hold.until or now, worker.rests.get(scope, 0.0))
            uninformed = worker.line.wait(scope, rank, review.cause, until)
            self._touch_all([(worker, other) for other in uninformed], review.cause)

    def _changed(self, change: Change) -> None:
        now, kind = self.now(), type(change.latest)
        if kind is Pod and change.latest.presence is not BOOKED:
            self.accounts.moves.follow(change, now)
            self.flights.observe_pod(change)
        elif change.fields[0] is Field.BUDGET:
            self.flights.observe_budget(change)
        if not self.started:
            return
        if kind is Node:
            self._survey_at = min(self._survey_at, now + 0.25)
        for key, field in self._router.triggered(change):
            self._touch(key, Lane.FRESH, Cause(field, now), now)
        if woken := self._router.woken(change, self._running.__contains__):
            self._touch_all(woken, Cause(change.fields[0], now))
        most = 10_000 + 2 * len(self.workers) * (len(self.store.pods) + len(self.store.nodes))
        if len(self.queue) > most and not self._advancing:
            # Mostly scopes that have come and gone while we could not act.
            self._abandon(set(self.workers))
            self.queue = WorkQueue()
            self._review_all(self.workers, "backlog")
        self.on_work()

    def _breaks_rule(self, rule: str, pod: Pod) -> bool:
        workers = (worker for worker in self.workers if worker.rule.name == rule)
        node = self.store.nodes.get(pod.node)
        return node is not None and any(
            w.strategy.is_source(node) and w.strategy.breaks(pod) for w in workers
        )

    def _undone(self, eviction: Eviction, wakes: list[Topic]) -> None:
        now = self.now()
        for worker in self._lines:
            worker.line.reopen(now)
        # A paused review joins its line only when it ends, with the wait that it was told before.
        joining = [key for key, review in self._running.items() if review.place_in_line]
        self._touch_all(joining, Cause("retry", now))
        self._wake(wakes, "retry")
        if self.started and not eviction.worker.retired:
            self.findings.resume_age(eviction.key, eviction.pod.uid, Age(eviction.since))
            if paused := self._running.get(eviction.key):
                paused.found.ages[eviction.pod.uid] = Age(eviction.since)
            self._touch_all([eviction.key], eviction.cause)
        self.on_work()

    def _wake(self, wanted: Iterable[Topic], trigger: str) -> None:
        self._touch_all(self._router.waiting_for(wanted), Cause(trigger, self.now()))

    def _touch_all(self, keys: Iterable[Key], cause: Cause) -> None:
        now = self.now()
        for key in keys:
            self._touch(key, Lane.BULK, cause, now)

    def _touch(self, key: Key, lane: Lane, cause: Cause, now: float) -> None:
        worker = key[0]
        if worker.balancing:
            lane = Lane.BALANCE
        if review := self._running.get(key):
            review.again = min(review.again or (lane, cause), (lane, cause), key=lambda touch: touch[0])
        elif self.started:
            self.queue.touch(key, lane, cause, now, worker.rests.get(key[1], 0.0) if worker.rests else 0.0)

    def _review_all(self, workers: list[Worker], trigger: str) -> None:
        self._survey_at = now = self.now()
        self._unqueued |= dict.fromkeys(workers, Cause(trigger, now))
        self.on_work()

    def _queue_scopes(self, worker: Worker, now: float) -> None:
        """One worker a step: all at once would stall a large cluster's watches."""
        cause, lane = self._unqueued.pop(worker), Lane.BALANCE if worker.balancing else Lane.BULK
        found = [scope for owner, scope in self.findings.by_key if owner is worker]
        for scope in (*worker.strategy.scopes(), *found):
            self.queue.put_now((worker, scope), lane, cause, now)

    def _abandon(self, workers: set[Worker]) -> None:
        for review in [review for key, review in self._running.items() if key[0] in workers]:
            self._drop(review)

    def _drop(self, review: ScopeReview) -> None:
        del self._running[review.key]
        review.key[0].line.reviewed(review.key[1])
        self.findings.unsubscribe(review.key, review.found.topics - self.findings.of(review.key).topics)

    def _forget(self, workers: set[Worker]) -> None:
        if not workers:
            return
        self._abandon(workers)
        for key in [key for key in self.findings.by_key if key[0] in workers]:
            self.findings.replace(key, NOTHING_FOUND, self.now())
        for key in [key for key in self.timers if key[0] in workers]:
            self.timers.discard(key)
        for worker in workers:
            worker.line.clear()
            self._unqueued.pop(worker, None)
