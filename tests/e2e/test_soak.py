"""Seeded rounds of taints, rollouts, scaling and slow exits, on real controllers and imitated operators.

SOAK_EVICTIONS lengthens it, and SOAK_SEED gives other rounds. SOAK_GUARDS is a policy's `guards` in JSON,
to see what the judge finds without one.
"""

import json
import os
import random
import time
from collections import Counter
from itertools import count

from reconciler.sandbox import Follower, path_of
from reconciler.sandbox.objects import HOSTNAME, deployment
from reconciler.testing.objects import pdb, pod, policy
from tests.e2e import soak_judge
from tests.e2e.soak_judge import GRACE, State, app_of, is_ready, is_running
from tests.support.cluster import AT_ONCE, ignoring
from tests.support.imitations import LeaderWorkerSet, Members
from tests.support.objects import daemonset, job, kubelet, statefulset
from tests.support.wait import wait_until

EVICTIONS, SEED = int(os.environ.get("SOAK_EVICTIONS", 50)), int(os.environ.get("SOAK_SEED", 0))
# Short waits let many rounds fit in a run.
WAITS = {"settle": "1s", "backoff": {"initial": "2s", "max": "4s"}}
GUARDS = WAITS | json.loads(os.environ.get("SOAK_GUARDS", "{}"))
POLICY = policy(
    "RemovePodsViolatingNodeTaints", "RemoveDuplicates", evictor={"evictDaemonSetPods": True}, guards=GUARDS
)
WATCHED = [
    *(f"/api/v1/{plural}" for plural in ("pods", "nodes")),
    *(f"/apis/apps/v1/{plural}" for plural in ("deployments", "statefulsets", "daemonsets")),
    "/apis/batch/v1/jobs",
    "/apis/policy/v1/poddisruptionbudgets",
]
OPERATED = {"db": 3, "llm-0": 1, "llm-1": 1, "llm-2": 1}  # How many pods the operators keep of each app.
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def custom_pod(app, index, kind, **template):
    return pod(f"{app}-{index}", owner=app, owner_kind=kind, labels={"app": app}, **template)


class Soak:
    def __init__(self, cluster):
        self.cluster, self.random, self.numbers = cluster, random.Random(SEED), count()
        self.events, self.objects, self.jobs = [], {}, []
        self.nodes = cluster.add_nodes(6) + cluster.add_nodes("rare-0", "rare-1", labels={"pool": "rare"})
        slow = {"annotations": kubelet(ready_after=0.3, stop_after=0.3)}
        ordered = statefulset("ordered", 3, **slow)
        del ordered["spec"]["podManagementPolicy"]
        self.scalable = [ordered, statefulset("parallel", 5, **slow), deployment("covered", 6, **slow)]
        self.scalable += [deployment(f"web-{size}", size, **slow) for size in (2, 4, 9, 12)]
        singles = [deployment(f"lone-{index}", nodeSelector={"pool": "rare"}) for index in range(2)]
        singles.append(deployment("pinned", nodeSelector={HOSTNAME: "rare-0"}))
        cluster.create(*self.scalable, *singles, daemonset("agent"), pdb("covered", minAvailable=4))
        annotations = slow["annotations"] | {"members": "3"}
        members = [
            custom_pod("db", index, "Database.example.com", annotations=annotations) for index in range(3)
        ]
        self.operators = Members(cluster, members), LeaderWorkerSet(cluster, groups=3, size=2, **slow)

    def note(self, change, obj):
        self.events.append((time.monotonic(), change, obj))
        if change == "DELETED":
            self.objects.pop(obj["metadata"]["uid"], None)
        else:
            self.objects[obj["metadata"]["uid"]] = obj

    @property
    def state(self):
        return State(self.objects.copy())

    def play_round(self):
        pick = self.random.choice
        self.replace_job()
        self.replace_runners()
        for _ in range(2):
            pick([self.scale, self.roll_out, self.exit_slowly, self.exit_slowly])()
        time.sleep(pick([0, GRACE + 0.2]))  # Some troubles race the taints, and some are well under way.
        tainted = self.random.sample(self.nodes[:6], 2) + pick([[], ["rare-0"], ["rare-1"], self.nodes[6:]])
        for node in self.nodes:
            taints = ["broken"] if node in tainted else []
            self.cluster.taint(node, *taints)
        wait_until(
            lambda: (
                {name for name, node in self.state.nodes.items() if node["spec"].get("taints")} == {*tainted}
            )
        )
        pick([self.scale, self.roll_out])()
        self.wait_for_rest()

    def scale(self):
        owner = self.random.choice(self.scalable)
        size = owner["spec"]["replicas"] + self.random.choice([-1, 0, 1])
        self.cluster.api.patch(path_of(owner), {"spec": {"replicas": size}})

    def roll_out(self):
        template = {"metadata": {"annotations": {"round": str(next(self.numbers))}}}
        owner = self.random.choice([each for each in self.scalable if each["kind"] == "Deployment"])
        self.cluster.api.patch(path_of(owner), {"spec": {"template": template}})

    def exit_slowly(self):
        app = self.random.choice(["ordered", "parallel", "web-4", "db", "llm-0"])
        with ignoring(404):
            if pods := self.cluster.pods(app):
                # The first pod of an ordered StatefulSet keeps all the others from returning.
                chosen = self.random.choice([pods[0], pods[-1]])
                self.cluster.annotate(chosen, kubelet(stop_after=2 * GRACE))
                self.cluster.api.delete(path_of(chosen))

    def replace_runners(self):
        """Three start on one node, so that both strategies come to want them gone."""
        self.cluster.api.delete("/api/v1/namespaces/default/pods?labelSelector=app=runner")
        template = {"restartPolicy": "Never", "nodeName": self.random.choice(self.nodes[:6])}
        for _ in range(3):
            self.cluster.create(custom_pod("runner", next(self.numbers), "Runner.example.com", **template))

    def replace_job(self):
        if len(self.jobs) == 3:
            old = self.jobs.pop(0)
            self.cluster.api.delete(path_of(old), AT_ONCE)
            self.cluster.api.delete(
                f"/api/v1/namespaces/default/pods?labelSelector=app={old['metadata']['name']}"
            )
        spec = {"parallelism": 12, "backoffLimit": self.random.choice([0, 1, 2, 2, 3, 6])}
        spec |= self.random.choice([{}, {}, {}, {"podFailurePolicy": IGNORE}])
        self.jobs.append(self.cluster.create(job(f"job-{next(self.numbers)}", spec=spec)))
        self.cluster.wait_ready(self.jobs[-1]["metadata"]["name"], 12)

    def unrest(self):
        """What has yet to settle. A Job may take minutes to replace a pod, so none is waited for."""
        state = self.state
        busy = [pod for pod in state.pods if not is_ready(pod) and not app_of(pod).startswith("job-")]
        # The pod's last possible node may have been tainted after its eviction.
        busy = [pod for pod in busy if "nodeName" in pod["spec"] or state.has_a_node(pod)]
        sizes = Counter(app_of(pod) for pod in state.pods if is_running(pod))
        owners = (each for each in state.owners.values() if each["kind"] in ("Deployment", "StatefulSet"))
        return [
            *(f"{pod['metadata']['name']} is not ready" for pod in busy),
            *(
                f"{name} lacks its size"
                for each in owners
                if sizes[name := each["metadata"]["name"]] != state.declared(each)
            ),
            *(f"{app} lacks its size" for app, size in OPERATED.items() if sizes[app] != size),
            *(f"{name} is held without cause" for name in state.held_without_cause()),
        ]

    def wait_for_rest(self):
        try:
            wait_until(lambda: not self.unrest(), "rest", timeout=40, interval=0.1)
        except AssertionError as error:
            error.add_note(f"{self.unrest()}, after these faults: {soak_judge.review(self.events)[1]}")
            raise


def test_no_workload_is_harmed_and_no_hold_outlasts_its_cause(cluster, controller, request):
    soak, rounds = Soak(cluster), 0
    for path in WATCHED:
        request.addfinalizer(Follower(cluster.api, path, soak.note).stop)
    with soak.operators[0], soak.operators[1]:
        soak.wait_for_rest()
        process = controller(POLICY)
        while len(cluster.recorder.names) < EVICTIONS:
            soak.play_round()
            rounds += 1
    assert process.stop() == 0

    evicted, faults = soak_judge.review(soak.events)
    holds = Counter(line["heldBy"] for line in process.logs("Holding pod"))
    kinds = Counter(each.labels["app"].partition("-")[0] for each in cluster.recorder.evictions)
    print(f"\n{SEED=} {rounds=} evictions={len(evicted)} {kinds} {holds}")
    assert faults == []
    assert len(evicted) >= EVICTIONS
