"""Decides which scope is reviewed next."""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from operator import attrgetter

from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.admission import OUTRANKED
from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.cooldown import Cooldown
from reconciler.engine.queue import DEBOUNCE, Lane, WorkQueue
from reconciler.engine.ranked_queue import RankedWaitQueue
from reconciler.engine.review import ScopeReview, Work

OVERDUE = 2.0  # Work that has waited this long gets every fourth step, whatever its lane.
LONGEST_SUSPENSION = 30.0  # This is well above any wait in a queue, or a long review might never end.
# This keeps churn from making a costly balancing review run back to back.
BALANCE_COOLDOWN = Cooldown(factor=9, longest=30.0, free_up_to=0.02)
# An eviction takes many turns of the event loop, and must not wait for a balancing step at each of them.
LONG_STEP = 0.005  # After a balancing step of this many seconds,
GAP = 0.002  # the watches and timers get a fifth as long, and at least this.
# The next step then waits for fresh enforcement, and for its requests, but for no longer than these.
GIVES_WAY_TO_REVIEWS, GIVES_WAY_TO_REQUESTS = 0.01, 0.1
REQUEST_TAKES = 0.05

_LANES = tuple(Lane)
_INSTANCE = attrgetter("instance")


class ReviewScheduler:
    """The scopes that wait for a review or are in one, and the order in which they are served.

    The order is: fresh enforcement, bulk enforcement, the same for teams, balancing, and trials. An
    instance's ranked queue comes right after its own scopes in its lane. A suspended review waits in `queue`
    like any other scope. A scope that is touched during its review is reviewed once more afterwards.
    """

    def __init__(self, cooldowns: bool) -> None:
        self.queue: WorkQueue[ScopeKey] = WorkQueue(_INSTANCE)
        self.running: dict[ScopeKey, ScopeReview] = {}  # These have begun, and all but one are suspended.
        self.ranked: defaultdict[StrategyInstance, RankedWaitQueue] = defaultdict(RankedWaitQueue)
        self._timers: KeyedHeap[ScopeKey, float] = KeyedHeap()
        self._with_ranked_waits: list[StrategyInstance] = []  # Their ranked queue may not be empty.
        self._cooldowns = cooldowns
        self._cooldown_until: dict[ScopeKey, float] = {}
        self._steps = 0
        self._urgent_until = 0.0

    @property
    def next_timer(self) -> float:
        return self._timers.first(math.inf)

    def next_review(self, only_enforcing: bool) -> float:
        return min(due for due, _ in self._served(only_enforcing))

    def _served(self, only_enforcing: bool) -> list[tuple[float, Lane | StrategyInstance]]:
        last = Lane.TEAM_BULK if only_enforcing else Lane.TRIAL
        return [
            (due, source)
            for due, source in self._sources()
            if (source if isinstance(source, Lane) else lane_of(source, Lane.BULK)) <= last
        ]

    def has_enforcement_before(self, since: float, now: float) -> bool:
        """Whether the administrator's enforcement goes before other work that has waited since then."""
        last = Lane.FRESH if now > since + OVERDUE else Lane.BULK
        return any(
            due <= now and (source if isinstance(source, Lane) else lane_of(source, Lane.BULK)) <= last
            for due, source in self._sources()
        )

    def clear_queue(self) -> None:
        self.queue = WorkQueue(_INSTANCE)

    def touch(self, key: ScopeKey, lane: Lane, cause: Cause, now: float) -> None:
        """Have the scope reviewed after its debounce."""
        lane = lane_of(key.instance, lane)
        if review := self.running.get(key):
            if not review.again or lane < review.again[0]:
                review.again = lane, cause
        else:
            self.queue.touch(key, lane, cause, now, self._cooldown_until.get(key, 0.0))
            quiet_for, _ = DEBOUNCE[lane]
            self.ranked[key.instance].expect_until(now + quiet_for)

    def fire_timers(self, now: float) -> None:
        for key, at in self._timers.pop_until(now):
            self.touch(key, Lane.BULK, Cause("timer", at), now)

    def reopen_ranked_queues(self, now: float) -> None:
        """Let those try again that wait for the rate or a shared limit, since some was given back."""
        for instance in self._with_ranked_waits:
            self.ranked[instance].reopen(now)
        # A suspended review joins its ranked queue only when it ends, with the wait that it was told before.
        for key, review in self.running.items():
            if review.ranked_wait:
                review.ranked_wait = review.ranked_wait._replace(outdated=True)
                self.touch(key, Lane.BULK, Cause("retry", now), now)

    def take(self, now: float, only_enforcing: bool) -> Work | None:
        """The most urgent work that is due. It may be that of a suspended review."""
        ready = [source for source in self._served(only_enforcing) if source[0] <= now]
        if not ready:
            return None
        self._steps += 1
        oldest = min(ready, key=lambda source: source[0])
        _, source = oldest if self._steps % 4 == 0 and oldest[0] < now - OVERDUE else ready[0]
        if isinstance(source, Lane):
            key, cause = self.queue.pop(source)
            work = Work(key, source, cause)
        else:
            work = self._next_in_rank(source)
        if (suspended := self.running.get(work.key)) and now > suspended.now + LONGEST_SUSPENSION:
            self._abandon(suspended)  # What it worked out before is too old to act on.
        return work

    def begin(self, review: ScopeReview) -> None:
        self.queue.discard(review.key)
        self.ranked[review.key.instance].begin_review(review.key.scope)
        self.running[review.key] = review

    def suspend(self, review: ScopeReview, began: float, now: float) -> None:
        """`began` is when its last step did."""
        review.is_slow = now - began > LONG_STEP and review.work.lane > Lane.BULK and not review.work.has_turn
        gap = max(GAP, (now - began) / 5) if review.is_slow else 0.0
        self.queue.put_now(review.key, review.work.lane, review.work.cause, now + gap)

    def gives_way(self, review: ScopeReview, now: float) -> bool:
        """Put off a review with long steps while fresh enforcement is under way. True if it was put off."""
        for_request = now < min(self._urgent_until, review.now + GIVES_WAY_TO_REQUESTS)
        for_review = self.queue.due(Lane.FRESH) < math.inf and now < review.now + GIVES_WAY_TO_REVIEWS
        if waits := review.is_slow and (for_request or for_review):
            self.queue.put_now(review.key, review.work.lane, review.work.cause, now + GAP)
        return waits

    def has_urgent_request(self, now: float) -> bool:
        return now < self._urgent_until

    def note_urgent_request(self, now: float) -> None:
        self._urgent_until = now + REQUEST_TAKES

    def finish(self, review: ScopeReview, now: float) -> None:
        """Arrange the scope's next review, from what this one asked for."""
        key = review.key
        del self.running[key]
        self.ranked[key.instance].end_review(key.scope)
        if review.next_look < math.inf:
            self._timers.put(key, review.next_look)
        else:
            self._timers.discard(key)
        if self._cooldowns and key.instance.balancing and (rest := BALANCE_COOLDOWN.after(review.seconds)):
            self._cooldown_until[key] = now + rest
        self._join_ranked_queue(review, now)
        if review.again:
            self.touch(key, *review.again, now)

    def abandon(self, instances: Container[StrategyInstance]) -> None:
        """Drop these instances' suspended reviews."""
        for review in [review for key, review in self.running.items() if key.instance in instances]:
            self._abandon(review)

    def forget(self, instances: Collection[StrategyInstance]) -> None:
        """Drop all work of these instances."""
        self.abandon(instances)
        for key in [key for key in self._timers if key.instance in instances]:
            self._timers.discard(key)
        for key in [key for key in self.queue if key.instance in instances]:
            self.queue.discard(key)
        for instance in instances:
            self.ranked.pop(instance, None)
        self._with_ranked_waits = [each for each in self._with_ranked_waits if each not in instances]

    def prune(self, now: float) -> None:
        self._cooldown_until = {key: until for key, until in self._cooldown_until.items() if until > now}

    def _sources(self) -> Sequence[tuple[float, Lane | StrategyInstance]]:
        """Where work waits and since when, most urgent first."""
        if not self._with_ranked_waits:
            return [(self.queue.due(lane), lane) for lane in _LANES]
        self._with_ranked_waits = [
            each for each in self._with_ranked_waits if self.ranked[each].due < math.inf
        ]
        places: list[tuple[float, float, Lane | StrategyInstance]] = [
            (lane, self.queue.due(lane), lane) for lane in _LANES
        ]
        # Lanes in which an earlier instance is still at work, which a later one must not overtake.
        busy = {Lane.BALANCE, Lane.TRIAL, *(review.work.lane for review in self.running.values())}
        for each in self._with_ranked_waits:
            if self.queue.has_keys_of(each, lane := lane_of(each, Lane.BULK)):
                busy.add(lane)
            places.append((lane + (0.4 if lane in busy else -0.4), self.ranked[each].due, each))
        return [(due, source) for _, due, source in sorted(places, key=lambda place: place[0])]

    def _next_in_rank(self, instance: StrategyInstance) -> Work:
        for key, suspended in self.running.items():
            if key.instance is instance and suspended.work.has_turn:
                self.queue.discard(key)  # It goes on first, since its next victim may outrank the queue's.
                return suspended.work
        scope, cause = self.ranked[instance].pop()
        return Work(ScopeKey(instance, scope), lane_of(instance, Lane.BULK), cause, has_turn=True)

    def _join_ranked_queue(self, review: ScopeReview, now: float) -> None:
        if not review.ranked_wait:
            return
        (instance, scope), (rank, hold, outdated), cause = review.key, review.ranked_wait, review.work.cause
        if instance not in self._with_ranked_waits:
            self._with_ranked_waits.append(instance)
        if hold is OUTRANKED:
            lane = lane_of(instance, Lane.BULK)
            is_early = review.work.lane.is_fresh and not instance.strategy.victims_interact
            if is_early and self.queue.has_keys_of(instance, lane):
                # Further changes can put off the scopes that were woken before it, but by no more than this.
                self.ranked[instance].expect_until(now + DEBOUNCE[lane][1])
            self.ranked[instance].defer(scope, rank, cause, now)
            return
        until = max(now if outdated else hold.until or now, self._cooldown_until.get(review.key, 0.0))
        for other in self.ranked[instance].wait(scope, rank, cause, until):
            self.touch(ScopeKey(instance, other), Lane.BULK, cause, now)  # That review reports its hold.

    def _abandon(self, review: ScopeReview) -> None:
        del self.running[review.key]
        self.ranked[review.key.instance].end_review(review.key.scope)
        review.abandon()


def lane_of(instance: StrategyInstance, wanted: Lane) -> Lane:
    if instance.on_trial:
        return Lane.TRIAL
    if instance.balancing:
        return Lane.BALANCE
    if instance.selector.team is None:
        return wanted
    return Lane.TEAM_FRESH if wanted.is_fresh else Lane.TEAM_BULK
