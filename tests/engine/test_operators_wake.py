"""Whatever happens to operators' pods, each hold is woken by what lifts it."""

import os
import random

import pytest

from reconciler.model.durations import show_time
from reconciler.model.marks import EVICT, EVICTION_IN_PROGRESS
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, budget, pod, policy, replicas, running
from tests.guards.scene import DUPLICATES, TAINTS
from tests.support.objects import service, statefulset
from tests.support.operators import leader_worker_set, ray_cluster, rollout_marks, rollout_pods
from tests.support.simulation import Simulation

SEEDS = int(os.environ.get("STORM_SEEDS", "12"))
NODES, RUN = ["a", "b", "c", "d"], "example.com/run"
POLICY = policy(
    TAINTS, DUPLICATES, guards={"settle": False, "backoff": False}, workloads={"gangLabels": [RUN]}
)


def systems(somewhere):
    """Each is a list of objects. Their pods are so large that they often have nowhere to go."""
    ordered = statefulset("ordered", 5)
    del ordered["spec"]["podManagementPolicy"]
    return [
        leader_worker_set(somewhere(2), somewhere(2), somewhere(2), with_owners=True),
        leader_worker_set(somewhere(3), somewhere(3), says_size=False),
        ray_cluster(*somewhere(4)),
        replicas("db", *somewhere(3), owner_kind="Database.example.com"),
        [*rollout_pods("blue", *somewhere(2)), *rollout_pods("green", *somewhere(2))],
        [ordered, *replicas("ordered", *somewhere(5), owner_kind="StatefulSet")],
        replicas("grouped", *somewhere(3), annotations={"pod-group-name": "x"}),
        [
            *replicas("one", *somewhere(2), labels={RUN: "1"}),
            *replicas("two", *somewhere(1), labels={RUN: "1"}),
        ],
        [
            *(running(pod(f"lead-{run}", *somewhere(1), owner="lead", labels={RUN: run})) for run in "12"),
            *(each for run in "12" for each in replicas(f"work{run}", *somewhere(2), labels={RUN: run})),
        ],
    ]


class Operated(Simulation):
    def __init__(self, seed, system):
        self.random = random.Random(seed)
        objects = systems(lambda count: self.random.choices(NODES, k=count))[system]
        for each in objects:
            if each["kind"] == "Pod":
                each["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
        super().__init__(*map(node, NODES), *objects)
        self.first = {name: self.get(kind, name) for kind, name in self.objects if kind == "Pod"}

    def change(self):
        pick = self.random.choice
        match pick(["taint", "taint", "pod", "pod", "pod", "pod", "service", "budget", "time"]):
            case "taint":
                self.taint(pick(NODES), *pick([[], ["broken"]]))
            case "pod":
                self.change_pod(pick(sorted(self.first)))
            case "service":
                self.put(
                    service("active", pick([rollout_marks("blue"), rollout_marks("green"), {"app": "shop"}]))
                )
            case "budget":
                app = pick([each["metadata"]["labels"].get("app", "") for each in self.first.values()])
                self.put(budget(app or "none", pick([0, 1, 9])))
            case "time":
                self.run(pick([20, 200]))

    def change_pod(self, name):
        pick = self.random.choice
        if ("Pod", name) not in self.objects:
            pod = self.first[name] | {"spec": self.first[name]["spec"] | {"nodeName": pick(NODES)}}
            pod["metadata"] = {key: value for key, value in pod["metadata"].items() if key != "uid"}
            self.put(running(pod, START - self.now, ready=pick([True, True, False])))
            return
        pod = self.get("Pod", name)
        metadata = pod["metadata"]
        match "delete" if "deletionTimestamp" in metadata else pick(["ready"] * 3 + ["exit", "mark", "role"]):
            case "delete":
                self.delete("Pod", name)
                return
            case "ready":
                pod["status"]["conditions"][0]["status"] = pick(["True", "True", "False"])
            case "exit":
                metadata["deletionTimestamp"] = show_time(self.now)
            case "mark":
                metadata["annotations"].pop(EVICTION_IN_PROGRESS, None)
                metadata["annotations"].pop(EVICT, None)
                metadata["annotations"] |= pick(
                    [{}, {}, {EVICT: "false"}, {EVICT: "true"}, {EVICTION_IN_PROGRESS: ""}]
                )
            case "role":
                metadata["labels"]["spilo-role"] = pick(["master", "replica"])
        self.put(pod)


@pytest.mark.parametrize("system", range(len(systems(lambda count: ["a"] * count))))
def test_a_full_review_finds_nothing_that_the_engine_has_missed(system, sampled, few_seeds):
    evictions, guards = 0, set()
    for seed in sampled(range(SEEDS)):
        sim = Operated(seed, system).start(POLICY)
        for step in range(60):
            sim.change()
            sim.run(3)
            while sim.engine.scheduler.queue:
                sim.run(0.25)
            # Which of an imbalance's pods are named as held can depend on the guard that came first.
            before = len(sim.journal.done), bool(sim.held)
            sim.engine.start("check")
            assert (len(sim.run(0).journal.done), bool(sim.held)) == before, (seed, step)
            guards.update(sim.held.values())
        evictions += len(sim.journal.done)
    assert (evictions > SEEDS and len(guards) > 2) or few_seeds
