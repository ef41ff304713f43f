"""A strategy that a policy no longer has is freed without the collector, which may have frozen it."""

import gc
import weakref

import pytest

from reconciler.testing.objects import policy
from reconciler.testing.simulation import loaded
from tests.engine.test_incremental import TRIALS, instances_of
from tests.support.simulation import Chaos


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("name", TRIALS)
def test_a_retired_instance_is_in_no_cycle(no_collector, name, dry_run):
    chaos = Chaos(0, TRIALS[name][0]).start(instances_of(name), dry_run=dry_run)
    for _ in range(20):
        chaos.change()
        chaos.run(30)
    parts = [
        weakref.ref(part)
        for each in chaos.engine.instances
        for part in (each, each.strategy, each.strategy.inner, each.guards)
    ]
    chaos.engine.set_policy(loaded(policy()))
    chaos.run(60).engine.prune()
    assert parts and [part() for part in parts if part()] == []
