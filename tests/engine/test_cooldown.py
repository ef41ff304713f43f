"""Costly work is followed by a pause in proportion."""

import pytest

from reconciler.engine.cooldown import Cooldown
from reconciler.testing.objects import policy
from tests.guards.scene import TAINTS, loner, loners, scene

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
