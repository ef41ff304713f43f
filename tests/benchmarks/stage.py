"""Runs the hard shapes one after another against one controller, and reads how it bore each."""

import itertools
import threading
import time
from contextlib import ExitStack

from reconciler.sandbox import Follower
from tests.benchmarks.overlay import Overlay
from tests.benchmarks.rig import LEASES, background, ticks
from tests.benchmarks.shapes import SHAPES
from tests.benchmarks.world import policy
from tests.support.controller import run_after

RENEW_SECONDS = 2
LAG = "descheduler_event_loop_lag_seconds"
# Balancing would otherwise sit out most of a shape.
GUARDS = {"settle": "1s"}
# A timer's lag falls short of the stall by up to its period, so here it runs every 5 ms.
WITH_QUICK_TIMER = run_after("from reconciler.controller import loop_monitor; loop_monitor.PERIOD = 0.005")


def measure(rig, names, seconds):
    """Yields (name, figures) for each shape named. The storm lasts `seconds`, other churn a sixth of it."""
    with ExitStack() as stack:
        election = "--leader-elect", f"--leader-elect-retry-period={RENEW_SECONDS}s"
        default_rate = "--client-connection-qps=0"
        subject = stack.enter_context(rig.start(None, *election, default_rate, ours=WITH_QUICK_TIMER))
        stage = Stage(rig, subject, seconds)
        # Evictions stop at the proxy, which leaves the real cluster whole for the next shape.
        rig.proxy.absorb = stage.overlay.evict
        stack.callback(setattr, rig.proxy, "absorb", None)
        lease = Follower(rig.api, LEASES, stage.note_renewal, fieldSelector="metadata.name=descheduler")
        stack.callback(lease.stop)
        subject.until(
            lambda: subject.logs("Synced") and subject.logs("Became leader"), "the start", interval=0.5
        )
        for name, shape in SHAPES.items():
            if name in names:
                yield name, stage.run(shape)


class Stage:
    def __init__(self, rig, subject, seconds):
        self.rig, self.subject, self.seconds = rig, subject, seconds
        self.overlay = Overlay(rig)
        self._policy = None
        self._renewals = []
        self._always_settled = True

    def note_renewal(self, *_):
        self._renewals.append(time.monotonic())

    def run(self, shape):
        subject, proxy = self.subject, self.rig.proxy
        self.overlay.undo()
        self.use_policy()
        depths = []

        def sample(stopped):
            depths.extend(subject.metrics().value("descheduler_queue_depth") for _ in ticks(1, stopped))

        before, evictions, cpu = subject.metrics(), proxy.evictions, subject.cpu_seconds()
        began, renewal, self._always_settled = time.monotonic(), len(self._renewals) - 1, True
        with background(sample):
            figures = shape(self) or {}
            self.settle()
        after, ended = subject.metrics(), time.monotonic()
        gaps = [later - earlier for earlier, later in itertools.pairwise([*self._renewals[renewal:], ended])]
        # Of the timers that fired during the shape, how many were at most this late.
        lags = {
            float(bucket.labels["le"]): bucket.value - before.value(bucket.name, **bucket.labels)
            for bucket in after.series(f"{LAG}_bucket")
        }
        timers = max(lags.values())
        assert timers, "The controller took no sample of its event loop's lag"
        return figures | {
            "seconds": ended - began,
            "cpu_seconds": subject.cpu_seconds() - cpu,
            "went_quiet": self._always_settled,
            "evictions": proxy.evictions - evictions,
            "stalls_over_250_ms": timers - lags[0.25],
            "worst_lag_at_most_ms": min(bound for bound, count in lags.items() if count == timers) * 1000,
            "worst_lag_since_start_ms": after.value("descheduler_event_loop_lag_max_seconds") * 1000,
            "longest_renewal_gap_s": max(gaps),
            "missed_renewals": sum(gap > 2 * RENEW_SECONDS for gap in gaps),
            "worst_queue_depth": max(depths),
            "final_queue_depth": after.value("descheduler_queue_depth"),
            "held_pods": after.value("descheduler_held_pods"),
            "memory_mib": subject.memory_mib(),
            "peak_memory_since_start_mib": subject.memory_mib(peak=True),
        }

    def use_policy(self, **changes):
        self.load_policy(policy(guards=GUARDS, **changes))

    def load_policy(self, wanted, settle=True):
        """Have the running controller reload its policy, if this is another one."""
        if wanted != self._policy:
            loads = len(self.subject.logs("Policy loaded"))
            self.subject.write_policy(wanted)
            self.subject.wait_log("Policy loaded", count=loads + 1, timeout=120)
            self._policy = wanted
        if settle:
            self.settle()

    def settle(self):
        self._always_settled &= self.subject.quiet(self.seconds)

    def churn(self, step, rate):
        """Apply one of the overlay's steps to `rate` random pods a second, for a while."""
        for _ in itertools.islice(ticks(0.1, threading.Event()), round(self.seconds / 6 / 0.1)):
            places = (self.overlay.some_place() for _ in range(rate // 10))
            self.overlay.send("pods", [event for place in places for event in step(place)])

    def pod_events(self, metrics):
        return metrics.value("descheduler_watch_events_total", resource="pods")
