"""Scores, totals and winners under pasted profiles, against the real kube-scheduler's.

SCORED_PODS lengthens the test, and SAMPLED_NODES adds the one of percentageOfNodesToScore.
"""

import json
import os
from collections import Counter
from itertools import count, cycle

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.model.schedulers import DEVICES, RESOURCES, VOLUME_BINDING
from reconciler.placement.prediction import Prediction
from reconciler.placement.sampling import ONE_SAMPLE, sample_size
from reconciler.placement.search import Placement
from reconciler.sandbox import path_of
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, released
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from tests.placement.oracle import scored_nodes
from tests.placement.profiles import PROFILES, model_of
from tests.placement.scored_generator import ScoredGenerator
from tests.placement.test_differential import read_store

PODS_WANTED = int(os.environ.get("SCORED_PODS", 30))  # This many are compared under each profile.
SAMPLED_NODES = int(os.environ.get("SAMPLED_NODES", 0))
RESIDENTS, PROBES = 40, 40 * len(PROFILES)
EVICTED, RELEASED = "replaces an evicted pod", "replaces a released pod"
NOT_KNOWN = "a score that we do not know"
MODELS = {name: model_of(each) for name, each in PROFILES.items()}


def given_to(scheduler, pod):
    return pod | {"spec": pod["spec"] | {"schedulerName": scheduler}}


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
    return list(map(given_to, cycle(PROFILES), probes)), fates


def our_scores(store, raw, scheduler, overlap):
    """For the replacement: weighted scores by plugin and node, the totals, the pick, and what is unknown."""
    Intake(store, PODS).put(raw)
    cluster, pod = ClusterView(Overlay(store)), store.pods[raw["metadata"]["uid"]]
    scoring = Prediction(Placement(cluster), pod, scheduler, overlap).early
    (scored, totals), names = scoring.scores(cluster.steered), [node.name for node in scoring.nodes]
    by_plugin = {
        plugin.name: {name: weight * each for name, each in zip(names, scores, strict=True)}
        for plugin, weight, scores in scored
        if scores
    }
    unknown = [each.plugin.name for each in scored if each.scores is None]
    pick = scoring.pick(lambda node: None, cluster.steered, [ONE_SAMPLE])
    return by_plugin, dict(zip(names, totals, strict=True)), pick.node, unknown


def differences(ours, theirs):
    pairs = {node: (ours.get(node), theirs.get(node)) for node in ours | theirs}
    return {node: pair for node, pair in pairs.items() if pair[0] != pair[1]}


def compare(cluster, seed, directory, counts):
    probes, fates = build(cluster, ScoredGenerator(seed))
    residents = {each["metadata"]["name"]: each for each in cluster.api.list("/api/v1/pods")}
    store = read_store(cluster, residents.values())
    store.kubernetes_minor.put("", int(cluster.api.get("/version")["minor"].rstrip("+")))
    intake, profiles = (
        Intake(store, PODS),
        [each | {"schedulerName": name} for name, each in PROFILES.items()],
    )
    for bound, theirs, their_totals in scored_nodes(cluster, probes, directory, profiles):
        name, profile = bound["metadata"]["name"], bound["spec"]["schedulerName"]
        fate, subject = fates.get(name, (None, bound | {"spec": bound["spec"] | {"nodeName": ""}}))
        if theirs:  # With one feasible node, nothing is scored.
            ours, totals, pick, unknown = our_scores(store, subject, MODELS[profile], fate == RELEASED)
            counts[profile].update(["pods", *filter(None, [fate])])
            counts[profile].update(plugin for plugin, each in theirs.items() if len(set(each.values())) > 1)
            for plugin in unknown:  # All but its scores must still agree.
                counts[profile][NOT_KNOWN] += 1
                for name_of_node, score in theirs.pop(plugin, {}).items():
                    their_totals[name_of_node] -= score
            zeros = dict.fromkeys(theirs[RESOURCES], 0)  # A skipped plugin logs nothing.
            wrong = {
                each: differences(ours.get(each, zeros), theirs.get(each, zeros)) for each in ours | theirs
            }
            wrong["the total"] = differences(totals, their_totals)
            # The scheduler breaks a tie at random.
            winner = bound["spec"]["nodeName"]
            if not unknown and their_totals.get(pick) != their_totals[winner]:
                wrong["the winner"] = pick, winner
            for what in filter(wrong.get, wrong):
                where = f"seed {seed}, {profile}, {name} ({fate}), {what}"
                yield f"{where}: ours and the scheduler's are {wrong[what]}\n{json.dumps(subject['spec'])}"
        if fate:
            intake.put(residents[f"{name}-old"])
        intake.put(bound)


def test_every_score_is_the_schedulers(cluster, tmp_path):
    counts, disagreements, seeds = {name: Counter() for name in PROFILES}, [], count()
    while min(each["pods"] for each in counts.values()) < PODS_WANTED:
        disagreements += compare(cluster, next(seeds), tmp_path, counts)
        cluster.reset()
    print(f"\n{len(disagreements)} disagreements on {cluster.api.get('/version')['gitVersion']} in")
    print(*(f"{name}: {dict(each)}" for name, each in counts.items()), sep="\n")
    assert not disagreements, "\n\n".join(disagreements[:10])
    for name, each in counts.items():
        assert each.pop(NOT_KNOWN, 0) <= each["pods"] / 5
        assert each.keys() == {*MODELS[name].weights, "pods", EVICTED, RELEASED} - {VOLUME_BINDING, DEVICES}


@pytest.mark.skipif(not SAMPLED_NODES, reason="SAMPLED_NODES is not set")
def test_the_scheduler_scores_as_many_nodes_as_we_expect(cluster, tmp_path):
    cluster.create(*(node(f"node-{index}") for index in range(SAMPLED_NODES)))
    profiles = {f"percent-{each}": {"percentageOfNodesToScore": each} for each in (0, 10, 45, 70, 100)}
    pods = [given_to(name, pod(name)) for name in profiles]
    named = [each | {"schedulerName": name} for name, each in profiles.items()]
    found = {
        bound["metadata"]["name"]: len(totals)
        for bound, _, totals in scored_nodes(cluster, pods, tmp_path, named)
    }
    print(found)
    assert found == {
        name: sample_size(SAMPLED_NODES, model_of(each).percentage_scored) for name, each in profiles.items()
    }
