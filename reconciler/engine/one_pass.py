"""One pass over everything, in the policy's order: for `plan`, `explain` and `--once`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reconciler.cluster.store import Store
from reconciler.engine.engine import Engine
from reconciler.engine.findings import Held
from reconciler.engine.flights import Eviction
from reconciler.engine.queue import Cause, Lane
from reconciler.engine.report import Report
from reconciler.engine.worker import Key, Worker
from reconciler.policy.policy import Policy


def run_worker(engine: Engine, worker: Worker, keys: list[Key], slice: float) -> Iterator[float]:
    """Yields between reviews: the time before which the caller must not resume it."""
    cause = Cause("one pass", engine.now())

    def look(key: Key, has_turn: bool) -> Iterator[float]:
        review = engine.begin(key, Lane.BULK, cause, has_turn)
        while not engine.advance(review, slice):
            yield 0.0
        yield 0.0

    for key in keys:
        yield from look(key, has_turn=False)
    while (due := worker.line.due) < math.inf:
        yield due
        yield from look((worker, worker.line.pop()[0]), has_turn=True)


def all_keys(worker: Worker) -> list[Key]:
    return [(worker, scope) for scope in worker.strategy.scopes()]


@dataclass
class Plan:
    evictions: list[Eviction]
    held: list[Held]
    obstacles: list[tuple[Worker, str]]


def planner(store: Store, policy: Policy, now: Callable[[], float], guards: bool = True) -> Engine:
    """An engine that sends nothing. One pass waits for the rate, so a plan need not."""
    settings = policy.settings.guards if guards else policy.settings.guards.all_off()
    engine = Engine(store, now, Report(), math.inf, one_pass=True)
    unhurried = settings.model_copy(update={"rate": None})
    engine.set_policy(replace(policy, settings=replace(policy.settings, guards=unhurried)))
    return engine


def plan(engine: Engine) -> Plan:
    """Leaves the store as the pass would: victims leaving, replacements booked."""
    engine.survey()
    for worker in engine.workers:
        for _ in run_worker(engine, worker, all_keys(worker), math.inf):
            pass
    held = {(h.worker, h.pod.uid): h for h in engine.findings if h.pod.uid not in engine.flights.open}
    places = {worker: place for place, worker in enumerate(engine.workers)}
    return Plan(
        list(engine.flights.outbox),
        sorted(held.values(), key=lambda each: (places[each.worker], each.pod.namespace, each.pod.name)),
        [(worker, worker.obstacle) for worker in engine.workers if worker.obstacle],
    )
