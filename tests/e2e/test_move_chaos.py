"""Two replicas of the controller surge and steer many apps at once, while seeded faults strike them.

CHAOS_FAULTS lengthens the run, and CHAOS_SEED gives other faults and taints. The seed does not fix how they
interleave with the cluster's own work. So each fault and each step of a move is written to `timeline.log`,
beside the controllers' logs in the test's temporary directory.
"""

import os
import random
import sched
import signal
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from itertools import combinations

import pytest

from reconciler.model.marks import PAUSED
from reconciler.sandbox import Follower
from reconciler.sandbox.objects import deployment, taint
from reconciler.testing.objects import pdb, policy
from tests.e2e.move_judge import COST, EVICT, Judge
from tests.support.cluster import ignoring
from tests.support.failover import lease_flags
from tests.support.objects import kubelet, preferring
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

FAULTS, SEED = int(os.environ.get("CHAOS_FAULTS", 21)), int(os.environ.get("CHAOS_SEED", 0))
# Short waits let many moves fit in a run. A taint lasts far less than `timeout`, after which a last ready
# pod may be evicted without a surge.
POLICY = policy(
    "RemovePodsViolatingNodeTaints",
    "RemoveDuplicates",
    guards={"settle": "0s", "backoff": {"initial": "1s", "max": "2s"}},
    moves={"steer": True, "surge": True, "timeout": "30s"},
)
LEASE_SECONDS, WATCH_SECONDS = 2, 4
SETTLES_WITHIN = 120  # A taint may stay until a minute after `timeout`.
QUIET = 2.5  # The cluster has settled once no object has changed for longer than a back-off.
WATCHED = "/api/v1/pods", "/api/v1/nodes"
ROAMING = "roam-0", "roam-1", "roam-2", "roam-3"

# Each round has this many faults of each kind, in a random order.
ROUND = {
    "kill": 1,
    "stop": 1,
    "freeze": 1,
    "pause": 2,
    "silent watch": 2,
    "lost reply": 4,
    "429": 3,
    "500": 3,
    "500 after the write": 2,
    "late request": 2,
}
EVICTION, POD_PATCH = {"resource": "eviction"}, {"method": "PATCH", "resource": "pods"}
WRITES = [*[EVICTION] * 3, *[POD_PATCH] * 4, {"method": "PATCH", "resource": "nodes"}]
READS = [{"method": "GET", "resource": each, "watch": False} for each in ("pods", "pods", "replicasets")]
REQUESTS = [*WRITES, *READS]
# A run must have at least this many of each step for each fault, and at least one.
STEPS_PER_FAULT = {
    "releases": 0.5,
    "steers": 0.03,
    "evictions of released pods": 0.1,
    "put-backs": 0.1,
    "put-backs with a ready replacement": 0.05,
}


def app(name, replicas, pool, ready_after=0.3, min_ready=0, annotations=None, **template):
    annotations = kubelet(ready_after=ready_after) | (annotations or {})
    result = deployment(name, replicas, cpu="10m", annotations=annotations, **template)
    result["spec"]["template"]["spec"]["nodeSelector"] = {"pool": pool}
    result["spec"]["minReadySeconds"] = min_ready
    return result


def deploy_apps(cluster):
    """Returns each app's size. `min_ready` keeps a pod released for a time beside its ready replacement."""
    # Two pods of each of these apps stay on one node. A ReplicaSet prefers to delete pods that share a node.
    shapes = [
        {"replicas": 3, "min_ready": 1},
        {"replicas": 3, "ready_after": 0, "min_ready": 2},
        {"replicas": 4},
        {"replicas": 3, "min_ready": 1, "annotations": {COST: "-5"}},
    ]
    crowded = [app(f"crowded-{index}", pool="roam", **shape) for index, shape in enumerate(2 * shapes)]
    lone = [
        app(f"{name}-{index}", 1, "roam", **timing)
        for name in ("open", "guarded")
        for index, timing in enumerate([{}, {"ready_after": 1}, {"min_ready": 1}])
    ]
    # A taint on `away` sends both pods of these apps home, and only a steered move parts them again.
    drawn = [app(name, 2, "pair", affinity=preferring("home")) for name in ("drawn", "drawn-guarded")]
    apps = [*crowded, *lone, *drawn]
    sizes = {each["metadata"]["name"]: each["spec"]["replicas"] for each in apps}

    cluster.add_nodes("shared", labels={"pool": "roam"})
    cluster.add_nodes("home", "away", labels={"pool": "pair"})
    # These budgets never allow an eviction, so only a surge can move their pods.
    guarded = (name for name in sizes if "crowded" in name or "guarded" in name)
    cluster.create(*(pdb(name, minAvailable=sizes[name]) for name in guarded))
    cluster.deploy(*apps)
    for each in crowded:
        for pod in cluster.pods(each["metadata"]["name"])[:2]:
            cluster.annotate(pod, {EVICT: "false"})
    cluster.add_nodes(*ROAMING, labels={"pool": "roam"})
    cluster.taint("shared", "repair")
    return sizes


class Replica:
    """A controller behind a proxy of its own, which shows when it last wrote the Lease."""

    def __init__(self, name, proxy, start):
        self.name, self.proxy, self._start = name, proxy, start
        self.start()

    def start(self):
        self.started_at, self.frozen = time.monotonic(), False
        env = {"RECONCILER_WATCH_SECONDS": str(WATCH_SECONDS)}
        flags = lease_flags(LEASE_SECONDS)
        self.controller = self._start(POLICY, *flags, env=env, kubeconfig=self.proxy.kubeconfig, wait=False)

    @property
    def leads(self):
        since = max(self.started_at, time.monotonic() - LEASE_SECONDS / 2)
        del self.proxy.requests[:-500]
        return not self.frozen and any(
            each.at > since
            and each.status in (200, 201)
            and "dryRun" not in each.query
            and each.body["spec"]["holderIdentity"]
            for each in self.proxy.seen(resource="leases", method="PUT")
        )


class Chaos:
    """Moves the taints and strikes the replicas, from one thread. A fault counts only once it has hit."""

    def __init__(self, cluster, judge, replicas, log):
        self.cluster, self.judge, self.replicas, self.log = cluster, judge, replicas, log
        self.faults, self.in_mid_move = Counter(), 0
        self._timers, self._pauses, self._ending = sched.scheduler(), 0, False

    def run(self):
        self._move_taint(random.Random(f"roaming {SEED}"), list(combinations(ROAMING, 2)), ())
        self._move_taint(random.Random(f"pair {SEED}"), [("away",), ()], ())
        chance = random.Random(SEED)
        # A short run may need more faults to meet each kind and step, but one that never does must end.
        while self.faults.total() < FAULTS or (self.lacking() and self.faults.total() < FAULTS + 60):
            before, kinds = self.faults.total(), list(Counter(ROUND).elements())
            chance.shuffle(kinds)
            for kind in kinds:
                if self.faults.total() >= FAULTS and not self.lacking():
                    break
                self._strike(kind, random.Random(chance.random()))
                self._pass(chance.uniform(0.1, 0.8))
            assert self.faults.total() > before, "No fault of a whole round has hit"
        self._ending = True
        self._timers.run()

    def lacking(self):
        """What the run has had too little of to prove anything."""
        total, counts = min(self.faults.total(), FAULTS), self.judge.counts
        lacking = [kind for kind in ROUND if not self.faults[kind]]
        lacking += [step for step, share in STEPS_PER_FAULT.items() if counts[step] < max(1, share * total)]
        return lacking + ["faults in mid-move"] * (self.in_mid_move < 0.6 * total)

    def _pass(self, seconds, until=lambda: False):
        """Run the timers for this long, or until the condition holds."""
        end = time.monotonic() + seconds
        while not (found := until()) and time.monotonic() < end:
            self._timers.run(blocking=False)
            time.sleep(0.02)
        return found

    def _after(self, seconds, action, *arguments):
        self._timers.enter(seconds, 0, action, arguments)

    def _move_taint(self, chance, choices, tainted):
        """Taking a taint away calls off the moves that it has started."""
        chosen = () if self._ending else chance.choice([each for each in choices if each != tainted])
        for name in sorted({*tainted} ^ {*chosen}):
            wait_until(partial(self._set_taint, name, name in chosen), f"a change to the taints of {name}")
        self.log(f"taint: from {tainted} to {chosen}")
        if not self._ending:
            self._after(chance.uniform(1, 3.5), self._move_taint, chance, choices, chosen)

    def _set_taint(self, name, tainted):
        """Leave the controller's taint as it is. Returns whether the write succeeded."""
        node = self.cluster.api.get(path := f"/api/v1/nodes/{name}")
        others = [each for each in node["spec"].get("taints", ()) if each["key"] != "repair"]
        node["spec"]["taints"] = others + [taint("repair")] * tainted
        with ignoring(409):
            return self.cluster.api.replace(path, node)

    def _leader(self):
        return next((each for each in self.replicas if each.leads), None)

    def _strike(self, kind, chance):
        times = chance.randint(1, 3)
        match kind:
            case "lost reply":
                self._arm(kind, partial(Proxy.lose_reply, times=times), chance.choice(WRITES))
            case "500 after the write":
                self._arm(kind, partial(Proxy.lose_reply, code=500), chance.choice(WRITES))
            case "429":
                self._arm(kind, partial(Proxy.throttle, times=times), chance.choice(REQUESTS))
            case "500":
                self._arm(kind, partial(Proxy.fail, code=500, times=times), chance.choice(REQUESTS))
            case "late request":
                self._arm(kind, partial(Proxy.hold, times=1), chance.choice(WRITES), chance.uniform(0.3, 3))
            case _:
                self._pass(3, until=lambda: self._leader() and self.judge.moves_in_flight())
                leader = self._pass(30, until=self._leader)
                assert leader, "No replica has led for 30 s"
                self._strike_leader(kind, leader, chance)

    def _arm(self, kind, add, fields, lasts=1.0):
        """Set a fault on both proxies, so that it can also hit the next leader as it undoes a move."""
        self._await_hit(kind, fields, [add(each.proxy, **fields) for each in self.replicas], lasts)

    def _await_hit(self, kind, detail, faults, lasts):
        """Count a proxy's fault when it first hits, and lift it `lasts` seconds later."""
        expires = time.monotonic() + 6

        def lift():
            for each in faults:
                each.lift()

        def look():
            if any(each.hits for each in faults):
                self._count(kind, detail)
                self._after(lasts, lift)
            elif self._ending or time.monotonic() > expires:
                lift()
            else:
                self._after(0.02, look)

        look()

    def _strike_leader(self, kind, leader, chance):
        detail = f"{leader.name}, {leader.controller.log_file.parent.name}"
        match kind:
            case "kill" | "stop":
                self._count(kind, detail)
                leader.controller.signal(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
                self._pass(30, until=lambda: leader.controller.process.poll() is not None)
                assert leader.controller.process.poll() == (-signal.SIGKILL if kind == "kill" else 0)
                leader.start()
            case "freeze":
                # A short freeze keeps the Lease. After a long one, the old leader wakes beside a new one.
                self._count(kind, f"{detail}, {(seconds := chance.uniform(0.5, 2 * LEASE_SECONDS)):.1f} s")
                leader.frozen = True
                leader.controller.signal(signal.SIGSTOP)
                self._after(seconds, self._thaw, leader)
            case "pause":
                self._count(kind, f"{(seconds := chance.uniform(0.2, 1.2)):.1f} s")
                self._pause(+1)
                self._after(seconds, self._pause, -1)
            case "silent watch":
                resource = chance.choice(["pods", "pods", "nodes", "deployments", "poddisruptionbudgets"])
                if chance.random() < 0.3 and leader.proxy.is_watching(resource):
                    self._count(kind, f"{detail}, {resource}, until it gives up")
                    leader.proxy.half_open(resource)
                else:
                    fault, seconds = leader.proxy.pause_watch(resource), chance.uniform(0.5, 3)
                    self._await_hit(kind, f"{detail}, {resource}, {seconds:.1f} s", [fault], seconds)

    def _thaw(self, replica):
        replica.controller.signal(signal.SIGCONT)
        replica.frozen = False

    def _pause(self, change):
        self._pauses += change
        annotations = {PAUSED: "chaos" if self._pauses else None}
        self.cluster.api.patch("/api/v1/namespaces/kube-system", {"metadata": {"annotations": annotations}})

    def _count(self, kind, detail):
        moves = self.judge.moves_in_flight()
        self.faults[kind] += 1
        self.in_mid_move += bool(moves)
        self.log(f"FAULT {kind} ({detail}), with {moves} moves in flight")


def has_settled(cluster, judge, sizes):
    """Wait until the apps are whole, nothing of ours is left, and nothing changes any more."""
    seen, since = None, 0

    def settled():
        nonlocal seen, since
        if (versions := judge.versions()) != seen:
            seen, since = versions, time.monotonic()
        if time.monotonic() < since + QUIET or judge.leftovers() or judge.unsettled(sizes):
            return False
        listed = (each["metadata"] for path in WATCHED for each in cluster.api.list(path))
        return seen == {each["uid"]: each["resourceVersion"] for each in listed}

    try:
        return wait_until(settled, "the cluster to settle", SETTLES_WITHIN, interval=0.1)
    except AssertionError:
        return False


@pytest.fixture
def proxies(sandbox):
    with Proxy(sandbox) as first, Proxy(sandbox) as second:
        yield first, second


def test_faults_in_mid_move_delete_no_third_pod_and_leave_nothing(proxies, cluster, controller, tmp_path):
    sizes, started = deploy_apps(cluster), []

    def start(*arguments, **keywords):
        started.append(controller(*arguments, **keywords))
        return started[-1]

    def log(text):
        timeline.write(f"{datetime.now(UTC):%H:%M:%S.%f} {text}\n")

    with ExitStack() as stack:
        timeline = stack.enter_context((tmp_path / "timeline.log").open("a", buffering=1))
        judge = Judge(cluster.api.list("/apis/policy/v1/poddisruptionbudgets"), log)
        for path in WATCHED:
            stack.callback(Follower(cluster.api, path, judge.note).stop)
        replicas = [Replica(f"replica {index}", proxy, start) for index, proxy in enumerate(proxies)]
        wait_until(lambda: any(each.leads for each in replicas), "a leader", timeout=60)
        chaos, began = Chaos(cluster, judge, replicas, log), time.monotonic()
        chaos.run()
        ended = time.monotonic()
        # The replicas are still running, since one that stops would undo what it had forgotten.
        settled = has_settled(cluster, judge, sizes)

    print(
        f"\n{SEED=}: {chaos.faults.total()} faults in {ended - began:.0f} s, {chaos.in_mid_move} in mid-move"
    )
    print(f"Faults: {dict(chaos.faults)}\nSteps: {dict(judge.counts)}")
    print(f"Settling took {time.monotonic() - ended:.0f} s. The timeline is in {timeline.name}")
    found = [*judge.harms, *judge.leftovers(), *(f"{name} is not whole" for name in judge.unsettled(sizes))]
    assert not found, "\n".join(found)
    assert settled
    assert chaos.lacking() == []
    assert [each.controller.process.poll() for each in replicas] == [None, None]
    assert [each.log_file for each in started if "Traceback" in each.output] == []
