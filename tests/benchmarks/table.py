"""The main comparison: the start beside a peer's, and the running controller beside another release."""

import base64
import random
import statistics
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, nullcontext

from reconciler.report import history
from tests.benchmarks.rig import CONFIG_MAPS, HISTORY
from tests.benchmarks.subject import BACK_TO_BACK, EVERY_5_MINUTES
from tests.benchmarks.templates import TOLERATED_TAINT
from tests.benchmarks.world import SLOTS, node_name
from tests.support.controller import RUN

INTERVAL = 300
CYCLES = "descheduler_loop_duration_seconds"
DRAIN = "bench/drain"
# What our default rate of 10 evictions a second needs to earn one node's pods back.
REFILL_SECONDS = SLOTS / 10
# Each of our figures that has a target: the column that it is divided by, if any, and its limit by size.
TARGETS = {
    "start_while_pods_change_s": ("peer", {500: 1.5, 5000: 0.8}),
    "start_while_no_pod_changes_s": ("peer", {500: 1.5, 5000: 1.2}),
    "early_in_relist_first_eviction_s": (None, {5000: 2}),
    "early_in_relist_last_eviction_s": (None, {5000: 2}),
    "mid_relist_first_eviction_s": (None, {5000: 2}),
    "mid_relist_last_eviction_s": (None, {5000: 2}),
    "steady_cores": (None, {5000: 0.03}),
    "taint_to_first_eviction_median_ms": ("release", {5000: 1}),
    "peak_memory_mib": (None, {500: 100, 5000: 256}),
}


def starts(rig, programs, count):
    """Each program's time to its first eviction. They take turns, so that the machine's drift hits all."""
    samples = {name: defaultdict(list) for name in programs}
    for turn in range(count):
        for when, churn in ("while_pods_change", nullcontext), ("while_no_pod_changes", rig.without_churn):
            for name in list(programs)[:: -1 if turn % 2 else 1]:
                with churn(), _started(rig, programs[name], EVERY_5_MINUTES) as (subject, seconds):
                    samples[name][f"start_{when}_s"].append(seconds)
                    samples[name][f"cpu_{when}_s"].append(subject.cpu_seconds())
    return {
        name: {figure: statistics.median(values) for figure, values in taken.items()}
        | {f"each_{figure}": values for figure, values in taken.items() if figure.startswith("start")}
        for name, taken in samples.items()
    }


def running(rig, seconds, ours=RUN):
    """Steady CPU, reactions and peak memory of ours or of another release, with a full history."""
    *numbers, early, middle = rig.world.unrelated_nodes
    with _started(rig, None, EVERY_5_MINUTES, ours=ours, history=_full_history(rig.world)) as (subject, _):
        subject.quiet()
        evictions = rig.proxy.evictions
        result = {"steady_cores": subject.cores(seconds)}
        result["evictions_at_rest"] = rig.proxy.evictions - evictions
        result |= _trials(rig, subject, numbers)
        result["peak_before_relist_mib"] = subject.memory_mib(peak=True)
        result |= _trial_in_relist(rig, subject, "early_in_relist", early, after_bytes=0)
        result |= _trial_in_relist(rig, subject, "mid_relist", middle, rig.proxy.pod_list_bytes / 2)
        subject.quiet()
        stored = base64.b64decode(rig.api.get(f"{CONFIG_MAPS}/{HISTORY}")["binaryData"]["history.json.gz"])
        return result | {
            "moves_in_history": len(history.decode(stored).moves),
            "peak_memory_mib": subject.memory_mib(peak=True),
        }


def sweeps(rig, peer, seconds):
    """A peer's reaction and memory while it sweeps back to back, and its CPU at either interval."""
    with _started(rig, peer, BACK_TO_BACK) as (subject, _):
        before = subject.metrics()
        cores = subject.cores(seconds)
        cycle = _cycle_seconds(subject, before)
        result = _trials(rig, subject, rig.world.trial_nodes)
        result["peak_before_relist_mib"] = subject.memory_mib(peak=True)
        result["relist_s"] = rig.relist(subject)
        # The work that a relist causes is behind it once it reacts again.
        with rig.probes([number := rig.world.probe_nodes[1]]):
            rig.trial(subject, number, TOLERATED_TAINT, 1)
        result["peak_memory_mib"] = subject.memory_mib(peak=True)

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


def against_targets(columns, nodes):
    """The columns that set our figures, or their ratios, beside the targets for this size."""
    measured, limits, ours = {}, {}, columns.get("ours", {})
    for figure, (other, limit) in TARGETS.items():
        if figure in ours and (not other or figure in columns.get(other, {})):
            row = f"{figure.rpartition('_')[0]} / {other}" if other else figure
            measured[row] = ours[figure] / (columns[other][figure] if other else 1)
            if nodes in limit:
                limits[row] = limit[nodes]
    met = {row: measured[row] <= limit for row, limit in limits.items()}
    return {"ours": measured, "at most": limits, "met": met}


@contextmanager
def _started(rig, peer, interval, **options):
    """Start a program with one violation waiting. Yields it, and the seconds it took to evict."""
    number = rig.world.probe_nodes[0]
    with rig.probes([number]), rig.departures(number) as seen:
        # This write comes after the last to a pod. Without churn, the pods' cache thus stays behind etcd.
        rig.taint(number, TOLERATED_TAINT)
        with rig.start(peer, interval, **options) as subject:
            subject.until(lambda: seen.times, "the first eviction")
            rig.taint(number)
            yield subject, min(seen.times.values()) - subject.started


def _full_history(world):
    """As many finished moves as the record holds, a second apart."""
    chance, now, moves = random.Random(0), time.time(), []
    for age in range(history.MOST_MOVES, 0, -1):
        source, landed = map(node_name, chance.sample(range(world.size), 2))
        uid, replacement_uid = (str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(2))
        namespace, app = f"team-{chance.randrange(world.size // 10)}", f"earlier-app-{age}"
        pod, replacement = (f"{app}-7d9c6b5f48-{chance.getrandbits(20):05x}" for _ in range(2))
        move = history.PastMove(
            uid=uid,
            at=round(now - 3600 - age, 3),
            namespace=namespace,
            pod=pod,
            workload=f"{namespace}/Deployment/{app}",
            node=source,
            profile="default",
            strategy="RemovePodsViolatingNodeTaints",
            id="RemovePodsViolatingNodeTaints",
            reason=f"does not tolerate the taint {DRAIN}:NoSchedule of {source}",
            trigger=f"the taints of node {source} changed",
            steps="evict",
            predicted=landed,
            replacement=replacement,
            replacement_uid=replacement_uid,
            landed=landed,
            outcome="helped",
        )
        moves.append(move)
    return history.encode(history.Stored(moves, None))


def _cycle_seconds(subject, before):
    def grown(after, part):
        return after.value(f"{CYCLES}_{part}") - before.value(f"{CYCLES}_{part}")

    after = subject.until(
        lambda: grown(now := subject.metrics(), "count") and now, "a whole cycle", interval=0.5
    )
    return grown(after, "sum") / grown(after, "count")


def _trials(rig, subject, numbers):
    firsts, lasts, chance = [], [], random.Random(0)
    for number in numbers:
        # The random part keeps the taint from always landing at one point of a peer's cycle.
        time.sleep(REFILL_SECONDS + chance.random() * max(firsts, default=0))
        first, last = rig.trial(subject, number, DRAIN, SLOTS)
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


def _trial_in_relist(rig, subject, name, number, after_bytes):
    """Make every watch expire, and taint a node once this much of the pods' new list has been sent."""
    proxy = rig.proxy
    time.sleep(REFILL_SECONDS)
    with rig.departures(number) as seen:
        began, resources = rig.expire(subject)
        subject.until(
            lambda: proxy.pod_list_bytes >= after_bytes or proxy.watching("pods"), "the pods' list", 0.005
        )
        sent = time.monotonic()
        rig.taint(number, DRAIN)
        tainted = time.monotonic()
        subject.until(lambda: len(seen.times) >= SLOTS, f"the evictions from {node_name(number)}")
    ended = rig.relisted_at(subject, resources)
    rig.taint(number)
    rig.refill(number)
    return {
        f"{name}_first_eviction_s": min(seen.times.values()) - sent,
        f"{name}_last_eviction_s": max(seen.times.values()) - sent,
        f"{name}_was_under_way": tainted < proxy.resumed_at["pods"],
        f"{name}_pods_listed_after_taint_s": proxy.resumed_at["pods"] - sent,
        f"{name}_whole_relist_s": ended - began,
    }
