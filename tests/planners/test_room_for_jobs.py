"""MakeRoomForPendingPods on GPU nodes: waves, webhooks, priorities, new nodes, gangs and spare capacity."""

import pytest

from reconciler.model.durations import show_time
from reconciler.sandbox.objects import node, taint
from reconciler.testing.objects import START, autoscaler_status, pod, policy, running, unschedulable
from tests.support import devices, fleets
from tests.support.fleets import GPU, JOB_SET, Fleet, Queued, Workload, pod_spec
from tests.support.scheduling import Scheduling
from tests.support.simulation import deployed

A, B, C, D = fleets.NODES[:4]
BOTH_WAYS = pytest.mark.parametrize("by_claim", [False, True], ids=["by resource", "by claim"])
WHOLE_NODE = {"name": "training", "requests": {GPU: 8}}


def making_room(args=None, moves=None, **top_level):
    return policy({"MakeRoomForPendingPods": args or {}}, moves=moves or {"steer": True}, **top_level)


def fleet(*models, jobs=(), queue=(1,), nodes=2, by_claim=False):
    """The first nodes of a fleet. `queue` has the size of each waiting job."""
    queued = tuple(Queued(f"job{place}", members) for place, members in enumerate(queue))
    unused = set(fleets.NODES[nodes:])
    objs = fleets.as_objects(Fleet(0, models, tuple(jobs), queued), by_claim)
    return Scheduling(*(each for each in objs if each["metadata"]["name"] not in unused))


def gpu_node(name, age=3600, gpus=8, **keywords):
    made = node(name, cpu="96", memory="768Gi", **keywords)
    made["metadata"]["creationTimestamp"] = show_time(START - age)
    made["status"]["allocatable"] |= {GPU: str(gpus)} if gpus else {}
    return made


def lone(*nodes):
    return [Workload(f"lone{place}", 1, (name,)) for place, name in enumerate(nodes)]


@BOTH_WAYS
@pytest.mark.parametrize(("has_pdb", "at_once"), [(False, 2), (True, 1)])
def test_it_moves_as_many_at_a_time_as_the_budgets_allow(by_claim, has_pdb, at_once):
    sim = fleet(Workload("model", 1, (A, A, A, B, B, B), has_pdb), by_claim=by_claim)
    sim.ready_after = 30
    assert len(sim.start(making_room()).play(20).evicted) == at_once and sim.tainted == [A]
    assert list(sim.held.values()) == ["pdb" if has_pdb else "maxUnavailable"] * (3 - at_once)
    assert (sim.play(60).node_of("job0-0"), sim.most_down, sim.tainted) == (A, {"model": at_once}, [])
    assert sim.journal.outcomes == ["helped"] * 3


def test_it_gives_up_when_a_replacement_never_turns_ready():
    sim = fleet(Workload("model", 1, (A, A, B, B), has_pdb=True))
    sim.ready_after = 10_000
    sim.start(making_room(moves={"steer": True, "timeout": "1m"})).play(200)
    assert (len(sim.evicted), sim.tainted, sim.journal.outcomes) == (1, [], ["futile"])


def test_it_begins_with_no_pod_whose_workload_is_down_for_another_reason():
    sim = fleet(Workload("model", 1, (A, B)), *lone(A), jobs=[Workload("busy", 1, (B,))])
    sim.put(running(sim.get("Pod", "model-1"), ready=False))
    assert sim.start(making_room()).play(30).writes == [] and "model-0" in sim.forecasts["job0-0"].why
    sim.put(running(sim.get("Pod", "model-1")))
    assert sim.play(10).node_of("job0-0") == A


def test_the_next_victim_waits_until_the_last_replacement_has_a_node():
    sim = fleet(*lone(A, A, B, B, B))
    sim.landings = {"lone0-0": None}
    assert sim.start(making_room()).run(30).evicted == ["lone0-0"]


@pytest.mark.parametrize(("others", "cleared"), [((B, B, B), B), ((), None)])
def test_a_webhook_that_refuses_one_victim_spares_the_other(others, cleared):
    sim = fleet(*lone(A, A, *others), jobs=[] if others else [Workload("busy", 1, (B,))])
    sim.refusing = {"lone1-0"}
    assert sim.start(making_room()).play(60).node_of("job0-0") == cleared
    assert "lone0-0" not in sim.evicted and f"steer {A}" not in sim.writes
    assert cleared or "a webhook says no" in sim.forecasts["job0-0"].why


def outranking(*nodes):
    apps = (
        each
        for app, on in enumerate(nodes)
        for each in deployed(f"app{app}", *on, priority=100, **pod_spec(1, False))
    )
    return Scheduling(gpu_node(A), gpu_node(B), *apps, unschedulable(pod("job", **pod_spec(8, False))))


def test_pods_of_a_higher_priority_move_only_if_asked_and_the_reason_says_so():
    sim = outranking((A, B)).start(making_room()).play(5)
    assert sim.evicted == [] and "includingHigherPriorityPods: true" in sim.forecasts["job"].why
    assert sim.start(making_room({"includingHigherPriorityPods": True})).play(5).node_of("job") == A


def test_a_lone_pod_of_a_higher_priority_moves_only_by_a_surge():
    args = {"includingHigherPriorityPods": True}
    sim = outranking((A,), (B,)).start(making_room(args)).play(5)
    assert sim.writes == [] and "second ready replica or moves.surge" in sim.forecasts["job"].why
    assert "surge app0-0" in sim.start(making_room(args, {"steer": True, "surge": True})).play(2).writes


def not_ready(made):
    made["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    made["spec"]["taints"] = [taint("node.kubernetes.io/not-ready:NoSchedule")]
    return made


@pytest.mark.parametrize(
    ("new", "waits"),
    [
        (not_ready(gpu_node("new", 60)), True),
        (not_ready(gpu_node("new", 60, gpus=0)), True),
        (gpu_node("new", 60, gpus=0, labels={"cloud.google.com/gke-accelerator": "h100"}), True),
        (gpu_node("new", 60, taints=["node.cilium.io/agent-not-ready:NoSchedule"]), True),
        (gpu_node("new", 60, gpus=0), False),
        (gpu_node("new", 60, taints=["reserved:NoSchedule"]), False),
        (not_ready(gpu_node("new", 60, gpus=4)), False),
        (not_ready(gpu_node("new", 3600)), False),
    ],
)
def test_it_waits_for_a_new_node_that_will_take_the_pod(new, waits):
    sim = fleet(*lone(A, B))
    sim.put(new)
    assert len(sim.start(making_room()).run(60).evicted) == (0 if waits else 1)
    assert len(sim.run(900).evicted) == 1


def test_one_new_node_serves_only_one_job():
    sim = fleet(*lone(A, B), queue=(1, 1))
    sim.put(not_ready(gpu_node("new", 60)))
    assert sim.start(making_room()).play(5).node_of("job0-0") == A
    assert "waits for the new node" in sim.forecasts["job1-0"].why


def waiting_since(seconds):
    sim = fleet(*lone(A, B))
    sim.put(unschedulable(sim.get("Pod", "job0-0"), START - seconds))
    return sim


def growing(began, size=0):
    return autoscaler_status({"new": (size, 0)}, growing={"new": began})


def test_it_waits_for_a_scale_up_until_the_status_changes():
    sim = waiting_since(200)
    sim.put(growing(START - 190))
    assert sim.start(making_room()).run(60).writes == []
    assert "adding to the node group new" in sim.forecasts["job0-0"].why
    sim.put(autoscaler_status({"new": (0, 0)}))
    assert len(sim.run(5).evicted) == 1


def test_it_waits_neither_for_a_slow_scale_up_nor_for_later_ones_for_ever():
    sim = waiting_since(200)
    sim.put(growing(START))
    assert sim.start(making_room()).run(800).evicted == []
    sim.put(autoscaler_status({"new": (0, 0), "next": (0, 0)}, growing={"new": START, "next": sim.now}))
    assert (len(sim.run(90).evicted), len(sim.run(15).evicted)) == (0, 1)


@pytest.mark.parametrize(
    ("example", "waits"),
    [
        (gpu_node("new-0"), True),
        (gpu_node("new-0", gpus=0), False),
        (gpu_node("new-0", taints=["reserved:NoSchedule"]), False),
        (gpu_node("new-0", 60, gpus=0), True),
        (gpu_node("new-0", taints=["node.kubernetes.io/disk-pressure:NoSchedule"]), True),
    ],
)
def test_it_waits_only_for_a_group_whose_nodes_may_run_the_pod(example, waits):
    sim = waiting_since(200)
    sim.put(example, running(pod("bare", "new-0", owner=None, cpu="96")), growing(START, size=1))
    assert len(sim.start(making_room()).run(60).evicted) == (0 if waits else 1)


def test_it_waits_a_while_for_a_status_that_is_not_known():
    sim = waiting_since(3600)
    sim.put(autoscaler_status({}) | {"data": {"status": "autoscalerStatus: Initializing"}})
    assert sim.start(making_room()).run(880).writes == [] and "is starting" in sim.forecasts["job0-0"].why
    assert len(sim.run(30).evicted) == 1


def test_a_scale_up_does_not_stop_a_plan_that_has_begun():
    sim = fleet(Workload("model", 1, (A, A, B, B), has_pdb=True))
    sim.ready_after = 30
    sim.put(unschedulable(sim.get("Pod", "job0-0"), START - 200))
    assert len(sim.start(making_room()).play(10).evicted) == 1
    sim.put(growing(sim.now))
    assert sim.play(60).node_of("job0-0") == A


@BOTH_WAYS
def test_a_gang_gets_room_for_all_of_its_members_or_none(by_claim):
    sim = fleet(*lone(A, B), queue=(2,), by_claim=by_claim).start(making_room()).play(10)
    assert sim.writes == [] and "only 1 of its gang's 2" in sim.forecasts["job0-0"].why
    sim = fleet(*lone(A, B, C), queue=(2,), nodes=3, by_claim=by_claim).start(making_room()).play(10)
    assert len(sim.evicted) == 2 and sim.node_of("job0-0") and sim.node_of("job0-1")


@pytest.mark.parametrize(("queue", "moves"), [((2, 1), 0), ((1, 2), 1)])
def test_no_node_is_cleared_that_the_scheduler_would_give_to_half_a_gang(queue, moves):
    assert len(fleet(*lone(A, B), queue=queue).start(making_room()).play(10).evicted) == moves


def test_a_gang_whose_members_do_not_all_exist_gets_no_room():
    sim = fleet(*lone(A, B), queue=())
    labels = {"kueue.x-k8s.io/pod-group-name": "run"}
    size = {"kueue.x-k8s.io/pod-group-total-count": "2"}
    sim.put(unschedulable(pod("rank-0", labels=labels, annotations=size, **pod_spec(8, False))))
    assert sim.start(making_room()).run(10).writes == []
    assert sim.forecasts["rank-0"].why == "only 1 of its gang's 2 members exist"


def test_the_last_member_of_a_gang_gets_room_beside_those_that_run():
    sim = fleet(*lone(A, B), queue=(), nodes=3)
    members = [
        pod(f"rank-{i}", on, labels={JOB_SET: "run"}, **pod_spec(8, False)) for i, on in enumerate((C, None))
    ]
    sim.put(running(members[0]), unschedulable(members[1]))
    assert sim.start(making_room()).play(5).node_of("rank-1") == A


@BOTH_WAYS
def test_smaller_pods_make_way_for_a_victim_that_fits_nowhere(by_claim):
    jobs = Workload("b", 4, (B,)), Workload("c", 4, (C,))
    models = Workload("large", 4, (A,)), Workload("small", 2, (B, C))
    sim = fleet(*models, jobs=jobs, nodes=3, by_claim=by_claim).start(making_room()).play(10)
    assert (sim.moves, sim.node_of("job0-0")) == ([("small-0", B, C), ("large-0", A, B)], A)


def test_it_frees_devices_that_meet_the_claims_constraint():
    sim = fleet(Workload("model", 1, (A, A)), jobs=[Workload("busy", 1, (B,))], queue=(), by_claim=True)
    halves = [devices.device(f"gpu-{number}", numa=number % 2) for number in range(8)]
    sim.put(devices.resource_slice(A, halves), devices.resource_slice(B, 2))
    same_half = {"matchAttribute": f"{devices.DRIVER}/numa"}
    spec = devices.claim_spec(devices.asking(4), constraints=[same_half])
    job = unschedulable(pod("job", resourceClaims=devices.from_template("half")))
    sim.put(devices.claim_template("half", spec), job, devices.made_for(job, spec))
    assert len(sim.start(making_room()).play(5).evicted) == 1 and sim.node_of("job") == A


@BOTH_WAYS
@pytest.mark.parametrize(("seed", "jobs", "moves"), [(0, 4, 9), (7, 2, 8), (18, 5, 8)])
def test_a_queue_is_served_with_the_fewest_moves_that_the_exact_solver_finds(seed, jobs, moves, by_claim):
    made = fleets.generate(seed)
    sim = Scheduling(*fleets.as_objects(made, by_claim)).start(fleets.MAKE_ROOM).play(15)
    started = [all(sim.node_of(f"{each.name}-{i}") for i in range(each.members)) for each in made.queue]
    assert (sum(started), sim.journal.outcomes, sim.tainted) == (jobs, ["helped"] * moves, [])


def test_spare_capacity_is_restored_with_no_downtime_and_then_kept():
    sim = fleet(Workload("model", 1, (A, A, B, B)), *lone(B), queue=())
    sim.ready_after = 5
    assert sim.start(making_room(spareCapacity=[WHOLE_NODE])).play(110).writes == []
    assert (len(sim.play(30).evicted), sim.occupied, sim.most_down) == (2, {B}, {"model": 1})
    assert (sim.run(4000).journal.outcomes, sim.tainted) == (["helped"] * 2, [A])
    assert sim.forecast_kinds == {"training": "spare"}
    sim.put(gpu_node("new"))
    assert sim.run().tainted == []


def test_no_lone_pod_goes_down_for_spare_capacity():
    sim = fleet(*lone(A, B), queue=()).start(making_room(spareCapacity=[WHOLE_NODE])).run(1000)
    assert sim.writes == [] and "no downtime" in sim.forecasts["training"].why


def test_a_real_pod_comes_before_spare_capacity():
    sim = fleet(Workload("model", 4, (A, B)), queue=(), nodes=3)
    sim.put(running(pod("busy", B, owner=None, **pod_spec(4, False))))
    sim.put(unschedulable(pod("job", nodeSelector={"kubernetes.io/hostname": A}, **pod_spec(8, False))))
    sim.start(making_room(spareCapacity=[WHOLE_NODE])).play(5)
    assert (sim.moves, sim.node_of("job")) == ([("model-0", A, C)], A)


def test_an_entry_that_fits_no_node_says_so():
    entry = {"name": "training", "requests": {"nvidia.com/gpus": 8}}
    sim = fleet(queue=()).start(making_room(spareCapacity=[entry]))
    assert "fits no node, even an empty one" in sim.forecasts["training"].why


def ranked(app, priority, gpus, *nodes):
    return deployed(app, *nodes, priority=priority, **pod_spec(gpus, False))


@pytest.mark.parametrize(("preemption", "moves"), [("PreemptLowerPriority", 0), ("Never", 2)])
def test_no_move_lets_the_scheduler_preempt_a_running_job(preemption, moves):
    batch = pod("batch", B, owner_kind="Job", restartPolicy="Never", **pod_spec(4, False))
    pinned = pod("pinned", C, owner=None, priority=1000, **pod_spec(2, False))
    job = unschedulable(pod("job", priority=10, preemptionPolicy=preemption, **pod_spec(8, False)))
    serving = *ranked("large", 1000, 4, A, C), *ranked("small", 1000, 1, B, C)
    sim = Scheduling(*map(gpu_node, (A, B, C)), running(batch), running(pinned), *serving, job)
    assert len(sim.start(making_room({"includingHigherPriorityPods": True})).play(10).evicted) == moves


def test_a_victim_that_the_pod_cannot_preempt_leaves_after_those_that_it_can():
    job = unschedulable(pod("job", priority=10, **pod_spec(8, False)))
    pinned = running(pod("pinned", B, owner=None, priority=1000, **pod_spec(1, False)))
    sim = Scheduling(
        gpu_node(A), gpu_node(B), pinned, *ranked("high", 1000, 2, A, B), *ranked("low", 0, 1, A, A), job
    )
    sim.ready_after = 3
    assert sim.start(making_room({"includingHigherPriorityPods": True})).play(15).evicted == [
        "low-0",
        "low-1",
        "high-0",
    ]


@pytest.mark.parametrize(("on_last_node", "started"), [(5, {"small", "job0-0"}), (7, {"small"})])
def test_a_smaller_job_that_would_take_the_growing_room_gets_its_own_first(on_last_node, started):
    sim = fleet(Workload("model", 1, (*[A, B, C] * 5, *[D] * on_last_node)), nodes=4)
    sim.put(unschedulable(pod("small", **pod_spec(4, False)), START))
    rate = {"perSecond": 1, "burst": 1}  # The simulated scheduler gets a turn after each move.
    assert sim.start(making_room({"maxMoves": 12}, guards={"rate": rate})).play(110).writes == []
    assert "default/small waits too" in sim.forecasts["job0-0"].why
    assert set(filter(sim.play(30).node_of, ("small", "job0-0"))) == started
    assert set(sim.journal.outcomes) == {"helped"}


@BOTH_WAYS
def test_with_too_few_gpus_in_all_the_reason_says_that_no_move_can_help(by_claim):
    sim = fleet(Workload("model", 2, (A, A, A, B, B, B)), by_claim=by_claim).start(making_room())
    why = sim.forecasts["job0-0"].why
    assert why.startswith("no move can help") and "4 of the 8" in why
