"""Destinations follow the profile of the pod's scheduler, and a node in doubt is one that it may land on."""

import pytest

from reconciler.cluster.wakeups import AnyNamespaceChanged
from reconciler.model.pods import REQUIRED
from reconciler.placement import fit
from reconciler.placement.filters.base import Doubt, SpecFilter
from reconciler.placement.search import NoFit, Placement
from reconciler.sandbox.objects import node, node_affinity
from reconciler.testing.objects import anti_affinity, namespace, pod, policy, replicas, spread
from tests.guards.scene import TAINTS, change, enforcing, hold_of, loner, scene
from tests.policy.policies import load
from tests.support import devices, storage
from tests.support.objects import service
from tests.support.simulation import Simulation, deployed

ZONE = "topology.kubernetes.io/zone"
UNKNOWN_PLUGIN = {"plugins": {"multiPoint": {"enabled": [{"name": "Gangs"}]}}}
DISK = {"volumes": storage.mounting("data")}
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
CALLS_AUTOSCALER = {
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED], "requireDestination": False}
}


def listed(profile, name="default-scheduler"):
    return [{"name": name, "profile": profile}]


def without(*plugins):
    return listed({"plugins": {"multiPoint": {"disabled": [{"name": each} for each in plugins]}}})


def configured(plugin, **args):
    return listed({"pluginConfig": [{"name": plugin, "args": args}]})


ONLY_POOL = configured("NodeAffinity", addedAffinity=node_affinity("pool", "main")["nodeAffinity"])
BY_ZONE = configured(
    "PodTopologySpread",
    defaultingType="List",
    defaultConstraints=[{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}],
)


def fitting(sim, schedulers):
    return sim.start(policy(TAINTS, evictor={"nodeFit": True}, schedulers=schedulers))


def test_added_affinity_holds_a_last_replica_until_a_node_meets_it():
    sim = enforcing(*replicas("web", "bad"), schedulers=ONLY_POOL)
    assert "2 its scheduler's addedAffinity" in hold_of(sim, "web-0").why
    assert change(sim, "Node", "b", metadata={"labels": {"pool": "main"}}).evicted == ["web-0"]


def test_a_profile_applies_only_to_the_pods_that_name_its_scheduler():
    sim = enforcing(
        *replicas("web", "bad"), *replicas("db", "bad", schedulerName="own"), schedulers=ONLY_POOL
    )
    assert (sim.held, sim.evicted) == ({"web-0": "lastReplica"}, ["db-0"])


def test_a_new_policy_reaches_every_view_and_drops_what_was_found():
    sim = enforcing(*replicas("web", "bad"), schedulers=ONLY_POOL)
    [held] = sim.store.pods.values()
    with sim.engine.accounting.cluster.fork() as (cluster, _):
        placement = Placement(cluster)
        assert isinstance(placement.search(held), NoFit)
        sim.engine.set_policy(load(policy(TAINTS)).policy)
        assert placement.search(held) in ("a", "b")
    assert sim.run().evicted == ["web-0"]


@pytest.mark.parametrize(
    ("plugin", "rule"),
    [
        ("InterPodAffinity", {"affinity": anti_affinity("db")}),
        ("PodTopologySpread", {"topologySpreadConstraints": [spread("web")]}),
    ],
)
def test_a_rule_that_only_the_scheduler_enforces_goes_with_its_plugin(plugin, rule):
    objs = *replicas("web", "bad", **rule), *replicas("db", "a", "b")
    assert enforcing(*objs).evicted == []
    assert enforcing(*objs, schedulers=without(plugin)).evicted == ["web-0"]


def disk(**labels):
    volume, claim = storage.disk("data")
    volume["metadata"]["labels"] = labels
    return volume, claim


def test_a_scheduler_that_may_put_a_pod_out_of_reach_of_its_volume_gives_it_no_destination():
    nodes = node("bad", zone="x", taints=["broken"]), node("a", zone="x"), node("b", zone="y")
    objs = *nodes, *replicas("web", "bad", **DISK)
    assert fitting(Simulation(*objs, *disk(**{ZONE: "x"})), []).evicted == ["web-0"]
    assert fitting(Simulation(*objs, *disk()), without("VolumeZone")).evicted == ["web-0"]
    assert fitting(Simulation(*objs, *disk()), without("VolumeBinding")).evicted == []
    sim = fitting(Simulation(*objs, *disk(**{ZONE: "x"})), without("VolumeZone"))
    assert "disables VolumeZone, so it may land where it cannot start" in hold_of(sim, "web-0").why
    sim.delete("Node", "b")
    assert sim.run().evicted == ["web-0"]


def test_a_scheduler_that_ignores_attach_limits_holds_a_pod_while_some_node_is_at_its_limit():
    objs = *disk(), *replicas("web", "bad", **DISK), storage.csi_node("b", {storage.DRIVER: 0})
    assert enforcing(*objs).evicted == ["web-0"]
    sim = enforcing(*objs, schedulers=without("NodeVolumeLimits"))
    assert "disables NodeVolumeLimits" in hold_of(sim, "web-0").why
    sim.put(storage.csi_node("b", {storage.DRIVER: 1}))
    assert sim.run().evicted == ["web-0"]


def test_a_scheduler_that_allocates_no_devices_gives_a_pod_with_claims_no_destination():
    gpus = devices.device_class(), devices.claim_template(), devices.resource_slice("a")
    objs = *gpus, *devices.gpu_pod("model-0", "bad"), *replicas("web", "bad")
    assert sorted(enforcing(*objs).evicted) == ["model-0", "web-0"]
    assert enforcing(*objs, schedulers=without("DynamicResources")).evicted == ["web-0"]


def zones():
    """The only node of zone x is tainted, so default constraints keep zone y from getting ahead."""
    return node("bad", zone="x", taints=["broken"]), node("a", zone="y")


def test_default_constraints_count_the_owners_pods():
    objs = *zones(), *replicas("web", "bad", "a"), *replicas("db", "bad")
    sim = fitting(Simulation(*objs), BY_ZONE)
    assert sim.evicted == ["db-0"]
    assert "1 its scheduler's default topology spread" in hold_of(sim, "web-0").why
    sim.put(node("new", zone="x"))
    assert sim.run().evicted == ["db-0", "web-0"]


def test_default_constraints_count_neither_the_pod_itself_nor_its_released_self():
    sim = Simulation(node("a", zone="x"), node("b", zone="x"), node("c", zone="y"), *deployed("web", "a"))
    placement = fitting(sim, BY_ZONE).engine.accounting.placement
    [web] = sim.store.pods.values()
    for overlap in (False, True):
        assert placement.fit(web, overlap).refusal(sim.store.nodes["b"]) is None


def test_a_pod_with_a_constraint_of_its_own_has_no_default_ones():
    soft = [spread("web", when="ScheduleAnyway")]
    sim = Simulation(*zones(), *replicas("web", "bad", "a", topologySpreadConstraints=soft))
    assert fitting(sim, BY_ZONE).evicted == ["web-0"]


def test_default_constraints_reach_another_owners_pods_only_through_services():
    pods = replicas("web", "bad", "a", owner_kind="Widget")
    sim = fitting(Simulation(*zones(), *pods), BY_ZONE)
    assert "go by Services, and none is known" in hold_of(sim, "web-0").why
    sim.put(service("dns", {"app": "dns"}, namespace="other"))
    assert sim.run().evicted == ["web-0"]

    known = service("dns", {"app": "dns"}), service("web", {"app": "web"})
    sim = fitting(Simulation(*zones(), *pods, *known), BY_ZONE)
    assert "default topology spread" in hold_of(sim, "web-0").why
    sim.delete("Service", "web")
    assert sim.run().evicted == ["web-0"]


@pytest.mark.parametrize(
    ("objs", "more", "guard"),
    [
        (replicas("web", "bad"), {}, "lastReplica"),
        (deployed("web", "bad"), {"moves": {"surge": True}}, "lastReplica"),
        (replicas("web", "bad", "a"), {"evictor": {"nodeFit": True}}, "nodeFit"),
        (replicas("web", "a", "a", cpu="3"), {}, "placement"),
    ],
)
def test_a_pod_whose_profile_is_not_modelled_has_no_destination(objs, more, guard):
    document = load(policy(TAINTS, LOW, schedulers=listed(UNKNOWN_PLUGIN), **more)).policy
    sim = scene(*objs).start(document).run(60)
    hold = hold_of(sim, "web-0")
    assert (hold.guard, sim.evicted, sim.writes) == (guard, [], [])
    assert "profile enables the unknown plugin 'Gangs', which is not modelled" in hold.why
    assert "leaving that out of the profile under schedulers" in hold.lifted_by


def test_such_a_pod_still_leaves_a_tainted_node_if_it_needs_no_destination():
    document = load(policy(TAINTS, schedulers=listed(UNKNOWN_PLUGIN))).policy
    assert scene(*replicas("web", "bad", "a")).start(document).evicted == ["web-0"]


def test_an_unlisted_scheduler_is_taken_to_have_the_default_filters():
    fits, wide = replicas("web", "bad", schedulerName="volcano"), loner(cpu="20", schedulerName="volcano")
    sim = fitting(scene(*fits, wide), [])
    assert (sim.evicted, sim.held) == (["web-0"], {"victim": "nodeFit"})


@pytest.fixture
def doubt(monkeypatch):
    """The pods of `odd` may or may not fit, until their namespace is labelled `barred`."""

    class Unsure(SpecFilter):
        @staticmethod
        def applies_to(cluster, pod):
            return pod.template.labels.get("app") == "odd"

        def refusal(self, node, room):
            return "barred" if "barred" in self.cluster.namespaces["default"].labels else Doubt("unsure")

        def wakes(self):
            return [AnyNamespaceChanged()]

    monkeypatch.setattr(fit, "FILTERS", [*fit.FILTERS, Unsure])


def bar(sim):
    sim.put(namespace("default", {"barred": ""}))
    return sim.run(60)


def test_a_replacement_that_may_land_is_not_sent_to_call_an_autoscaler(doubt):
    pods = replicas("odd", *"aaaa", affinity=node_affinity("disk", "ssd"))
    sim = Simulation(node("a"), node("b", labels={"disk": "ssd"}), *pods).start(policy(CALLS_AUTOSCALER))
    assert sim.run(60).evicted == []
    assert "its replacement may land" in hold_of(sim, "odd-0").why
    assert len(bar(sim).evicted) == 1


def test_a_replacement_that_may_land_is_not_surged_to_call_an_autoscaler(doubt):
    sim = enforcing(*deployed("odd", "bad"), moves={"surge": True})
    assert (sim.writes, sim.held) == ([], {"odd-0": "lastReplica"})
    assert bar(sim).writes[0] == "surge odd-0"


def test_a_waiting_pod_keeps_room_wherever_it_may_land(doubt):
    waiting = pod("waiting", labels={"app": "odd"}, cpu="6") | {"status": {"phase": "Pending"}}
    sim = enforcing(waiting, *replicas("web", "bad", cpu="6"))
    assert "2 room kept for unscheduled pods" in hold_of(sim, "web-0").why
    assert bar(sim).evicted == ["web-0"]
