"""Start, memory and reaction against a replayed cluster, which may be ten times the largest supported."""

import statistics
import time
from contextlib import closing

import yaml

from reconciler.sandbox import Sandbox
from tests.benchmarks.replay import Replay
from tests.benchmarks.subject import Subject
from tests.benchmarks.table import REFILL_SECONDS
from tests.benchmarks.world import REPLICAS, SLOTS, TRIALS, policy


def measure(nodes):
    size = next(each for each in range(500, 0, -REPLICAS) if nodes % each == 0)
    copies = nodes // size
    # The sandbox only lends its directory and its care of processes.
    with Sandbox(scheduler=False, controllers=()) as sandbox, closing(Replay(size, copies)) as replay:
        kubeconfig = sandbox.directory / "replay.yaml"
        context = {"name": "replay", "context": {"cluster": "replay"}}
        cluster = {"name": "replay", "cluster": {"server": replay.url}}
        kubeconfig.write_text(
            yaml.safe_dump({"current-context": "replay", "contexts": [context], "clusters": [cluster]})
        )
        # A node of its own for each trial, whose workloads no other has.
        first, *others = [
            (copy, number) for number in range(0, size, REPLICAS)[:TRIALS] for copy in range(copies)
        ][: TRIALS + 1]
        replay.taint(*first)
        with Subject(sandbox, None, policy(), kubeconfig=kubeconfig) as subject:
            subject.until(lambda: replay.evictions, "the first eviction")
            start = replay.evictions[0] - subject.started
            subject.quiet(600)
            reactions = [_trial(replay, subject, *each) * 1000 for each in others]
            return {
                "pods": nodes * SLOTS,
                "start_to_first_eviction_s": start,
                "peak_memory_mib": subject.memory_mib(peak=True),
                "taint_to_first_eviction_median_ms": statistics.median(reactions),
                "taint_to_first_eviction_worst_ms": max(reactions),
            }


def _trial(replay, subject, copy, number):
    time.sleep(REFILL_SECONDS + 1)
    before, sent = len(replay.evictions), time.monotonic()
    replay.taint(copy, number)
    subject.until(lambda: len(replay.evictions) >= before + SLOTS, "a node's evictions")
    return replay.evictions[before] - sent
