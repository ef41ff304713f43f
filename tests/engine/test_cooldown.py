"""Costly work is followed by a pause in proportion."""

import pytest

from reconciler.engine.cooldown import Cooldown
from reconciler.engine.scheduler import BALANCE_COOLDOWN, MOST_OWED
from reconciler.planners.consolidation import ConsolidateNodes
from reconciler.testing.objects import policy
from tests.guards.scene import TAINTS, loner, loners, scene
from tests.planners.test_taints import CONSOLIDATING, pool

LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}


def test_the_pause_grows_with_the_work_between_its_bounds():
    assert list(map(Cooldown(factor=10, longest=30, free_up_to=0.5).after, [0.5, 1, 60])) == [0, 10, 30]


@pytest.mark.parametrize(("rule", "pause"), [(LOW, 9), (TAINTS, 0)], ids=["balancing", "enforcement"])
def test_a_balancing_review_that_took_a_second_waits_nine_and_enforcement_never(rule, pause):
    sim = scene(loner(cpu="7", owner=None))

    def slow(*_):
        sim.now += 1

    sim.journal.proposed = slow
    sim.start(policy(rule), seconds=0)
    while sim.engine.scheduler.running:
        sim.run(0.01)
    ended, sim.journal.proposed = sim.now, lambda *_: None
    sim.journal.reviews.clear()
    sim.put(*loners(1))
    while not sim.journal.reviews:
        sim.run(0.1)
    assert sim.now - ended == pytest.approx(pause, abs=0.25)


def slow_reviews(monkeypatch, sim, then=lambda review: None):
    """Make each review of ConsolidateNodes take two seconds. The list gets the time at which each began."""
    review_pool, began = ConsolidateNodes.review, []

    def slow(self, scope, review):
        began.append(sim.now)
        sim.now += 2
        yield
        yield from review_pool(self, scope, review)
        then(review)

    monkeypatch.setattr(ConsolidateNodes, "review", slow)
    return began


def test_a_drain_waits_out_no_cooldown_after_its_wait_or_its_taints(monkeypatch):
    sim = pool()
    began = slow_reviews(monkeypatch, sim)
    sim.start(CONSOLIDATING | {"guards": {"settle": "1s"}}).run(60)
    assert sim.evicted_at["one"] - began[0] < 8  # These are three reviews, and the wait.


def test_timers_that_skip_cooldowns_still_leave_most_of_the_core_idle(monkeypatch):
    sim = pool()
    began = slow_reviews(monkeypatch, sim, then=lambda review: review.look_again(review.now))
    sim.start(CONSOLIDATING, seconds=600)
    assert (
        600 / BALANCE_COOLDOWN.longest < len(began) <= (600 + MOST_OWED) / (2 * BALANCE_COOLDOWN.factor) + 2
    )
