"""Each plugin's score for each node, against the real kube-scheduler's. SCORED_PODS lengthens it."""

import json
import os
from collections import Counter
from itertools import count

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.model.schedulers import SchedulerProfile, ScoringStrategy
from reconciler.placement import scores
from reconciler.placement.prediction import Prediction
from reconciler.placement.search import Placement
from reconciler.sandbox import path_of
from reconciler.testing.objects import released
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from tests.placement.oracle import scored_nodes
from tests.placement.scored_generator import ScoredGenerator
from tests.placement.test_differential import read_store

PODS_WANTED = int(os.environ.get("SCORED_PODS", 60))
RESIDENTS, PROBES = 40, 80
EVICTED, RELEASED = "replaces an evicted pod", "replaces a released pod"


def terminate(cluster, stored):
    cluster.api.delete(path_of(stored), {"gracePeriodSeconds": 3600})


def build(cluster, generator):
    """Returns the probes, and by name the fate of each one's predecessor, if it has one."""
    cluster.create(*generator.setting())
    for index in range(RESIDENTS):
        stored = cluster.create(generator.bound(generator.replica(""), f"resident-{index}"))
        if (fate := generator.fate(*["Running"] * 4, "Succeeded", EVICTED)) == EVICTED:
            terminate(cluster, stored)
        else:
            cluster.api.patch(f"{path_of(stored)}/status", {"status": {"phase": fate}})
    probes, fates = [generator.replica(f"probe-{index}") for index in range(PROBES)], {}
    for probe in probes:
        name, owners = probe["metadata"]["name"], probe["metadata"].get("ownerReferences")
        if owners and owners[0]["kind"] == "ReplicaSet" and (fate := generator.fate(EVICTED, RELEASED, None)):
            before = cluster.create(generator.bound(probe, f"{name}-old"))
            fates[name] = fate, before
            if fate == EVICTED:
                terminate(cluster, before)
            else:
                cluster.api.replace(path_of(before), released(before))
    return probes, fates


def our_scores(store, raw, strategy, overlap):
    """Weighted, by plugin and node, for the replacement of this pod."""
    Intake(store, PODS).put(raw)
    cluster, pod = ClusterView(Overlay(store)), store.pods[raw["metadata"]["uid"]]
    scoring = Prediction(
        Placement(cluster), pod, SchedulerProfile(strategy=ScoringStrategy(strategy)), overlap
    ).early
    steered = {node.name for node in store.nodes.values() if node.steered}
    columns = scoring.by_plugin | {scores.TAINTS: scores.taints(pod.template.needs, scoring.nodes, steered)}
    return {
        plugin: {
            node.name: scores.WEIGHTS[plugin] * each for node, each in zip(scoring.nodes, column, strict=True)
        }
        for plugin, column in columns.items()
    }


def compare(cluster, seed, strategy, directory, counts):
    probes, fates = build(cluster, ScoredGenerator(seed))
    residents = {each["metadata"]["name"]: each for each in cluster.api.list("/api/v1/pods")}
    store = read_store(cluster, residents.values())
    intake = Intake(store, PODS)
    for bound, theirs in scored_nodes(cluster, probes, directory, strategy):
        name = bound["metadata"]["name"]
        fate, subject = fates.get(name, (None, bound | {"spec": bound["spec"] | {"nodeName": ""}}))
        if theirs:  # With one feasible node, nothing is scored.
            ours = our_scores(store, subject, strategy, fate == RELEASED)
            nodes = theirs[scores.RESOURCES]
            counts.update(["pods", *filter(None, [fate])])
            for plugin in ours.keys() | theirs.keys():
                expected = theirs.get(plugin, dict.fromkeys(nodes, 0))  # A skipped plugin logs nothing.
                found = ours.get(plugin, dict.fromkeys(nodes, 0))
                if len(set(expected.values())) > 1:
                    counts[plugin] += 1
                if found != expected:
                    wrong = {node: (found.get(node), score) for node, score in expected.items()}
                    wrong = {node: pair for node, pair in wrong.items() if pair[0] != pair[1]}
                    where = f"seed {seed}, {name} ({fate}), {plugin}"
                    yield f"{where}: ours and the scheduler's are {wrong}\n{json.dumps(subject['spec'])}"
        if fate:
            intake.put(residents[f"{name}-old"])
        intake.put(bound)


@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated"])
def test_every_score_is_the_schedulers(cluster, tmp_path, strategy):
    counts, disagreements, seeds = Counter(), [], count(int(strategy == "MostAllocated"), 2)
    while counts["pods"] < PODS_WANTED:
        disagreements += compare(cluster, next(seeds), strategy, tmp_path, counts)
        cluster.reset()
    print(f"\n{strategy}: {len(disagreements)} disagreements in {dict(counts)}")
    assert not disagreements, "\n\n".join(disagreements[:10])
    assert counts.keys() >= {*scores.WEIGHTS, EVICTED, RELEASED}
