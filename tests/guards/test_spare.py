"""No move for balance takes the last of the room that `spareCapacity` keeps."""

import random
from collections import Counter

import pytest
from structlog.testing import capture_logs

from reconciler.engine.plan import PlanRun
from reconciler.placement.search import Placement
from reconciler.placement.spare import is_spare, spare_pods
from reconciler.placement.spare_room import SpareRoom
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy, replicas, unschedulable
from reconciler.testing.simulation import loaded
from reconciler.testing.triggers import NO_WAITS, settle
from tests.guards.scene import DUPLICATES, TAINTS, hold_of, loner, terminate
from tests.support.devices import claim_template, device_class, gpu_pod, resource_slice
from tests.support.replacing import Replacing
from tests.support.simulation import Chaos, Simulation

GPU = "example.com/gpu"
BY_CLASS = "deviceclass.resource.kubernetes.io/" + device_class()["metadata"]["name"]
LAST_ROOM = "the last room for spareCapacity training"
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
HIGH = {"HighNodeUtilization": {"thresholds": {"cpu": 30}}}
PACKER = {"schedulers": [{"name": "default-scheduler", "scoring": "MostAllocated"}]}


def spare(name="training", count=1, **more):
    return {"name": name, "requests": {GPU: 8}, "count": count, **more}


def gpu_node(name, gpus=8, **keywords):
    made = node(name, **keywords)
    made["status"]["allocatable"][GPU] = str(gpus)
    return made


@pytest.mark.parametrize("resource", [GPU, BY_CLASS])
def test_stand_ins_take_room_by_extended_resource_and_by_claim(resource):
    nodes = [gpu_node("a", taints=[GPU]), gpu_node("b", 7)]
    if resource == BY_CLASS:
        nodes = [node("a"), node("b"), resource_slice("a", 8), resource_slice("b", 7), device_class()]
    sim = Simulation(*nodes).start(policy(DUPLICATES, spareCapacity=[spare(count=2, requests={resource: 8})]))
    cluster, entries = sim.engine.accounting.cluster, sim.engine.policy.settings.spare_capacity
    first, second = spare_pods(cluster, entries)
    assert (first.name, second.name, is_spare(first)) == ("training", "training-2", True)
    assert first.template is second.template is spare_pods(cluster, entries)[0].template
    assert [each.name for each in Placement(cluster).fitting(first)] == ["a"]
    with cluster.fork() as (view, simulator):
        simulator.move(first, "a", exited=True)
        assert list(Placement(view).fitting(second)) == []


def cores(amount, name="training", **more):
    return spare(name, requests={"cpu": amount}, **more)


def keeping(*entries, strategy=DUPLICATES, guards=None, **top_level):
    return policy(
        strategy, guards={"settle": False} | (guards or {}), spareCapacity=list(entries), **top_level
    )


def crowded(*objs):
    """Two replicas share `a`, which has 2 of its 8 cores left."""
    return Replacing(node("a"), fixed("a", 4), *replicas("web", "a", "a", cpu="1"), *objs)


def fixed(on, cpu):
    return loner(f"fixed-{on}", on, cpu=str(cpu), memory=f"{4 * cpu}Gi", owner=None)


def test_the_hold_names_the_entry_and_ends_with_room_elsewhere():
    sim = crowded(node("b"), node("c", taints=["theirs"]), fixed("c", 1))
    sim.start(keeping(cores(8, tolerations=[{"key": "theirs", "operator": "Exists"}])))
    hold = hold_of(sim, "web-0")
    assert (sim.evicted, hold.why) == ([], f"it has nowhere to go but b ({LAST_ROOM})")
    assert hold.lifted_by.endswith("or room for that entry on another node")
    assert terminate(sim, "fixed-c").evicted == []  # It may never exit.
    sim.delete("Pod", "fixed-c")
    assert [to for *_, to in sim.run().moves] == ["b"]


def test_a_move_is_held_while_the_scheduler_prefers_the_last_free_node():
    sim = crowded(node("b"), node("c"), fixed("c", 1)).start(keeping(cores(8)))
    hold = hold_of(sim, "web-0")
    assert hold.why.startswith(f"the scheduler would pick b ({LAST_ROOM})")
    assert hold.lifted_by == "a change in the nodes' scores, or room for that entry on another node"
    sim.engine.set_policy(loaded(keeping(cores(7))))
    assert [to for *_, to in sim.run().moves] == ["b"]


def test_a_packing_scheduler_passes_the_free_node_by_unless_its_pick_is_not_predicted():
    objs = node("b"), node("c"), fixed("c", 7)
    assert [to for *_, to in crowded(*objs).start(keeping(cores(8), **PACKER)).moves] == ["c"]
    sim = crowded(*objs).start(keeping(cores(8), guards={"placement": False}, **PACKER))
    assert sim.evicted == [] and f"may pick b ({LAST_ROOM})" in hold_of(sim, "web-0").why


@pytest.mark.parametrize(
    ("entries", "moves"),
    [
        ([cores(8)], 1),
        ([cores(8, count=2)], 0),
        ([cores(8, count=3)], 0),  # It is short already.
        ([cores(8), cores(8, "other")], 0),
        ([cores(3, count=4)], 1),
        ([cores(4, count=4)], 0),
        ([cores(9)], 1),
    ],
)
def test_each_stand_in_needs_room_of_its_own(entries, moves):
    assert len(crowded(node("b"), node("c")).start(keeping(*entries)).moves) == moves


def test_an_earlier_entry_makes_way_for_one_that_fits_only_one_node():
    sim = crowded(node("b", labels={"pool": "x"}), node("c", cpu="9", taints=["theirs"]))
    anywhere = cores(8, "any", tolerations=[{"operator": "Exists"}])
    sim.start(keeping(anywhere, cores(8, nodeSelector={"pool": "x"})))
    assert sim.evicted == [] and LAST_ROOM in hold_of(sim, "web-0").why


def test_moves_in_flight_count():
    sim = Replacing(node("a"), node("b"), *(loner(f"app-{each}", "a", cpu="1") for each in range(8)))
    sim.accepting = False
    assert len(sim.start(keeping(cores(7), strategy=LOW)).waiting) == 1


def test_a_nominated_pod_counts():
    waiting = unschedulable(pod("job", cpu="1"))
    waiting["status"]["nominatedNodeName"] = "c"
    sim = crowded(node("b"), node("c"), waiting).start(keeping(cores(8)))
    assert sim.evicted == [] and LAST_ROOM in hold_of(sim, "web-0").why


def test_enforcement_takes_the_last_room():
    sim = crowded(node("b"))
    sim.taint("a", "broken")
    assert [to for *_, to in sim.start(keeping(cores(8), strategy=TAINTS)).run(600).moves] == ["b", "b"]


@pytest.mark.parametrize(("devices", "evictions"), [(8, 0), (9, 1)])
def test_claimed_devices_are_kept(devices, evictions):
    models = [
        each for index in (0, 1) for each in gpu_pod(f"model-{index}", "a", f"gpu-{index}", app="model")
    ]
    slices = resource_slice("a", 8), resource_slice("b", devices)
    sim = Simulation(node("a"), node("b"), *slices, device_class(), claim_template(), *models)
    evicted, held = sim.plan(keeping(spare(requests={BY_CLASS: 8})))
    assert (len(evicted), set(held.values())) == (evictions, set() if evictions else {"placement"})


def test_devices_count_again_once_their_pod_and_its_claim_have_gone():
    slices = resource_slice("a", 4), resource_slice("b", 8), resource_slice("c", 8)
    models = [*gpu_pod("one", "a", app="model"), *gpu_pod("two", "a", "gpu-1", app="model")]
    others = *gpu_pod("other", "c"), device_class(), claim_template()
    sim = Simulation(*map(node, "abc"), *slices, *models, *others)
    assert sim.start(keeping(spare(requests={BY_CLASS: 8}))).evicted == []
    sim.delete("Pod", "other")
    assert sim.run().evicted == []
    sim.delete("ResourceClaim", "other-gpu")
    assert len(sim.run().evicted) == 1


def packing(strategy, *entries):
    return keeping(*entries, strategy=strategy, **PACKER)


@pytest.mark.parametrize("strategy", [HIGH, "ConsolidateNodes"])
def test_packing_neither_fills_the_last_room_nor_counts_on_the_node_that_it_empties(strategy):
    def evicted(*entries):
        objs = *map(node, ("a", "b", "light")), fixed("a", 4), fixed("b", 7), loner("one", "light", cpu="2")
        sim = Replacing(*objs).start(packing(strategy, *entries)).run(5)
        said = [each.hold.why for each in sim.engine.findings] + [each.why for each in sim.forecasts.values()]
        return sim.evicted, any(LAST_ROOM in each for each in said)

    assert evicted() == evicted(cores(2)) == (["one"], False)
    assert evicted(cores(4)) == ([], True)  # Only `a` would be left to take it.
    assert evicted(cores(6)) == ([], True)  # Only `light` has that much.


def test_consolidation_keeps_one_empty_node_and_steers_pods_past_it():
    objs = (
        *map(node, ("a", "b", "light", "x", "y")),
        fixed("a", 4),
        fixed("b", 4),
        loner("one", "light", cpu="2"),
    )
    sim = (
        Replacing(*objs).start(keeping(cores(8), strategy="ConsolidateNodes", moves={"steer": True})).run(600)
    )
    assert sim.occupied == {"a", "b"} and len(sim.moves) == 1
    [kept] = [name for name, each in sim.forecasts.items() if each.why == f"it has {LAST_ROOM}"]
    assert set(sim.tainted) == {"light", "x", "y"} - {kept}


def test_an_entry_that_fits_no_empty_node_is_warned_of_once():
    sim = crowded(gpu_node("b", taints=["theirs"]), node("c"))
    with capture_logs() as logs:
        sim.plan(
            keeping(spare("intolerant"), cores(8, "only-full", nodeSelector={"kubernetes.io/hostname": "a"}))
        )
        sim.start(keeping(spare("intolerant")))
    assert [(each["entry"], each["why"]) for each in logs if "entry" in each] == [
        ("intolerant", f"0/3 nodes: 2 too little {GPU}, 1 untolerated taint theirs")
    ]


def test_a_landing_does_harm_exactly_if_fewer_stand_ins_fit():
    chance, verdicts = random.Random(0), Counter()
    for _ in range(150):
        free = {name: chance.randint(1, 7) for name in "abcd"}
        size, count, moved = chance.randint(1, 7), chance.randint(1, 5), chance.randint(1, 3)
        loads = (fixed(name, 8 - left) for name, left in free.items())
        sim = Simulation(*map(node, free), *loads, pod("moved", cpu=str(moved)))
        engine = PlanRun(sim.store, loaded(keeping(cores(size, count=count)))).engine
        room = SpareRoom(engine.accounting.placement, engine.policy.settings.spare_capacity)
        [arrival] = engine.accounting.cluster.pods_on("")
        for name in (name for name in free if free[name] >= moved):
            before, after = (
                min(count, sum(left // size for left in each.values()))
                for each in (free, free | {name: free[name] - moved})
            )
            assert bool(room.taken_by(arrival, sim.store.nodes[name])) == (after < before)
            verdicts[after < before] += 1
    assert min(verdicts[True], verdicts[False]) > 50


@pytest.mark.parametrize("strategy", [DUPLICATES, HIGH])
def test_no_hold_for_spare_room_sleeps_through_what_lifts_it(strategy):
    rules, holds = loaded(keeping(cores(2, count=4), strategy=strategy, guards=NO_WAITS)), 0
    for seed in range(6):
        chaos = Chaos(seed, ["plain"]).start(rules)
        for step in range(30):
            chaos.change()
            settle(chaos.run(6))
            holds += any(LAST_ROOM in each.hold.why for each in chaos.engine.findings)
            plan_run = PlanRun(chaos.store, rules)
            overlay, ours = plan_run.engine.accounting.overlay, chaos.engine.accounting.overlay
            for booking in ours.bookings.values():
                overlay.book(booking, booking.node)
            overlay.expected, overlay.vacated, overlay.arrived = ours.expected, ours.vacated, ours.arrived
            assert plan_run.run().evictions == [], f"seed {seed}, step {step}"
    assert holds
