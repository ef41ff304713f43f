"""A pool whose nodes are drained one after the other, and a judge that reads only a watch of pods."""

import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from reconciler.model.pods import REQUIRED
from reconciler.sandbox import Follower, path_of
from reconciler.sandbox.objects import HOSTNAME, deployment, is_ready, node
from reconciler.testing.objects import pdb, preferably_apart, spread
from tests.support.cluster import ignoring
from tests.support.jobs import ZONES
from tests.support.objects import daemonset, job, kubelet, statefulset
from tests.support.wait import wait_until

SEED = 1
NODES = [f"node-{index:02}" for index in range(12)]
NODE_MILLICORES = 4000
FULLNESS = 0.65
AGENT, AGENT_MILLICORES = "agent", 100
JOB, JOB_MILLICORES = "report", 500
JOB_SECONDS = 3  # The Job ends this long after its node is cordoned.


@dataclass(frozen=True)
class App:
    name: str
    replicas: int
    millicores: int
    ready_after: float
    stop_after: float
    budget: dict = field(default_factory=dict)
    rules: dict = field(default_factory=dict)
    stateful: bool = False

    @property
    def floor(self):
        """The fewest ready pods that its PDB allows."""
        if "maxUnavailable" in self.budget:
            return self.replicas - self.budget["maxUnavailable"]
        return self.budget.get("minAvailable", 0)

    def as_objects(self):
        workload = (statefulset if self.stateful else deployment)(
            self.name,
            self.replicas,
            cpu=f"{self.millicores}m",
            memory=f"{2 * self.millicores}Mi",
            annotations=kubelet(ready_after=self.ready_after, stop_after=self.stop_after),
            **self.rules,
        )
        return [workload, pdb(self.name, **self.budget)] if self.budget else [workload]


def seeded_apps(seed):
    """Apps that fill the pool to FULLNESS. Only `single`, a StatefulSet of one, cannot avoid an outage."""
    chance, apps = random.Random(seed), []

    def add(name, replicas, sizes=(250, 500, 750, 1000), **keywords):
        times = chance.choice([0.2, 0.3, 0.4]), chance.choice([0.1, 0.2])
        apps.append(App(name, replicas, chance.choice(sizes), *times, **keywords))

    for index in range(3):
        add(f"lone-{index}", 1)
        add(f"guarded-{index}", 1, budget={"minAvailable": 1})
    add("db", 3, budget={"maxUnavailable": 1}, stateful=True)
    add("single", 1, stateful=True)
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "apart"}}}
    add("apart", 4, budget={"minAvailable": 3}, rules={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
    add(
        "zonal",
        6,
        [250],
        budget={"maxUnavailable": 1},
        rules={"topologySpreadConstraints": [spread("zonal")]},
    )
    while fullness(apps) < FULLNESS - 0.03:
        name, replicas = f"web-{len(apps)}", chance.randint(2, 4)
        budget = chance.choice([{}, {"maxUnavailable": 1}, {"minAvailable": replicas - 1}])
        rules = chance.choice([{}, {"affinity": preferably_apart(name)}])
        add(name, replicas, (500, 750, 1000), budget=budget, rules=rules)
    return apps


def fullness(apps):
    """The share of the pool's CPU that is requested."""
    others = JOB_MILLICORES + len(NODES) * AGENT_MILLICORES
    return (others + sum(app.replicas * app.millicores for app in apps)) / (len(NODES) * NODE_MILLICORES)


@dataclass
class Outcome:
    """What an upgrade did. The counters are by app."""

    outages: Counter = field(default_factory=Counter)  # The times that its last ready pod was lost.
    seconds_down: Counter = field(default_factory=Counter)
    breaches: Counter = field(default_factory=Counter)  # The losses that left it short of its PDB.
    moves: Counter = field(default_factory=Counter)  # Its pods that were deleted, by whatever means.
    left_behind: list = field(default_factory=list)  # These pods still ran on a node after its drain.
    pending: list = field(default_factory=list)  # These pods fitted nowhere after a drain.
    job_survived: bool = False
    seconds: float = 0


class Judge:
    """Fills in an outcome from a watch of pods. A terminating pod does not count as ready."""

    def __init__(self, apps, outcome):
        self._floors, self._outcome = {app.name: app.floor for app in apps}, outcome
        self._down_since, self._deleted = {}, set()
        self.ready = defaultdict(set)

    def note(self, change, pod):
        uid, app, outcome = pod["metadata"]["uid"], _app(pod), self._outcome
        if app not in self._floors:
            return
        if (change == "DELETED" or "deletionTimestamp" in pod["metadata"]) and uid not in self._deleted:
            self._deleted.add(uid)
            outcome.moves[app] += 1
        ready = self.ready[app]
        if change != "DELETED" and is_ready(pod):
            if app in self._down_since:
                outcome.seconds_down[app] += time.monotonic() - self._down_since.pop(app)
            ready.add(uid)
        elif uid in ready:
            ready.remove(uid)
            if len(ready) < self._floors[app]:
                outcome.breaches[app] += 1
            if not ready:
                outcome.outages[app] += 1
                self._down_since[app] = time.monotonic()


class Pool:
    """Creates the nodes and workloads, and waits until they run."""

    def __init__(self, cluster, seed=SEED):
        self._cluster, self.apps = cluster, seeded_apps(seed)
        size = {"cpu": f"{NODE_MILLICORES}m", "memory": "16Gi"}
        cluster.create(*(node(name, zone=ZONES[i % 3], **size) for i, name in enumerate(NODES)))
        cluster.create(daemonset(AGENT, cpu=f"{AGENT_MILLICORES}m"))
        cluster.wait_ready(AGENT, len(NODES))
        self._job = cluster.create(job(JOB, cpu=f"{JOB_MILLICORES}m", spec={"backoffLimit": 0}))
        [self._job_pod] = cluster.wait_ready(JOB, 1)
        for app in sorted(self.apps, key=lambda app: -app.millicores):
            cluster.create(*app.as_objects())
        self._wait_whole()

    def upgrade(self, drain):
        """Call `drain(node)` for each node and uncordon it. Returns the outcome.

        The apps get to recover before the next drain, as they would while a real node restarts.
        """
        api, outcome = self._cluster.api, Outcome()
        judge = Judge(self.apps, outcome)
        with ExitStack() as stack:
            stack.callback(Follower(api, "/api/v1/pods", judge.note).stop)
            stack.enter_context(self._job_ending_after_its_cordon())
            began = time.monotonic()
            for name in NODES:
                drain(name)
                outcome.left_behind += self._running_on(name)
                outcome.pending += self._wait_placed()
                api.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": None}})
                self._wait_whole()
            outcome.seconds = time.monotonic() - began
            ready = {pod["metadata"]["uid"] for pod in self._pods()}
            wait_until(lambda: set().union(*list(judge.ready.values())) == ready, "the watch to catch up")
        outcome.job_survived = wait_until(self._job_ending, "the Job to end") == {"Complete"}
        return outcome

    @contextmanager
    def _job_ending_after_its_cordon(self):
        def succeed():
            with ignoring(404):
                self._cluster.annotate(self._job_pod, kubelet(succeed=""))

        def note(_, node):
            if node["spec"].get("unschedulable") and timer.ident is None:
                timer.start()

        timer = threading.Timer(JOB_SECONDS, succeed)
        selector = f"metadata.name={self._job_pod['spec']['nodeName']}"
        follower = Follower(self._cluster.api, "/api/v1/nodes", note, fieldSelector=selector)
        try:
            yield
        finally:
            follower.stop()
            timer.cancel()

    def _job_ending(self):
        conditions = self._cluster.api.get(path_of(self._job))["status"].get("conditions", ())
        return {each["type"] for each in conditions if each["status"] == "True"} & {"Complete", "Failed"}

    def _running_on(self, name):
        pods = self._cluster.api.list("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
        running = [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
        return [pod["metadata"]["name"] for pod in running if _app(pod) != AGENT]

    def _pods(self):
        return [pod for pod in self._cluster.pods() if _app(pod) not in (AGENT, JOB)]

    def _wait_placed(self):
        """Wait until each replica is ready or unschedulable. Returns the names of the latter."""

        def settled():
            pods = self._pods()
            unready = [pod for pod in pods if not is_ready(pod)]
            exist = Counter(map(_app, pods)) == {app.name: app.replicas for app in self.apps}
            return exist and all(map(_is_unschedulable, unready)) and [unready]

        [unready] = wait_until(settled, "each replica to be ready or unschedulable", 60, interval=0.1)
        return [pod["metadata"]["name"] for pod in unready]

    def _wait_whole(self):
        """Wait until all replicas are ready, and the PDBs say so."""

        def is_whole():
            budgets = self._cluster.api.list("/apis/policy/v1/poddisruptionbudgets")
            healthy = {each["metadata"]["name"]: each["status"]["currentHealthy"] for each in budgets}
            ready = Counter(_app(pod) for pod in self._pods() if is_ready(pod))
            return all(
                ready[app.name] == healthy.get(app.name, app.replicas) == app.replicas for app in self.apps
            )

        wait_until(is_whole, "all replicas to be ready", 60, interval=0.1)


def _app(pod):
    return pod["metadata"]["labels"]["app"]


def _is_unschedulable(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))
