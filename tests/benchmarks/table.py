"""The main comparison: reaction, memory, CPU and start, for ours or for a peer."""

import random
import statistics
import time
from contextlib import contextmanager

from tests.benchmarks.overlay import Overlay
from tests.benchmarks.subject import BACK_TO_BACK, EVERY_5_MINUTES
from tests.benchmarks.templates import TOLERATED_TAINT
from tests.benchmarks.world import SLOTS
from tests.support.controller import RUN

INTERVAL = 300
STARTS = 3
CYCLES = "descheduler_loop_duration_seconds"
# What our default rate of 10 evictions a second needs to earn one node's pods back.
REFILL_SECONDS = SLOTS / 10


def measure(rig, peer, seconds, ours=RUN):
    """`seconds` is how long steady CPU is sampled."""
    starts = []
    for _ in range(STARTS - 1 if ours is RUN else 0):
        with _started(rig, peer, EVERY_5_MINUTES, ours) as (_, start):
            starts.append(start)
    with _started(rig, peer, BACK_TO_BACK if peer else EVERY_5_MINUTES, ours) as (subject, start):
        starts.append(start)
        if not peer:
            subject.quiet()
        evictions, before = rig.proxy.evictions, subject.metrics()
        cores = subject.cores(seconds)
        result = {
            "start_to_first_eviction_median_s": statistics.median(starts),
            "start_to_first_eviction_worst_s": max(starts),
            "evictions_at_rest": rig.proxy.evictions - evictions,
        }
        if peer:
            cycle = _cycle_seconds(subject, before)
        result |= _trials(rig, subject)
        result["peak_before_relist_mib"] = subject.memory_mib(peak=True)
        result["relist_s"] = rig.relist(subject)
        # The work that a relist causes is behind it once it reacts again.
        _probe(rig, subject)
        result["peak_memory_mib"] = subject.memory_mib(peak=True)
        if not peer:
            _churn(rig, subject)
            return result | {"peak_after_churn_mib": subject.memory_mib(peak=True), "steady_cores": cores}

    with _started(rig, peer, EVERY_5_MINUTES) as (subject, _):
        subject.until(lambda: subject.metrics().value(f"{CYCLES}_count"), "the first cycle", interval=0.5)
        slow = subject.cores(seconds)
    result |= {"steady_cores_back_to_back": cores, "cycle_s": cycle}
    if seconds >= INTERVAL:
        return result | {"steady_cores": slow}
    return result | {
        "idle_cores": slow,
        "steady_cores_at_5m_derived": slow + (cores - slow) * cycle / INTERVAL,
    }


@contextmanager
def _started(rig, peer, interval, ours=RUN):
    """Start a program with one violation waiting. Yields it, and the seconds it took to evict."""
    number = rig.world.probe_nodes[0]
    with rig.probes([number]):
        rig.taint(number, TOLERATED_TAINT)
        with rig.departures(number) as seen, rig.start(peer, interval, ours=ours) as subject:
            subject.until(lambda: seen.times, "the first eviction")
            rig.taint(number)
            yield subject, min(seen.times.values()) - subject.started


def _cycle_seconds(subject, before):
    def grown(after, part):
        return after.value(f"{CYCLES}_{part}") - before.value(f"{CYCLES}_{part}")

    after = subject.until(
        lambda: grown(now := subject.metrics(), "count") and now, "a whole cycle", interval=0.5
    )
    return grown(after, "sum") / grown(after, "count")


def _trials(rig, subject):
    firsts, lasts, chance = [], [], random.Random(0)
    for number in rig.world.trial_nodes:
        # The random part keeps the taint from always landing at one point of a peer's cycle.
        time.sleep(REFILL_SECONDS + chance.random() * max(firsts, default=0))
        first, last = rig.trial(subject, number, "bench/drain", SLOTS)
        rig.refill(number)
        firsts.append(first)
        lasts.append(last)
    return {
        "trials": len(firsts),
        "taint_to_first_eviction_median_ms": statistics.median(firsts) * 1000,
        "taint_to_first_eviction_worst_ms": max(firsts) * 1000,
        "node_emptied_median_ms": statistics.median(lasts) * 1000,
        "node_emptied_worst_ms": max(lasts) * 1000,
    }


def _churn(rig, subject):
    """Replace as many pods as a third of the cluster has. Only the program is told."""
    overlay = Overlay(rig)
    places = (overlay.some_place() for _ in range(rig.world.size * SLOTS // 3))
    overlay.send("pods", (event for place in places for event in overlay.replace(place)))
    subject.quiet()


def _probe(rig, subject):
    number = rig.world.probe_nodes[1]
    with rig.probes([number]):
        rig.trial(subject, number, TOLERATED_TAINT, 1)
