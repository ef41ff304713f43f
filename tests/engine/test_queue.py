"""The debounce and its ceiling."""

import math

from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.command import Cause
from reconciler.engine.queue import DEBOUNCE, Lane, WorkQueue

QUIET, CEILING = DEBOUNCE[Lane.BALANCE]


def touch(queue, now, lane=Lane.BALANCE, trigger="change"):
    queue.touch("key", lane, Cause(trigger, now), now)


def test_each_touch_puts_the_review_off_until_the_ceiling():
    queue = WorkQueue()
    touch(queue, 0)
    touch(queue, QUIET / 2)
    assert queue.due(Lane.BALANCE) == QUIET / 2 + QUIET
    for tick in range(1, 1000):
        touch(queue, tick * QUIET / 2)
    assert (len(queue), queue.due(Lane.BALANCE)) == (1, CEILING)


def test_the_first_cause_is_kept_unless_a_more_urgent_one_comes():
    queue = WorkQueue()
    touch(queue, 0, Lane.BULK, "first")
    touch(queue, 0, Lane.BULK, "second")
    assert queue.pop(Lane.BULK)[1].trigger == "first"
    touch(queue, 0, Lane.BULK, "timer")
    touch(queue, 0, Lane.FRESH, "taint")
    touch(queue, 0, Lane.BULK, "timer")
    assert queue.due(Lane.BULK) == math.inf
    assert queue.pop(Lane.FRESH)[1].trigger == "taint"


def test_a_timer_that_moves_fires_once_at_its_latest_time():
    timers = KeyedHeap()
    for at in range(1000):
        timers.put("moved", at)
    timers.put("dropped", 1)
    timers.discard("dropped")
    timers.put("early", 5)
    assert list(timers.pop_until(998)) == [("early", 5)]
    assert list(timers.pop_until(5000)) == [("moved", 999)]


def test_a_fresh_change_waits_only_if_another_came_just_before_it():
    queue, (quiet, ceiling) = WorkQueue(), DEBOUNCE[Lane.FRESH]
    for now, wait in (10, 0), (10 + ceiling / 2, quiet), (10 + ceiling, quiet), (11, 0):
        touch(queue, now, Lane.FRESH)
        assert queue.due(Lane.FRESH) == now + wait
        queue.pop(Lane.FRESH)
