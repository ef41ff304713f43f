"""Scores that differ by version, or that are not known. These are worked examples, with no scheduler."""

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import PREFERRED
from reconciler.model.schedulers import BALANCE, IMAGES, POD_AFFINITY, RESOURCES, SPREAD
from reconciler.placement.prediction import Prediction
from reconciler.placement.scores.base import Moment, OldPod
from reconciler.placement.scores.resources import NodeResourcesFit
from reconciler.placement.search import Placement
from reconciler.sandbox.objects import HOSTNAME, ZONE, node
from reconciler.testing.objects import policy, replicas
from tests.guards.scene import hold_of, loner
from tests.placement.profiles import PROFILES, model_of
from tests.support.objects import service
from tests.support.simulation import Simulation
from tests.support.storage import claim, csi_driver, ephemeral, storage_class, volume

LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 40}}}
BALANCING = policy(LOW, guards={"settle": False})


def on_version(minor, *objs):
    sim = Simulation(*objs)
    sim.store.kubernetes_minor.put("", minor)
    return sim


def prediction(sim, name="victim", **profile):
    pod = sim.store.pods[sim.get("Pod", name)["metadata"]["uid"]]
    return Prediction(Placement(ClusterView(Overlay(sim.store))), pod, model_of(profile))


def scores(sim, name="victim", **profile):
    """Each plugin's scores, for the nodes in order of name."""
    scored, _ = prediction(sim, name, **profile).late.scores(())
    return {each.plugin.name: each.scores for each in scored}


def even_and_skewed(minor, *objs, **victim):
    """Each node has 8 cores and 32 GiB. These are the percentages of CPU and memory in use.

             without the pod   balance   with the pod   balance   LeastAllocated
    even     25 and 37.5       93        50 and 50      100       50
    skewed   0 and 50          75        25 and 62.5    81        (75 + 37) // 2 = 56
    """
    return on_version(
        minor,
        *map(node, ("even", "skewed")),
        loner("fixed-even", "even", cpu="2", memory="12Gi", owner=None),
        loner("fixed-skewed", "skewed", cpu="0", memory="16Gi", owner=None),
        loner("victim", "even", cpu="2", memory="4Gi", **victim),
        *objs,
    )


@pytest.mark.parametrize(
    ("minor", "balance"), [(35, [100, 81]), (36, [50 + (50 + 100 - 93) // 2, 50 + (50 + 81 - 75) // 2])]
)
def test_balanced_allocation_scores_the_change_from_1_36(minor, balance):
    found = scores(even_and_skewed(minor))
    assert (found[RESOURCES], found[BALANCE]) == ([50, 56], balance)


def test_pod_that_makes_a_node_less_even_scores_under_75():
    """The pod takes all the CPU of an empty node, so its balance falls from 100 to 50."""
    sim = on_version(37, node("a"), node("b", cpu="32"), loner("victim", "a", cpu="8", memory="0"))
    assert scores(sim)[BALANCE] == [50, 50 + (50 + 87 - 100) // 2]
    assert BALANCE not in scores(on_version(37, node("a"), loner("victim", "a", cpu=None, memory=None)))


def test_move_follows_the_formula_of_the_clusters_version():
    sim = even_and_skewed(35).start(BALANCING)
    assert hold_of(sim, "victim").why.endswith(f"mostly from {BALANCE}")
    sim.store.kubernetes_minor.put("", 36)
    assert sim.run().evicted == ["victim"]


@pytest.mark.parametrize(("minor", "score"), [(35, 17), (36, 69), (37, 34)])
def test_image_volumes_add_to_the_sum_from_1_36_and_to_its_bound_from_1_37(minor, score):
    """One node of two has both images, so they add 195 and 505 MiB.

    1.35: (195 - 23) / (1000 - 23).  1.36: (700 - 23) / (1000 - 23).  1.37: (700 - 23) / (2000 - 23).
    """
    holder, sizes = node("a"), {"app:1": 390, "weights:latest": 1010}
    holder["status"]["images"] = [{"names": [name], "sizeBytes": size << 20} for name, size in sizes.items()]
    victim = loner("victim", "b", volumes=[{"name": "weights", "image": {"reference": "weights"}}])
    victim["spec"]["containers"][0]["image"] = "app:1"
    assert scores(on_version(minor, holder, node("b"), victim))[IMAGES] == [score, 0]


def with_scratch_disk(minor, *objs):
    disk = storage_class("fast"), claim("victim-scratch", "fast", volumeName="scratch"), volume("scratch")
    return even_and_skewed(minor, *disk, *objs, volumes=ephemeral("fast"))


def test_move_is_held_where_free_storage_differs_and_is_scored_only_from_1_37():
    assert with_scratch_disk(37, csi_driver()).start(BALANCING).evicted == ["victim"]
    tracked = with_scratch_disk(37, csi_driver(storageCapacity=True)).start(BALANCING)
    assert "cannot be judged" in hold_of(tracked, "victim").why
    for minor in (36, 37):
        unread = with_scratch_disk(minor)
        unread.store.storage_classes.set_available(False)
        assert scores(unread).get("VolumeBinding", "skipped") == ("skipped" if minor == 36 else None)


GPU = "example.com/gpu"


@pytest.mark.parametrize(("minor", "is_known"), [(35, True), (36, False)])
def test_extended_resource_that_a_device_class_may_serve_has_no_known_score(minor, is_known):
    victim = loner("victim", "a")
    victim["spec"]["containers"][0]["resources"]["requests"][GPU] = "1"
    sim = on_version(minor, node("a"), victim)
    pod = sim.store.pods[victim["metadata"]["uid"]]
    cluster = ClusterView(Overlay(sim.store))
    moment = Moment(cluster, pod, model_of(PROFILES["ratio"]), OldPod.GONE, leaving=False)
    found = NodeResourcesFit.at(moment).scores(Placement(cluster).room.columns())
    assert (found is not None) == is_known


def drawn_by_zone_label(minor):
    """`client` prefers to be beside the pods of its zone, which `victim` is only once it is bound."""
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {ZONE: "east"}}}
    affinity = {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}
    client = loner("client", "skewed", cpu="0", memory="0", affinity=affinity, owner=None)
    return even_and_skewed(minor, client, labels={ZONE: "east"})


def test_scores_that_go_by_the_labels_which_binding_adds_are_not_known_from_1_35():
    assert [scores(drawn_by_zone_label(minor))[POD_AFFINITY] for minor in (34, 35)] == [[0, 100], None]
    for key, is_known in ((ZONE, False), ("app", True)):
        pods = replicas("web", "a", "b", labels={ZONE: "web"})
        sim = on_version(35, node("a"), node("b"), *pods, service("local", {key: "web"}))
        assert (scores(sim, "web-0")[SPREAD] is not None) == is_known


def test_score_that_is_not_known_must_be_outweighed():
    """InterPodAffinity can give 200 points, and our soft taint takes 300.

    While the pod terminates, `even` gets 300 + 200 + 31 + 71, and `skewed` 300 + 200 + 56 + 78.
    """
    sim = drawn_by_zone_label(36).start(BALANCING)
    assert hold_of(sim, "victim").why == (
        "the scheduler may pick even (its present node): it scores 602 against 634 for skewed "
        "without InterPodAffinity, whose scores cannot be worked out"
    )
    sim = drawn_by_zone_label(36).start(BALANCING | {"moves": {"steer": True}})
    assert (sim.writes, sim.evicted) == (["steer even"], ["victim"])
