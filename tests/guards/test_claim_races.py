"""A last replica keeps its device or attachment through restarts, races, and watches that are behind."""

import pytest

from reconciler.model.durations import show_time
from reconciler.model.pods import REQUIRED
from reconciler.placement.filters.base import Doubt
from reconciler.sandbox.objects import HOSTNAME, deployment, node, node_affinity
from reconciler.testing.objects import START, pod, policy, replicas, running, unschedulable
from tests.guards.scene import TAINTS, loner, scene
from tests.support.devices import (
    allocated,
    asking,
    claim_spec,
    claim_template,
    device,
    device_class,
    from_template,
    gpu_pod,
    made_for,
    resource_claim,
    resource_slice,
    sharing,
)
from tests.support.operators import leader_worker_set
from tests.support.simulation import Simulation, replica
from tests.support.storage import DRIVER as CSI
from tests.support.storage import attachment, csi_node, disk, ephemeral, mounting, storage_class
from tests.support.storage import claim as volume_claim

OLD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 600}}
LIFETIME, BOTH = policy(OLD), policy(OLD, TAINTS)
LARGE = "device.attributes['gpu.example.com'].model == 'large'"
KINDS = pytest.mark.parametrize("kind", ["named", "template"])


def cluster(*objs, nodes="ab"):
    return Simulation(*map(node, nodes), device_class(), claim_template(), *objs)


def stateful(name, on, **keywords):
    return running(pod(f"{name}-0", on, owner=name, owner_kind="StatefulSet", **keywords))


def model_with(kind):
    db = stateful("model", "a", resourceClaims=sharing("mine") if kind == "named" else from_template())
    return db, allocated(resource_claim("mine") if kind == "named" else made_for(db), "a", ["gpu-0"], db)


class Slow(Simulation):
    """An evicted pod terminates, and stays for its grace period."""

    routes = ()

    def after_eviction(self, step, old):
        self.routes = [*self.routes, (step.pod.name, step.destination)]

    def delete(self, kind, name):
        old = self.get(kind, name)
        old["metadata"]["deletionTimestamp"] = show_time(self.now + 30)
        self.put(old)


@KINDS
def test_a_restart_goes_ahead_if_its_device_will_be_free(kind):
    assert cluster(resource_slice("a"), *model_with(kind)).start(LIFETIME).evicted == ["model-0"]


@KINDS
def test_a_restart_is_held_while_a_pod_waits_for_its_device(kind):
    job, claim = gpu_pod("job", None, age=0)
    sim = cluster(resource_slice("a"), *model_with(kind), unschedulable(job, START), claim)
    assert sim.start(LIFETIME).evicted == []


@KINDS
def test_a_restart_is_held_while_its_device_is_tainted(kind):
    broken = device("gpu-0", {"taints": [{"key": "xid", "effect": "NoSchedule"}]})
    assert cluster(resource_slice("a", [broken]), *model_with(kind)).start(LIFETIME).evicted == []


def test_a_move_does_not_take_the_device_that_a_restart_counts_on():
    """model-0 needs gpu-0 again. Once it has exited, gpu-0 is the first device that other-0 gets."""
    large = claim_spec(asking(1, LARGE))
    model = stateful("model", "a", resourceClaims=from_template("large"))
    other = running(stateful("other", "b", resourceClaims=from_template()), age=0)
    sim = Slow(
        node("a"),
        node("b"),
        device_class(),
        claim_template(),
        claim_template("large", large),
        resource_slice("a", [device("gpu-0", model="large"), device("gpu-1", model="small")]),
        resource_slice("b", [device("gpu-0", model="small")]),
        model,
        allocated(made_for(model, large), "a", ["gpu-0"], model),
        other,
        allocated(made_for(other), "b", ["gpu-0"], other),
    ).start(BOTH)
    assert sim.routes == [("model-0", "a")]
    sim.taint("b", "upgrade")
    assert sim.run().routes == [("model-0", "a")]


def test_a_pod_with_no_destination_does_not_race_a_restart_for_its_attachment():
    pair = [replica(f"pair-{i}", on, "pair", age=0, volumes=ephemeral("fast")) for i, on in enumerate("bc")]
    sim = Slow(
        *map(node, "abc"),
        *(csi_node(each, {CSI: 1}) for each in "abc"),
        storage_class("fast"),
        *disk("data"),
        stateful("db", "a", volumes=mounting("data"), nodeSelector={HOSTNAME: "a"}),
        attachment("data", "a"),
        *pair,
        *disk("pair-0-scratch"),
        *disk("pair-1-scratch"),
    ).start(BOTH)
    assert sim.routes == [("db-0", "a")]
    sim.taint("b", "upgrade")
    assert sim.run().routes == [("db-0", "a")]


@pytest.mark.parametrize("pinned", ["b", "a"])
def test_a_waiting_pod_on_another_node_takes_a_network_device(pinned):
    model = stateful("model", "a", resourceClaims=from_template())
    job, claim = gpu_pod("job", None, age=0, nodeSelector={HOSTNAME: pinned})
    sim = cluster(
        resource_slice(None, 1, name="fabric", pool="fabric", allNodes=True),
        model,
        allocated(made_for(model), None, ["gpu-0"], model, pool="fabric"),
        unschedulable(job, START),
        claim,
    )
    assert sim.start(LIFETIME).evicted == []


@pytest.mark.parametrize("asks", ["claim", "extended"])
def test_a_replacement_needs_the_devices_that_its_owners_template_has_gained(asks):
    owner = deployment("model", 1) | {"kind": "StatefulSet"}
    owner["spec"]["updateStrategy"] = {"type": "OnDelete"}
    spec = owner["spec"]["template"]["spec"]
    if asks == "claim":
        spec["resourceClaims"] = from_template()
    else:
        spec["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = "1"
    sim = cluster(resource_slice("a"), owner, stateful("model", "a"))
    sim.taint("a", "upgrade")
    assert sim.start(policy(TAINTS)).evicted == []


@pytest.mark.parametrize("seen", [False, True])
def test_a_device_is_taken_though_its_named_claim_still_shows_another_node(seen):
    """first-0 has moved from c to b. The claims' watch is behind the pods'."""
    old, new = {"metadata": {"name": "old"}}, stateful("first", "b", resourceClaims=sharing("mine"))
    claim = allocated(resource_claim("mine"), *(("b", ["gpu-0"], new) if seen else ("c", ["gpu-0"], old)))
    sim = cluster(*map(resource_slice, "abc"), *gpu_pod("model", "a"), new, claim, nodes="abc")
    sim.taint("a", "upgrade")
    sim.put(sim.get("Node", "c") | {"spec": {"unschedulable": True}})
    assert sim.start(policy(TAINTS)).evicted == []


@pytest.mark.parametrize("seen", [False, True])
def test_a_claim_stays_with_a_second_user_that_it_does_not_show_yet(seen):
    model, claim = model_with("named")
    other = stateful("other", "a", resourceClaims=sharing("mine"), tolerations=[{"operator": "Exists"}])
    claim = allocated(claim, "a", ["gpu-0"], model, *([other] if seen else []))
    sim = cluster(*map(resource_slice, "ab"), model, other, claim)
    sim.taint("a", "upgrade")
    assert sim.start(policy(TAINTS)).evicted == []


def test_a_bound_pod_whose_ephemeral_claim_is_not_seen_yet_uses_an_attachment():
    sim = Simulation(
        node("bad", taints=["broken"]),
        node("free"),
        csi_node("free", {CSI: 1}),
        storage_class("fast"),
        *disk("data"),
        loner("db", volumes=mounting("data")),
        loner("new", "free", volumes=ephemeral("fast")),
    )
    assert sim.start(policy(TAINTS)).evicted == []


@pytest.mark.parametrize("terminating", [True, False])
def test_a_booking_with_no_node_is_not_judged_by_its_victims_claim(terminating):
    pair = (*gpu_pod("pair-0", "c", app="pair"), *gpu_pod("pair-1", "d", app="pair"))
    sim = cluster(*map(resource_slice, "acd"), *gpu_pod("model", "a"), *pair, nodes="abcd")
    sim.taint("c", "upgrade")
    assert sim.start(policy(TAINTS)).evicted == ["pair-0"]
    claim = sim.get("ResourceClaim", "pair-0-gpu")
    if terminating:
        claim["metadata"]["deletionTimestamp"] = show_time(sim.now)
    new, its_claim = gpu_pod("pair-2", None, app="pair")
    sim.put(claim, unschedulable(new, sim.now), its_claim)
    sim.taint("a", "upgrade")
    assert sim.run().held == {"model": "lastReplica"}
    sim.put(resource_slice("b"))
    assert sim.run().evicted == ["pair-0"]


@pytest.mark.parametrize("first", ["small", "large"])
def test_two_moves_do_not_count_on_the_order_of_pools(first):
    """The scheduler may give `any` the large device, whatever the slices are named."""
    large = claim_spec(asking(1, LARGE))
    slices = [
        resource_slice("b", [device("gpu-0", model=each)], pool=each, name=f"b-{int(each != first)}")
        for each in ("small", "large")
    ]
    here = resource_slice("a", [device(f"gpu-{i}", model="large") for i in range(2)])
    pods = (*gpu_pod("any", "a"), *gpu_pod("picky", "a", "gpu-1", template="large"))
    sim = cluster(here, *slices, claim_template("large", large), *pods)
    sim.taint("a", "upgrade")
    assert len(sim.plan(policy(TAINTS))[0]) == 1


def test_inline_iscsi_disks_of_one_target_conflict():
    def lun(number):
        return [
            {
                "name": "data",
                "iscsi": {"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:x", "lun": number},
            }
        ]

    sim = Simulation(
        node("bad", taints=["broken"]),
        node("free"),
        loner("db", volumes=lun(0)),
        loner("other", "free", volumes=lun(1)),
    )
    assert sim.start(policy(TAINTS)).evicted == []


def fleet(size, *objs):
    names = [f"n{i}" for i in range(size)]
    slices = (resource_slice(n, [device(f"gpu-{i}", model="large") for i in range(8)]) for n in names)
    sim = cluster(*slices, *gpu_pod("model", "n0"), *objs, nodes=names)
    sim.taint("n0", "upgrade")
    return sim


def tenant(templates, entries=1):
    claims = [
        {"name": f"c{i}-{j}", "resourceClaimTemplateName": each["metadata"]["name"]}
        for i, each in enumerate(templates)
        for j in range(entries)
    ]
    return *templates, unschedulable(replica("tenant", None, "tenant", resourceClaims=claims))


@pytest.mark.parametrize("fault", ["tainted device", "no template", None])
def test_a_member_of_the_last_gang_cannot_get_its_device_again(fault):
    leader, worker = leader_worker_set(["a", "b"])
    leader["spec"]["resourceClaims"] = from_template()
    taints = {"taints": [{"key": "xid", "effect": "NoSchedule"}]} if fault == "tainted device" else {}
    claim = allocated(made_for(leader), "a", ["gpu-0"], leader)
    sim = cluster(resource_slice("a", [device("gpu-0", taints)]), leader, worker, claim, nodes="abc")
    if fault == "no template":
        sim.delete("ResourceClaimTemplate", "gpu")
    sim.taint("b", "upgrade")
    assert sim.start(policy(TAINTS)).evicted == ([] if fault else ["llm-0-1"])


def test_a_pod_that_can_never_be_scheduled_does_not_hold_a_whole_fleet():
    typo = claim_template("t", claim_spec(asking(1, "device.attributes['gpu.example.com'].modle == 'x'")))
    assert fleet(20, *tenant([typo])).plan(policy(TAINTS))[0] == ["model"]


@pytest.mark.parametrize("stuck", [0, 1])
def test_each_waiting_replica_is_judged_by_its_own_ephemeral_claim(stuck):
    objs = []
    for index in range(2):
        job = unschedulable(replica(f"job-{index}", None, "job", volumes=ephemeral("fast")))
        job["metadata"]["uid"] = f"job-{index}"
        selected = {"volume.kubernetes.io/selected-node": "bad"} if index == stuck else {}
        own = volume_claim(f"job-{index}-scratch", "fast", annotations=selected)
        own["metadata"]["ownerReferences"] = [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": f"job-{index}",
                "uid": f"job-{index}",
                "controller": True,
            }
        ]
        objs += job, own
    sim = Simulation(
        node("bad", taints=["broken"]),
        node("free"),
        csi_node("free", {CSI: 1}),
        storage_class("fast"),
        *disk("data"),
        loner("db", volumes=mounting("data")),
        *objs,
    )
    assert sim.plan(policy(TAINTS))[0] == []


@pytest.mark.parametrize(("templates", "entries"), [(3, 1), (1, 100)])
def test_no_selector_of_a_pod_with_too_many_requests_is_evaluated(templates, entries, monkeypatch):
    def choices(number):
        return [asking(1, f"has(device.attributes['gpu.example.com'].a{number}_{each})") for each in range(8)]

    compiled = []
    monkeypatch.setattr("reconciler.placement.devices.matching.names_read", compiled.append)
    made = [claim_template(f"t{each}", claim_spec(*map(choices, range(32)))) for each in range(templates)]
    fleet(3, *tenant(made, entries)).plan(policy(TAINTS))
    assert compiled == []


def test_a_pod_with_no_destination_does_not_race_a_restart_for_its_room():
    pair = [replica(f"pair-{index}", on, "pair", age=0, cpu="6") for index, on in enumerate("bc")]
    sim = Slow(*map(node, "abc"), stateful("db", "a", cpu="6"), *pair).start(BOTH)
    sim.taint("b", "upgrade")
    assert (sim.run().routes, sim.held) == ([("db-0", "a")], {"pair-0": "lastReplica"})


@pytest.mark.parametrize("cause", ["CSINodes become unknown", "an upgrade"])
def test_a_command_that_was_just_admitted_is_decided_again(cause):
    sim = scene(
        *disk("data"), *replicas("db", "bad", volumes=mounting("data"), hostNetwork=True, hostUsers=False)
    )
    sim.accepting = False
    assert sim.start(policy(TAINTS)).waiting == ["db-0"]
    if cause == "an upgrade":
        sim.store.kubernetes_minor.put("", 36)
    else:
        sim.store.csi_nodes.set_available(False)
    sim.accepting = True
    assert (sim.run().evicted, sim.held) == ([], {"db-0": "lastReplica"})


def test_no_autoscaler_is_called_while_a_class_may_serve_the_extended_resource():
    gpu, home = "example.com/gpu", node("a")
    home["status"]["allocatable"][gpu] = "2"
    pods = replicas("web", "a", "a", affinity=node_affinity("pool", "main"))
    for each in pods:
        each["spec"]["containers"][0]["resources"]["requests"][gpu] = "1"
    sim = Simulation(home, node("b", labels={"pool": "main"}), *pods, resource_slice("b", 2))
    sim.store.kubernetes_minor.put("", 36)
    rule = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED], "requireDestination": False}}
    assert len(sim.plan(policy(rule))[0]) == 1
    sim.put(device_class(extendedResourceName=gpu))
    assert sim.plan(policy(rule))[0] == []


def test_a_storage_class_that_is_unknown_refuses_no_node_for_certain():
    pods = replicas("web", "a", volumes=ephemeral("fast"))
    sim = Simulation(
        node("a", zone="east"), node("b", zone="north"), storage_class("fast", zones=["west"]), *pods
    )
    sim.start(policy(TAINTS)).store.storage_classes.set_available(False)  # A stalled table keeps its records.
    [web] = sim.store.pods.values()
    assert isinstance(sim.engine.accounting.placement.refusals(web)["b"], Doubt)


def test_replicas_that_share_a_claim_on_a_tainted_node_stay_with_the_reason():
    pods = [replica(f"model-{index}", "a", "model", resourceClaims=sharing("mine")) for index in range(3)]
    sim = cluster(*map(resource_slice, "ab"), *pods, allocated(resource_claim("mine"), "a", ["gpu-0"], *pods))
    sim.taint("a", "upgrade")
    assert (sim.start(policy(TAINTS)).evicted, set(sim.held.values())) == ([], {"replacement"})
    sim.delete("Pod", "model-1")
    sim.delete("Pod", "model-2")
    assert sim.run().evicted == ["model-0"]


def test_a_pod_whose_selector_fails_keeps_no_room_on_a_node_without_devices():
    typo = claim_template("t", claim_spec(asking(1, "device.attributes['gpu.example.com'].modle == 'x'")))
    job = unschedulable(replica("job", None, "job", cpu="6", resourceClaims=from_template("t")))
    sim = cluster(resource_slice("a"), typo, job, loner("db", "a", cpu="6"))
    sim.taint("a", "upgrade")
    assert sim.plan(policy(TAINTS))[0] == ["db"]


def test_a_node_that_lacks_the_disks_driver_is_no_destination():
    nodes = node("bad", taints=["broken"]), node("new"), csi_node("bad", {CSI: 9}), csi_node("new", {})
    sim = Simulation(*nodes, *disk("data"), loner("db", volumes=mounting("data"))).start(policy(TAINTS))
    assert sim.held == {"db": "lastReplica"}
    sim.put(csi_node("new", {CSI: 9}))
    assert sim.run().evicted == ["db"]
