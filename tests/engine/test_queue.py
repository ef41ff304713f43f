"""The debounce and its ceiling."""

from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey
from reconciler.engine.scheduler import Lane, Place, Stage, WorkQueue

URGENT, USUAL = (Place(Lane.ENFORCEMENT, False, stage) for stage in (Stage.FRESH, Stage.BULK))
QUIET, CEILING = USUAL.debounce


def touch(queue, now, place=USUAL, trigger="change"):
    queue.touch(ScopeKey("instance", "scope"), place, Cause(trigger, now), now)


def test_each_touch_puts_the_review_off_until_the_ceiling():
    queue = WorkQueue()
    touch(queue, 0)
    touch(queue, QUIET / 2)
    assert queue.due() == {USUAL: QUIET / 2 + QUIET}
    for tick in range(1, 1000):
        touch(queue, tick * QUIET / 2)
    assert (len(queue), queue.due()) == (1, {USUAL: CEILING})


def test_the_first_cause_is_kept_unless_a_more_urgent_one_comes():
    queue = WorkQueue()
    touch(queue, 0, USUAL, "first")
    touch(queue, 0, USUAL, "second")
    assert queue.pop(USUAL)[1].trigger == "first"
    touch(queue, 0, USUAL, "timer")
    touch(queue, 0, URGENT, "taint")
    touch(queue, 0, USUAL, "timer")
    assert list(queue.due()) == [URGENT]
    assert queue.pop(URGENT)[1].trigger == "taint"


def test_a_timer_that_moves_fires_once_at_its_latest_time():
    timers = KeyedHeap()
    for at in range(1000):
        timers.put("moved", at)
    timers.put("dropped", 1)
    timers.discard("dropped")
    timers.put("early", 5)
    assert list(timers.pop_until(998)) == [("early", 5)]
    assert list(timers.pop_until(5000)) == [("moved", 999)]
