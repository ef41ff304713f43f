"""Pods with resource claims go only where devices are, and their holds end when that changes."""

import random

import pytest

from reconciler.model.schedulers import DEVICES
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, policy, unschedulable
from tests.guards.scene import DUPLICATES, TAINTS, hold_of
from tests.support.devices import (
    allocated,
    asking,
    claim_spec,
    claim_template,
    device,
    device_class,
    gpu_pod,
    made_for,
    resource_slice,
    taint_rule,
)
from tests.support.replacing import Replacing
from tests.support.simulation import deployed, replica

AT_ONCE = {"guards": {"settle": False}}


class Fleet(Replacing):
    """Nodes with this many devices each. A replacement takes a device of the node that was predicted."""

    def __init__(self, *objs, **devices):
        slices = (resource_slice(name, count) for name, count in devices.items() if count)
        super().__init__(*map(node, devices), *slices, device_class(), claim_template(), *objs)

    def free_on(self, name):
        offered = self.objects.get(("ResourceSlice", name), {"spec": {"devices": []}})["spec"]["devices"]
        claims = self.store.devices.claims.values()
        taken = {each[1:] for claim in claims if claim.allocation for each in claim.allocation.devices}
        return [each["name"] for each in offered if (name, each["name"]) not in taken]

    def after_eviction(self, step, old):
        name, to = old["metadata"]["name"], step.destination
        self.moves.append((name, step.pod.node, to))
        self.delete("ResourceClaim", f"{name}-gpu")
        assert self.free_on(to), f"{name} was sent to {to}, which has no free device"
        app = old["metadata"]["labels"]["app"]
        self.put(*gpu_pod(f"{name}+", to, self.free_on(to)[0], app=app, age=START - self.now))


def tainted(*objs, **devices):
    sim = Fleet(*gpu_pod("model", "a"), *objs, **{"a": 2} | devices)
    sim.taint("a", "upgrade")
    return sim.start(policy(TAINTS))


def test_the_only_replica_waits_for_a_node_with_a_device():
    sim = tainted(b=0)
    assert sim.held == {"model": "lastReplica"} and "1 too few free devices" in hold_of(sim, "model").why
    sim.put(resource_slice("b"))
    assert sim.run().moves == [("model", "a", "b")]


def test_two_replicas_do_not_count_on_one_device():
    sim = tainted(*gpu_pod("other", "a", "gpu-1"), b=1)
    assert len(sim.moves) == 1 and list(sim.held.values()) == ["lastReplica"]


def test_the_hold_ends_when_a_claim_gives_its_device_up():
    sim = tainted(*gpu_pod("other", "b"), b=1)
    sim.delete("Pod", "other")
    assert sim.run().evicted == []
    sim.delete("ResourceClaim", "other-gpu")
    assert sim.run().evicted == ["model"]


def test_a_device_that_a_waiting_pod_will_take_is_no_destination():
    waiting, claim = gpu_pod("job", None)
    sim = tainted(unschedulable(waiting), claim, b=1)
    assert (sim.evicted, sim.held) == ([], {"model": "lastReplica"})
    sim.delete("Pod", "job")
    assert sim.run().evicted == ["model"]


def test_a_restart_does_not_hand_the_only_device_to_a_waiting_pod():
    waiting, claim = gpu_pod("job", None, age=0)
    sim = Fleet(*gpu_pod("model", "a"), unschedulable(waiting, START), claim, a=1, b=0)
    sim.start(policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 600}}))
    assert (sim.evicted, sim.held) == ([], {"model": "lastReplica"})
    sim.delete("Pod", "job")
    assert sim.run().moves == [("model", "a", "a")]


def test_a_replacement_with_no_node_does_not_race_a_last_replica_for_its_device():
    pair = (*gpu_pod("pair-0", "c", app="pair"), *gpu_pod("pair-1", "d", app="pair"))
    sim = Fleet(*gpu_pod("model", "a"), *pair, a=1, b=1, c=1, d=1)
    sim.accepting = False
    sim.taint("a", "upgrade")
    sim.start(policy(TAINTS)).taint("c", "upgrade")
    assert (sim.run().waiting, sim.held) == (["model"], {"pair-0": "lastReplica"})


def twins():
    return (*gpu_pod("web-0", "a", "gpu-0", app="web"), *gpu_pod("web-1", "a", "gpu-1", app="web"))


def test_duplicates_are_spread_over_the_nodes_with_devices():
    sim = Fleet(*twins(), a=2, b=0, c=1).start(policy(DUPLICATES, **AT_ONCE)).run(60)
    assert [move[1:] for move in sim.moves] == [("a", "c")]


def test_a_move_for_balance_is_held_if_a_node_that_cannot_be_judged_may_win():
    parts = resource_slice("b", [device("half", {"consumesCounters": [{"counterSet": "whole"}]})])
    sim = Fleet(*twins(), parts, a=2, b=0, c=1).start(policy(DUPLICATES, **AT_ONCE)).run(60)
    assert sim.evicted == [] and "consumesCounters" in hold_of(sim, next(iter(sim.held))).why


def test_a_pod_whose_claim_is_not_modelled_is_held_for_balance_with_the_reason():
    sim = Fleet(*twins(), claim_template(spec=claim_spec(asking(adminAccess=True))), a=2, b=2)
    low = {"LowNodeUtilization": {"thresholds": {"pods": 0.5}, "targetThresholds": {"pods": 1}}}
    sim.start(policy(low, **AT_ONCE)).run(60)
    assert sim.evicted == [] and "adminAccess" in hold_of(sim, "web-0").why
    sim.put(claim_template())
    assert len(sim.run(60).evicted) == 1


@pytest.mark.parametrize(("devices", "nodes_left"), [(4, 1), (2, 2), (1, 4)])
def test_nodes_are_emptied_as_far_as_devices_allow(devices, nodes_left):
    pods = (each for name in "abcd" for each in gpu_pod(f"model-{name}", name))
    sim = Fleet(*pods, **dict.fromkeys("abcd", devices))
    sim.start(policy({"ConsolidateNodes": {"minNodes": 1}}, moves={"steer": True}, **AT_ONCE)).run(600)
    assert (len(sim.occupied), len(sim.moves)) == (nodes_left, 4 - nodes_left)


@pytest.mark.parametrize("seed", range(12))
def test_no_change_to_devices_leaves_a_pod_held_that_a_fresh_review_would_move(seed):
    chance, names = random.Random(seed), list("abcd")
    pods = (
        each
        for name in names
        for index in range(2)
        for each in gpu_pod(f"{name}{index}", name, f"gpu-{index}")
    )
    sim, rules = Fleet(*pods, **dict.fromkeys(names, 2)), policy(TAINTS, guards={"backoff": False})
    sim.start(rules)

    def toggle(obj):
        key = obj["kind"], obj["metadata"]["name"]
        sim.delete(*key) if key in sim.objects else sim.put(obj)

    changes = [
        lambda name: sim.taint(name, *chance.choice([[], ["upgrade"], ["upgrade"]])),
        lambda name: sim.put(resource_slice(name, chance.randint(2, 4), size=chance.choice([1, 1, 2]))),
        lambda name: toggle(taint_rule("rule", pool=name)),
        lambda name: toggle(chance.choice([device_class(), claim_template()])),
    ]
    for _ in range(40):
        chance.choices(changes, [4, 4, 2, 1])[0](chance.choice(names))
        sim.run(30)
        assert sim.plan(rules)[0] == []


def crowded(*waiting, devices=1):
    """`a` alone has devices, and its small pods leave too little CPU for these jobs."""
    small = (each for index in range(4) for each in deployed(f"web{index}", "a", cpu="1900m"))
    jobs = [gpu_pod(name, None, cpu="2") for name in waiting]
    objs = (each for job, claim in jobs for each in (unschedulable(job), claim))
    return Fleet(*small, *objs, a=devices, b=0)


MAKE_ROOM = policy("MakeRoomForPendingPods", moves={"steer": True}, **AT_ONCE)


@pytest.mark.parametrize(("devices", "moves"), [(0, 0), (1, 1), (2, 2)])
def test_room_is_made_for_no_more_pending_pods_than_there_are_free_devices(devices, moves):
    assert len(crowded("one", "two", devices=devices).plan(MAKE_ROOM)[0]) == moves


def test_no_room_is_made_for_a_pod_that_will_get_the_device_of_a_leaving_one():
    sim = crowded("job")
    sim.put(resource_slice("b"), *gpu_pod("old", "b"))
    assert len(sim.plan(MAKE_ROOM)[0]) == 1
    sim.delete("Pod", "old")
    assert sim.plan(MAKE_ROOM)[0] == []


def choosing(elsewhere, minor):
    """Twins that would rather have a large device, as their own node has, than any other."""

    def offering(name, model):
        return resource_slice(name, [device(f"gpu-{index}", model=model) for index in range(3)])

    choices = [asking(1, "device.attributes['gpu.example.com'].model == 'large'"), asking()]
    template = claim_template(spec=claim_spec(choices))
    sim = Fleet(*twins(), template, offering("a", "large"), offering("b", elsewhere), a=0, b=0)
    sim.store.kubernetes_minor.put("", minor)
    return sim


@pytest.mark.parametrize(
    ("minor", "elsewhere", "moves"), [(34, "small", 1), (35, "large", 1), (35, "small", 0)]
)
def test_an_earlier_choice_may_draw_the_replacement_back(minor, elsewhere, moves):
    assert len(choosing(elsewhere, minor).plan(policy(DUPLICATES, **AT_ONCE))[0]) == moves


def test_choices_sway_nothing_if_the_profile_does_not_score_them():
    sim = choosing("small", 35)
    unscored = {
        "name": "default-scheduler",
        "profile": {"plugins": {"score": {"disabled": [{"name": DEVICES}]}}},
    }
    assert len(sim.plan(policy(DUPLICATES, schedulers=[unscored], **AT_ONCE))[0]) == 1


SERVED = "example.com/gpu"


def asking_for_served(name, on, app="web"):
    pod = replica(name, on, app)
    pod["spec"]["containers"][0]["resources"]["requests"][SERVED] = "1"
    return pod


def test_a_waiting_pod_takes_the_device_that_serves_its_extended_resource():
    model = asking_for_served("model", "a", "model")
    model["status"]["extendedResourceClaimStatus"] = {"requestMappings": [{"resourceName": SERVED}]}
    claim, job = allocated(made_for(model), "a", ["gpu-0"], model), asking_for_served("job", None)
    sim = Fleet(model, claim, unschedulable(job), device_class(extendedResourceName=SERVED), a=1, b=1)
    sim.store.kubernetes_minor.put("", 36)
    sim.taint("a", "upgrade")
    assert sim.plan(policy(TAINTS)) == ([], {"model": "lastReplica"})
    sim.delete("Pod", "job")
    assert sim.plan(policy(TAINTS))[0] == ["model"]


@pytest.mark.parametrize(("minor", "moves"), [(35, 1), (36, 0)])
def test_a_node_whose_class_serves_an_extended_resource_may_win(minor, moves):
    pods = (asking_for_served(f"web-{index}", "a") for index in range(2))
    sim = Fleet(*pods, device_class(extendedResourceName=SERVED), a=0, b=0, c=1)
    for plugged in map(node, "ab"):
        plugged["status"]["allocatable"][SERVED] = "2"
        sim.put(plugged)
    sim.store.kubernetes_minor.put("", minor)
    assert len(sim.plan(policy(DUPLICATES, **AT_ONCE))[0]) == moves
