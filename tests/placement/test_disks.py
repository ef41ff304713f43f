"""Attach limits, claims that have no volume yet, and volumes that cannot be read."""

import copy
import random

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.placement.filters.attach_limits import AT_LIMIT, LEAVES_WITH_DISK, NO_DRIVER
from reconciler.placement.filters.base import Doubt
from reconciler.placement.filters.present_zone import OTHER_ZONE
from reconciler.placement.search import Placement
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy, replicas
from reconciler.wire.kinds import KINDS
from tests.guards.scene import TAINTS, change, hold_of, loner, terminate
from tests.planners.test_consolidation import consolidating, pool
from tests.planners.test_make_room import STEER, fragmented, making_room
from tests.support.simulation import Simulation
from tests.support.storage import (
    DRIVER,
    attachment,
    claim,
    csi_driver,
    csi_node,
    disk,
    ephemeral,
    mounting,
    storage_class,
    volume,
)

NODE_FIT = {"nodeFit": True}
SELECTED = "volume.kubernetes.io/selected-node"


def two_nodes(*objs, limit=1, volumes=None):
    """`db` has a disk and must leave `bad`. The only other node, `free`, can attach `limit` disks."""
    nodes = node("bad", zone="east", taints=["broken"]), node("free", zone="east")
    db = loner("db", volumes=volumes or mounting("data"))
    return Simulation(*nodes, csi_node("free", {DRIVER: limit}), *disk("data"), db, *objs)


def tenant(name="tenant", on="free"):
    return *disk(name), loner(name, on, owner=None, volumes=mounting(name))


def named(sim, name):
    return sim.store.pods[sim.get("Pod", name)["metadata"]["uid"]]


def refusal(sim, on="free", name="db", overlap=False, cluster=None):
    cluster = cluster or ClusterView(Overlay(sim.store))
    return Placement(cluster).fit(named(sim, name), overlap).refusal(cluster.nodes[on])


def without(sim, *kinds):
    """The cluster as it looks to a role that cannot read these kinds."""
    for kind, name in list(sim.objects):
        if kind in kinds:
            sim.delete(kind, name)
    for kind in kinds:
        KINDS[kind].table(sim.store).set_available(False)
    return sim


@pytest.mark.parametrize(
    "remedy",
    [
        lambda sim: sim.put(csi_node("free", {DRIVER: 2})),
        lambda sim: sim.delete("CSINode", "free"),
        lambda sim: sim.delete("Pod", "tenant"),
        lambda sim: change(sim, "Pod", "tenant", status={"phase": "Succeeded"}),
    ],
)
def test_pod_is_held_until_its_only_other_node_can_attach_its_disk(remedy):
    sim = two_nodes(*tenant()).start(policy(TAINTS, evictor=NODE_FIT))
    assert sim.held == {"db": "nodeFit"} and f"1 {AT_LIMIT}" in hold_of(sim, "db").why
    remedy(sim)
    assert sim.run().evicted == ["db"]


def test_disk_counts_until_it_is_detached():
    sim = two_nodes(*tenant(), attachment("tenant", "free")).start(policy(TAINTS))
    assert not isinstance(refusal(sim), Doubt)
    terminate(sim, "tenant")
    assert isinstance(refusal(sim), Doubt)
    sim.delete("Pod", "tenant")
    assert sim.run().held == {"db": "lastReplica"}
    sim.delete("VolumeAttachment", "tenant-on-free")
    assert sim.run().evicted == ["db"]


def test_node_over_its_limit_takes_a_disk_that_it_has_only_while_its_user_stays():
    sim = two_nodes(limit=0)
    sim.put(*disk("data", "ReadWriteMany"), user := loner("user", "free", volumes=mounting("data")))
    assert refusal(sim) is None
    user["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    sim.put(user)
    assert refusal(sim) is LEAVES_WITH_DISK


def test_two_volumes_with_one_handle_are_one_disk():
    twin = *disk("twin", handle="data"), loner("twin", "free", volumes=mounting("twin"))
    assert refusal(two_nodes(*twin)) is None


@pytest.mark.parametrize("volumes", [lambda name: mounting(name), lambda name: ephemeral()])
def test_two_moves_do_not_take_one_last_attachment(volumes):
    objs = storage_class("fast", default=True), *disk("more"), loner("other", volumes=volumes("more"))
    sim = two_nodes(*objs, volumes=volumes("data"))
    evicted, held = sim.plan(policy(TAINTS, evictor=NODE_FIT))
    assert len(evicted) == 1 and list(held.values()) == ["nodeFit"]
    sim.put(csi_node("free", {DRIVER: 2}))
    assert len(sim.plan(policy(TAINTS, evictor=NODE_FIT))[0]) == 2


def test_pod_with_no_destination_does_not_race_a_last_replica_for_its_attachment():
    web = replicas("web", "bad", "free", volumes=ephemeral("fast"), priority=9)
    sim = two_nodes(storage_class("fast"), *web, limit=2)
    assert sim.plan(policy(TAINTS)) == (["db"], {"web-0": "lastReplica"})


def test_simulated_pod_frees_its_attachment_once_it_has_exited():
    sim = two_nodes(*tenant(), attachment("tenant", "free"))
    cluster = ClusterView(Overlay(sim.store))
    with cluster.draft() as draft:
        draft.evict(named(sim, "tenant"))
        assert refusal(sim, cluster=cluster) == AT_LIMIT
    with cluster.fork() as (fork, simulator):
        simulator.move(named(sim, "tenant"), "bad", exited=True)
        assert (refusal(sim, cluster=fork), refusal(sim, cluster=cluster)) == (None, AT_LIMIT)


def test_nominated_pod_keeps_the_last_attachment():
    nominee = pod("nominee", volumes=mounting("more")) | {"status": {"nominatedNodeName": "free"}}
    assert refusal(two_nodes(*disk("more"), nominee)) == "kept for a nominated pod"
    assert refusal(two_nodes(*disk("more"), nominee, limit=2)) is None


def test_own_node_takes_the_replacement_only_after_the_pod_has_gone():
    mine = loner("mine", "free", volumes=ephemeral("fast"))
    sim = two_nodes(storage_class("fast"), mine, *disk("mine-scratch"), attachment("mine-scratch", "free"))
    assert refusal(sim, name="mine") is None
    assert refusal(sim, name="mine", overlap=True) == AT_LIMIT


@pytest.mark.parametrize(("minor", "wanted"), [(36, None), (37, NO_DRIVER)])
def test_driver_can_bar_the_nodes_that_lack_it(minor, wanted):
    sim = two_nodes(csi_node("free", {}))
    sim.store.kubernetes_minor.put("", minor)
    assert refusal(sim) is None
    sim.put(csi_driver(preventPodSchedulingIfMissing=True))
    assert refusal(sim) == wanted
    sim.put(csi_node("free", {DRIVER: None}))
    assert refusal(sim) is None


def test_node_is_emptied_only_if_all_of_its_disks_attach_elsewhere():
    sim = pool(*disk("one"), *disk("two"), csi_node("a", {DRIVER: 1}), csi_node("b", {DRIVER: 0}))
    for name in ("one", "two"):
        changed = sim.get("Pod", name)
        changed["spec"]["volumes"] = mounting(name)
        sim.put(changed)
    assert sim.start(consolidating()).run(60).evicted == []
    sim.put(csi_node("b", {DRIVER: 1}))
    assert sim.run(7200).evicted == ["one", "two"]


@pytest.mark.parametrize("kind", ["CSINode", "VolumeAttachment"])
def test_limit_that_cannot_be_counted_holds_until_it_can(kind):
    sim = without(two_nodes(limit=9), kind).start(policy(TAINTS))
    assert f"{kind}s cannot be read" in hold_of(sim, "db").why
    KINDS[kind].table(sim.store).set_available(True)
    assert sim.run().evicted == ["db"]


def test_volume_with_no_driver_needs_no_csi_nodes():
    sim = without(two_nodes(*disk("data", source={"nfs": {}})), "CSINode", "VolumeAttachment")
    assert refusal(sim) is None


@pytest.mark.parametrize("volumes", [mounting("data"), ephemeral()])
def test_pod_with_a_claim_has_no_destination_under_upstreams_role(volumes):
    sim = two_nodes(node("near", zone="east"), volumes=volumes)
    without(sim, "PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment")
    assert sim.start(policy(TAINTS)).held == {"db": "lastReplica"}
    assert "may have a CSI volume, and CSINodes cannot be read" in hold_of(sim, "db").why


@pytest.mark.parametrize("volumes", [mounting("data"), ephemeral()])
def test_pod_whose_volumes_cannot_be_read_stays_in_its_zone(volumes):
    sim = two_nodes(node("free", zone="west"), volumes=volumes)
    without(sim, "PersistentVolume", "StorageClass")
    assert refusal(sim) is OTHER_ZONE
    assert sim.start(policy(TAINTS)).held == {"db": "lastReplica"}
    sim.put(node("near", zone="east"))
    assert sim.run().evicted == ["db"]


def dated(made, year):
    made["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
    return made


@pytest.mark.parametrize(
    ("objs", "why"),
    [
        ([storage_class("a", default=True)], None),
        ([storage_class("a")], "no StorageClass would make"),
        ([storage_class("a", default=True, zones=["west"])], "has no volume for the node"),
        (
            [
                dated(storage_class("a", default=True), 2020),
                dated(storage_class("b", default=True, zones=["west"]), 2021),
            ],
            "has no volume for the node",
        ),
        ([storage_class("a", default=True), csi_driver(storageCapacity=True)], "the free storage"),
        ([storage_class("a", default=True, waits=False)], "chooses where"),
        (
            [
                storage_class("a", default=True, waits=False),
                volume("old"),
                claim("db-scratch", "a", volumeName="old"),
            ],
            None,
        ),
    ],
)
def test_replacement_gets_a_new_ephemeral_volume(objs, why):
    found = refusal(two_nodes(*objs, volumes=ephemeral()))
    assert why in found if why else found is None


@pytest.mark.parametrize(("minor", "is_judged"), [(36, True), (37, False)])
def test_free_volumes_that_the_scheduler_scores_cannot_be_judged(minor, is_judged):
    sim = two_nodes(storage_class("a"), volume("spare", storageClassName="a"), volumes=ephemeral("a"))
    sim.store.kubernetes_minor.put("", minor)
    assert (refusal(sim) is None) == is_judged


def with_phase(phase, objs):
    *others, last = objs
    return [*others, last | {"status": {"phase": phase}}]


@pytest.mark.parametrize(
    "objs",
    [
        [claim("data", "now"), storage_class("now", waits=False)],
        [claim("data")],
        [claim("data", "missing")],
        [],
        with_phase("Lost", disk("data")),
        with_phase("Pending", [volume("data"), claim("data", "later", volumeName="data")]),
        [claim("data", "west"), storage_class("west", zones=["west"])],
        [claim("data", "later", annotations={SELECTED: "gone"})],
        [claim("data", "local"), storage_class("local", "kubernetes.io/no-provisioner")],
        [
            claim("data", "local"),
            storage_class("local", "kubernetes.io/no-provisioner"),
            volume("small", storageClassName="local"),
        ],
        [claim("data", "later"), csi_driver(storageCapacity=True)],
        [claim("data", "later"), *(csi_node(name, {DRIVER: 0}) for name in "abc")],
    ],
)
def test_no_room_is_made_for_a_pod_that_its_claim_also_keeps_pending(objs):
    sim = fragmented(storage_class("later"), *objs, volumes=mounting("data"))
    assert sim.start(making_room(**STEER)).run(60).evicted == []
    sim.put(claim("data", "later"), csi_driver(), *(csi_node(name, {DRIVER: 1}) for name in "abc"))
    assert sorted(sim.run(60).evicted) == ["x", "y"]


@pytest.mark.parametrize("kind", ["PersistentVolumeClaim", "StorageClass", "CSIDriver"])
def test_no_room_is_made_for_a_pod_whose_claim_cannot_be_judged(kind):
    sim = without(fragmented(storage_class("later"), claim("data", "later"), volumes=mounting("data")), kind)
    assert sim.start(making_room(**STEER)).run(60).evicted == []


@pytest.mark.parametrize("seed", range(20))
def test_no_change_to_storage_leaves_a_pod_held_that_a_fresh_review_would_move(seed):
    chance, rules = random.Random(seed), policy(TAINTS, evictor=NODE_FIT)
    choices = [
        *(csi_node("free", {DRIVER: limit}) for limit in (0, 1, 2, 3)),
        *(csi_driver(storageCapacity=tracks) for tracks in (True, False)),
        *(storage_class("fast", zones=[zone]) for zone in ("east", "west")),
        *tenant(),
        *disk("data"),
        claim("data", "fast"),
        attachment("tenant", "free"),
        attachment("data", "free"),
    ]
    sim = two_nodes(*tenant(), volumes=chance.choice([mounting("data"), ephemeral("fast")])).start(rules)
    assert sim.held == {"db": "nodeFit"}
    for _ in range(500):
        obj = copy.deepcopy(chance.choice(choices))
        if (key := (obj["kind"], obj["metadata"]["name"])) in sim.objects and (
            key[0] == "Pod" or chance.random() < 0.3
        ):
            sim.delete(*key)
        else:
            sim.put(obj)
        fits = refusal(sim) is None
        assert sim.run().evicted == (["db"] if fits else [])
        if fits:
            return
    pytest.fail("the pod never fitted")
