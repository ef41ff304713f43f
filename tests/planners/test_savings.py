"""ConsolidateNodes aims at cost, and works with the cluster autoscaler and not against it."""

import itertools
import random

import pytest

from reconciler.disruption import ledger
from reconciler.model.durations import show_time
from reconciler.model.marks import DELETION_CANDIDATE, EVICT
from reconciler.planners.mixes import Kind, Member, best_mixes
from reconciler.sandbox.objects import HOSTNAME, ZONE, node
from reconciler.testing.objects import (
    START,
    autoscaler_status,
    pod,
    policy,
    preferably_apart,
    replicas,
    running,
    spread,
    unschedulable,
)
from reconciler.testing.simulation import loaded
from tests.guards.scene import change, loner
from tests.planners.test_consolidation import STEER, Refusing, consolidating, pool
from tests.support.replacing import Replacing
from tests.support.simulation import deployed

GROUP, GPU = "eks.amazonaws.com/nodegroup", "nvidia.com/gpu"
CANDIDATE = f"{DELETION_CANDIDATE}=1:PreferNoSchedule"
FULL = {"targetThresholds": {"cpu": 100, "memory": 100}}


def priced(**hourly):
    return {
        "nodes": [{"nodeSelector": f"{HOSTNAME}={name}", "hourly": each} for name, each in hourly.items()]
    }


def with_gpus(obj, count):
    if obj["kind"] == "Node":
        obj["status"]["allocatable"][GPU] = str(count)
    else:
        obj["spec"]["containers"][0]["resources"]["requests"][GPU] = str(count)
    return obj


def one_can_go(*objs, **nodes):
    """`fixed` has room for the pod of `x` or that of `y`, but neither of those has room for the other's."""
    made = [node(name, cpu="4", **nodes.get(name, {})) for name in "xy"]
    pods = (loner(f"on-{name}", name, cpu="2") for name in "xy")
    return Replacing(node("fixed"), loner("fixed", "fixed", cpu="4", owner=None), *made, *pods, *objs)


def restarted(sim, rules):
    """The simulation under a new controller, which has only the ledger of the last."""
    text = ledger.encode(sim.engine.accounting, sim.now)
    sim.start(rules | {"paused": True}, seconds=0)
    ledger.restore(sim.engine.accounting, ledger.read(text), sim.now)
    sim.engine.set_policy(loaded(rules))
    return sim


@pytest.mark.parametrize(("x", "y", "moved"), [(1, 2, "on-y"), (2, 1, "on-x"), (0, 0, None)])
def test_the_node_with_the_higher_price_goes(x, y, moved):
    sim = one_can_go().start(consolidating(args={"minNodes": 1}, prices=priced(x=x, y=y))).run(60)
    assert sim.evicted == [moved] * bool(moved)


def test_without_prices_an_idle_gpu_node_goes_before_a_larger_one():
    sim = one_can_go()
    sim.put(with_gpus(node("y", cpu="3"), 1))
    assert sim.start(consolidating()).run(60).evicted == ["on-y"]


@pytest.mark.parametrize(("hourly", "moves"), [(2, [("on-x", "x", "spare")]), (1.05, [])])
def test_an_empty_node_is_refilled_only_for_a_clear_saving(hourly, moves):
    objs = node("fixed"), loner("fixed", "fixed", cpu="6", owner=None), node("x"), loner("on-x", "x", cpu="2")
    sim = Replacing(*objs, node("spare")).start(consolidating(prices=priced(x=hourly, spare=1))).run(600)
    assert (sim.moves, sim.tainted) == (moves, ["x" if moves else "spare"])


@pytest.mark.parametrize(
    ("idle", "args", "top_level"),
    [
        ({"zone": "its-own"}, {}, {}),
        ({"labels": {"pool": "gpu"}}, {"nodeSelector": "pool!=gpu"}, {}),
        ({"labels": {"pool": "gpu"}}, {}, {"nodeSelector": "pool!=gpu"}),
    ],
)
def test_no_pod_is_moved_to_a_costlier_empty_node_that_we_do_not_choose(idle, args, top_level):
    full = node("a"), loner("fixed", "a", cpu="6", owner=None), node("light"), loner("one", "light", cpu="2")
    sim = Replacing(*full, with_gpus(node("idle", **idle), 8))
    assert sim.start(consolidating(args={"minNodes": 1, **args}, **top_level)).run(600).moves == []


def test_among_equal_savings_the_fewest_pods_move():
    small = [obj for name in "ab" for obj in (node(name, cpu="4", memory="16Gi"), loner(name, name, cpu="1"))]
    large = node("large"), loner("large", "large", cpu="2")
    sim = Replacing(node("fixed"), loner("fixed", "fixed", cpu="6", owner=None), *small, *large)
    assert sim.start(consolidating(args={"minNodes": 3, **FULL})).run(600).evicted == ["large"]


@pytest.mark.parametrize("seed", range(20))
def test_the_best_mix_is_that_of_an_exhaustive_search(seed):
    chance = random.Random(seed)
    kinds = {
        name: Kind(
            chance.random(), [Member({"cpu": chance.randint(1, 9), "memory": chance.randint(1, 9)}, 1)] * 3
        )
        for name in range(4)
    }
    left = {"cpu": 25, "memory": 25}

    def total(counts, value):
        return sum(count * value(kinds[name]) for name, count in enumerate(counts))

    fitting = [
        counts
        for counts in itertools.product(range(4), repeat=4)
        if all(
            total(counts, lambda kind, name=name: kind.members[0].takes[name]) <= left[name] for name in left
        )
    ]
    steps = best_mixes(kinds, left)
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    assert end.value.value[0].saving == pytest.approx(
        max(total(each, lambda kind: kind.saving) for each in fitting)
    )


def test_room_is_kept_for_a_large_pod_that_moves_later():
    """Left to itself, the scheduler would put one small pod on each node that stays, whichever goes first."""
    staying = [
        obj for name in "ab" for obj in (node(name), loner(f"fixed-{name}", name, cpu="3", owner=None))
    ]
    pods = [
        loner(f"{size}-{name}", name, cpu=cpu)
        for name in "xy"
        for size, cpu in (("large", "2500m"), ("small", "1500m"), ("tiny", "1"))
    ]
    pods[3:] = loner("huge-y", "y", cpu="2600m"), loner("other-y", "y", cpu="2400m")
    sim = Replacing(*staying, node("x"), node("y"), *pods).start(consolidating(args=FULL)).run(600)
    assert sim.occupied == {"a", "b"} and sim.tainted == ["x", "y"] and len(sim.moves) == 5


def grouped(**groups):
    """For each group its size and cores, with a pod of one core on each node."""
    return Replacing(
        *(
            obj
            for group, (size, cores) in groups.items()
            for name in (f"{group}-{i}" for i in range(size))
            for obj in (node(name, cpu=str(cores), labels={GROUP: group}), loner(f"on-{name}", name, cpu="1"))
        )
    )


@pytest.mark.parametrize(("minimum", "emptied"), [(6, 0), (5, 1), (0, 4)])
def test_no_more_nodes_are_emptied_than_the_group_may_lose(minimum, emptied):
    sim = grouped(web=(6, 8))
    sim.put(autoscaler_status({"web": (6, minimum)}))
    sim.start(consolidating()).run(600)
    assert len(sim.evicted) == len(sim.tainted) == emptied
    assert not minimum or any(
        "minimum" in each.why for each in sim.forecasts.values() if each.kind == "stays"
    )


def test_an_empty_node_outside_the_pool_uses_up_what_its_group_may_lose():
    sim = grouped(web=(3, 8))
    sim.put(node("web-3", labels={GROUP: "web"}, unschedulable=True), autoscaler_status({"web": (4, 3)}))
    assert sim.start(consolidating()).run(600).evicted == []


def test_a_group_whose_minimum_is_lowered_is_then_emptied():
    sim = grouped(web=(3, 8))
    sim.put(autoscaler_status({"web": (3, 3)}))
    assert sim.start(consolidating()).run(600).evicted == []
    sim.put(autoscaler_status({"web": (3, 2)}))
    assert len(sim.run(60).evicted) == 1


@pytest.mark.parametrize("names", [("reserved", "large"), ("asg-1", "asg-2")], ids=["matched", "by totals"])
def test_the_large_nodes_go_where_only_they_may(names):
    sim = grouped(reserved=(3, 4), large=(3, 16))
    sim.put(autoscaler_status(dict(zip(names, [(3, 3), (3, 0)], strict=True))))
    assert sim.start(consolidating()).run(600).tainted == ["large-0", "large-1", "large-2"]
    assert len(sim.evicted) == 3


def test_an_emptied_node_keeps_its_taint_while_the_autoscaler_starts():
    sim = grouped(web=(3, 8))
    sim.put(status := autoscaler_status({"web": (3, 0)}))
    [emptied] = sim.start(consolidating()).run(60).tainted
    sim.put(status | {"data": {"status": "autoscalerStatus: Initializing"}})
    assert sim.run(60).tainted == [emptied]


@pytest.mark.parametrize("candidate", "xy")
def test_a_deletion_candidate_goes_first_whatever_it_costs_and_though_it_is_its_zones_last(candidate):
    sim = one_can_go(**{candidate: {"taints": [CANDIDATE], "zone": "east"}})
    assert sim.start(consolidating(prices=priced(x=1, y=2))).run(600).evicted == [f"on-{candidate}"]


def test_a_deletion_candidate_that_has_to_stay_gets_no_pod():
    pinned = loner("pinned", "a", owner=None)
    sim = Replacing(node("a", taints=[CANDIDATE]), node("b"), pinned, loner("one", "b"))
    assert sim.start(consolidating(args={"minNodes": 1})).run(600).evicted == []


def test_nodes_that_the_autoscaler_could_remove_stay_so_beside_placeholders():
    """Both candidates would have to be emptied past targetThresholds, so one is left to the autoscaler."""
    nodes = node("a"), node("b"), *(node(name, taints=[CANDIDATE]) for name in "xy")
    fixed = loner("fixed-a", "a", cpu="4", owner=None), loner("fixed-b", "b", cpu="4", owner=None)
    placeholder = loner("placeholder", "x", cpu="3900m", priority=-10)
    sim = Replacing(*nodes, *fixed, placeholder, loner("one", "y", cpu="1"))
    [(_, _, landed)] = sim.start(consolidating()).run(600).moves
    assert landed in "ab"


def test_a_new_deletion_candidate_replaces_the_choice_while_that_waits():
    sim = one_can_go().start(consolidating({"settle": "30s"}, prices=priced(x=2, y=1)))
    sim.taint("y", CANDIDATE)
    assert sim.run(600).evicted == ["on-y"]


def test_a_candidate_gets_our_taint_only_after_a_pod_that_needs_its_full_weight_has_landed():
    """With two soft taints on `gone`, `shy-0` would rather come back than join a sibling."""
    fixed = (loner(f"fixed-{name}", name, cpu="1", owner=None) for name in "ab")
    shy = replicas("shy", "light", "a", "b", cpu="500m", affinity=preferably_apart("shy"))
    nodes = (
        node(name, zone="east", taints=[CANDIDATE] * (name == "gone")) for name in ("a", "b", "light", "gone")
    )
    sim = Replacing(*nodes, *fixed, *shy).start(consolidating()).run(600)
    assert (sim.evicted, sim.tainted) == (["shy-0"], ["gone", "light"])
    assert sim.writes == ["steer light", "steer gone"]


@pytest.mark.parametrize(
    ("taints", "minimum", "surged"), [([CANDIDATE], 0, True), ([], 0, False), ([CANDIDATE], 3, False)]
)
def test_a_lone_replica_is_surged_off_a_candidate_that_cannot_be_emptied(taints, minimum, surged):
    nodes = [node(name, labels={GROUP: "web"}, taints=taints * (name == "x")) for name in "abx"]
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "ab")
    left_out = loner("other", "x", annotations={EVICT: "false"})
    apps = *deployed("lone", "x"), *deployed("web", "x", "a")
    sim = Replacing(*nodes, *fixed, left_out, *apps, autoscaler_status({"web": (3, minimum)}))
    sim.start(consolidating(moves={"steer": True, "surge": True})).run(5)
    assert ([each for each in sim.writes if "surge" in each], sim.evicted) == (["surge lone-0"] * surged, [])


def test_a_lone_replica_does_not_wait_for_a_slow_drain_until_the_autoscaler_takes_it_down():
    marked = [f"{DELETION_CANDIDATE}={START:.0f}:PreferNoSchedule"]
    nodes = node("a"), node("b"), node("x", taints=marked), node("y", taints=marked)
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "ab")
    sim = Replacing(*nodes, *fixed, *replicas("slow", "x", "a", cpu="2"), *deployed("lone", "y"))
    sim.landings["slow-0"] = None
    sim.start(consolidating(args={"removalTimeout": "6m"}, moves={"steer": True, "surge": True})).run(50)
    assert sim.evicted == ["slow-0"] and "surge lone-0" not in sim.writes
    assert "surge lone-0" in sim.run(20).writes


def one_emptied(rules, seconds):
    """`light` is emptied, and `next` could be once its pinned pod has gone, after so many seconds."""
    sim = pool(node("next"), loner("three", "next", cpu="100m"), loner("pin", "next", cpu="6", owner=None))
    sim.start(rules).run(seconds)
    assert sim.evicted == ["one", "two"]
    return sim


@pytest.mark.parametrize(
    ("seconds", "args", "goes"), [(1700, {}, True), (1900, {}, False), (1900, {"removalTimeout": "0s"}, True)]
)
def test_a_group_is_left_alone_while_an_emptied_node_is_overdue(seconds, args, goes):
    sim = one_emptied(rules := consolidating(args=args), seconds)
    restarted(sim, rules).delete("Pod", "pin")
    assert ("three" in sim.run(60).evicted) == goes
    if not goes:
        assert "light was emptied, and was not removed within 30m" in sim.forecasts["next"].why
        sim.delete("Node", "light")
        assert "three" in sim.run(60).evicted


def test_a_group_that_refilled_an_overdue_node_waits_an_hour():
    sim = one_emptied(consolidating(), 1900)
    sim.put(running(pod("new", "light", owner=None), START - sim.now))
    sim.delete("Pod", "pin")
    assert "three" not in sim.run(3500).evicted and "three" in sim.run(200).evicted


def test_another_group_goes_on_meanwhile():
    sim = one_emptied(consolidating(), 1900)
    change(sim, "Node", "next", metadata={"labels": {GROUP: "other", HOSTNAME: "next"}}).delete("Pod", "pin")
    assert "three" in sim.run(60).evicted


@pytest.mark.parametrize("young", ["light", "a"])
def test_a_new_node_is_neither_emptied_nor_counted_on_until_it_is_old_enough(young):
    sim = pool()
    joined = sim.get("Node", young)
    joined["metadata"]["creationTimestamp"] = show_time(START - 120)
    sim.put(joined)
    assert sim.start(consolidating()).run(470).writes == []
    assert sim.run(20).evicted == ["one", "two"]


def test_daemon_pods_do_not_count_towards_thresholds():
    sim = pool(loner("agent", "light", cpu="3", owner_kind="DaemonSet"))
    assert sim.start(consolidating(args={"thresholds": {"cpu": 40}})).run(5).evicted == ["one", "two"]


def test_a_node_that_lacks_the_resource_of_the_thresholds_is_not_light():
    assert pool().start(consolidating(args={"thresholds": {GPU: 40}})).run(60).evicted == []


@pytest.mark.parametrize("strategies", [[], ["MakeRoomForPendingPods"]])
def test_a_pod_that_waits_for_a_gpu_keeps_only_the_gpu_nodes(strategies):
    gpu = with_gpus(node("gpu"), 1), with_gpus(loner("model", "gpu"), 1), loner("tool", "gpu")
    sim = pool(*gpu, unschedulable(with_gpus(pod("train"), 1)))
    sim.start(policy("ConsolidateNodes", *strategies, guards={"settle": False}, **STEER)).run(60)
    assert sim.evicted == ["one", "two"] and {to for _, _, to in sim.moves} <= {"a", "b"}
    assert "default/train waits for room" in sim.forecasts["gpu"].why


@pytest.mark.parametrize(
    ("rule", "moves"),
    [
        ({"topologySpreadConstraints": [spread("web", ZONE, when="ScheduleAnyway")]}, 0),
        ({"topologySpreadConstraints": [spread("web", ZONE, 2)]}, 0),
        ({"topologySpreadConstraints": [spread("web", HOSTNAME, when="ScheduleAnyway")]}, 0),
        ({"affinity": preferably_apart("web")}, 0),
        ({}, 1),
    ],
)
def test_a_workload_that_asks_to_be_spread_is_not_packed_into_one_domain(rule, moves):
    nodes = node("light", zone="east"), node("full", zone="east"), node("b", zone="west")
    fixed = loner("fixed", "full", cpu="7950m", owner=None), loner("fixed-b", "b", owner=None)
    sim = Replacing(*nodes, *fixed, *replicas("web", "light", "b", **rule))
    assert len(sim.start(consolidating()).run(600).moves) == moves


@pytest.mark.parametrize(("constraints", "moves"), [(["DoNotSchedule"], 1), (["ScheduleAnyway"], 0)])
def test_no_skew_is_made_that_another_strategy_would_undo(constraints, moves):
    nodes = (
        node("light", zone="east"),
        node("full", zone="east"),
        node("b", zone="west"),
        node("c", zone="north"),
    )
    fixed = loner("fixed", "full", cpu="7950m", owner=None), *(loner(name, name, owner=None) for name in "bc")
    rule = {"topologySpreadConstraints": [spread("web", ZONE, when="ScheduleAnyway")]}
    sim = Replacing(*nodes, *fixed, *replicas("web", "light", "b", "c", **rule))
    other = {"RemovePodsViolatingTopologySpreadConstraint": {"constraints": constraints}}
    assert (
        len(sim.start(policy("ConsolidateNodes", other, guards={"settle": False}, **STEER)).run(600).moves)
        == moves
    )


@pytest.mark.parametrize(("others", "landing"), [([], "a"), (["RemoveDuplicates"], "b")])
def test_no_duplicate_is_made_that_another_strategy_would_undo(others, landing):
    fixed = loner("fixed-a", "a", owner=None), loner("fixed-b", "b", cpu="6", memory="26Gi", owner=None)
    nodes = (node(name, zone="east") for name in ("a", "b", "light"))
    sim = Replacing(*nodes, *fixed, *replicas("web", "light", "a"))
    sim.start(policy("ConsolidateNodes", *others, guards={"settle": False}, **STEER)).run(600)
    assert sim.moves == [("web-0", "light", landing)]


def test_no_pod_overtakes_that_of_a_stateful_set():
    sim = pool()
    sim.delete("Pod", "one")
    sim.put(loner("db-0", "light", cpu="2", owner="db", owner_kind="StatefulSet"))
    sim.accepting = False
    assert sim.start(consolidating()).run(5).waiting == ["db-0"]


@pytest.mark.parametrize(("arrivals", "outcomes"), [(0, ["helped"] * 2), (1, ["futile"])])
def test_a_move_has_helped_only_if_its_node_was_emptied(arrivals, outcomes):
    sim = pool().start(consolidating({"rate": {"perSecond": 0.1, "burst": 1}})).run(3)
    assert (sim.evicted, sim.journal.outcomes) == (["one"], [])
    sim.put(*[loner("bare", "light", owner=None)] * arrivals)
    assert sim.run(60).journal.outcomes == outcomes


def test_a_node_whose_surge_has_failed_is_left_alone_for_an_hour_and_that_pod_then_goes_first():
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "ab")
    sim = Replacing(*map(node, ("a", "b", "light")), *fixed, *deployed("lone", "light"))
    sim.start(consolidating(moves={"steer": True, "surge": True})).run(700)
    sim.put(*replicas("web", "light", "a", cpu="1"))
    assert sim.run(2800).writes.count("surge lone-0") == 1
    assert (sim.run(900).writes.count("surge lone-0"), sim.evicted) == (2, [])


@pytest.mark.parametrize(
    ("per_second", "args", "arrivals"),
    [
        (0.1, {}, [loner("bare", "light", owner=None)]),
        (0.1, {"thresholds": {"cpu": 40}}, [loner("large", "light", cpu="3")]),
        (0.001, {}, []),
    ],
    ids=["pinned", "over thresholds", "the rate is used up"],
)
def test_a_drain_that_is_given_up_keeps_its_taint_until_its_pod_has_landed(per_second, args, arrivals):
    sim = pool()
    sim.landings["one"] = None
    sim.start(consolidating({"rate": {"perSecond": per_second, "burst": 1}}, args)).run(3)
    sim.put(*arrivals)
    assert (sim.run(2).evicted, sim.tainted) == (["one"], ["light"])
    assert change(sim, "Pod", "one+", spec={"nodeName": "a"}).tainted == []


def test_no_taint_comes_off_for_a_limit_while_another_nodes_pod_has_no_node():
    sim = pool(node("other"), *(loner(name, "other", cpu="100m") for name in ("three", "four")))
    sim.landings = dict.fromkeys(["one", "two", "three", "four"])
    sim.start(consolidating(args={"maxConcurrentNodes": 2}, maxNoOfPodsToEvictTotal=3), window=3600)
    assert (len(sim.run(10).evicted), sim.tainted) == (2, ["light", "other"])
    for name in sim.evicted:
        change(sim, "Pod", f"{name}+", spec={"nodeName": "a"})
    assert (len(sim.tainted), sim.journal.outcomes) == (1, ["helped"] * 2)


def test_no_node_is_tainted_while_the_rate_is_used_up_for_longer_than_a_drain_waits():
    sim = pool().start(consolidating({"rate": {"perSecond": 0.001, "burst": 1}})).run(120)
    assert (sim.evicted, sim.writes) == (["one"], ["steer light", "undo light"])


def test_a_pod_whose_eviction_was_refused_has_no_outcome():
    sim = pool()
    sim.refusing = {"two"}
    assert sim.start(consolidating()).run(1500).journal.outcomes == ["futile"] * len(sim.evicted)


def test_a_lone_replica_is_surged_off_a_candidate_while_another_node_waits_for_its_turn():
    nodes = node("a"), node("b"), node("light"), node("x", taints=[CANDIDATE])
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "abx")
    sim = Replacing(*nodes, *fixed, *replicas("web", "light", "a"), *deployed("lone", "x"))
    too_short_for_a_drain = [{"schedule": "* * * * *", "duration": "25s"}]
    sim.start(consolidating(windows=too_short_for_a_drain, moves={"steer": True, "surge": True}))
    assert "surge lone-0" in sim.run(65).writes and sim.forecast_kinds["light"] == "planned"


def surging_its_last_pod():
    """The drain of the candidate `x` has evicted `slow-0`, and is too slow for `lone-0`, which is surged."""
    nodes = node("a"), node("b"), node("x", taints=[f"{DELETION_CANDIDATE}={START:.0f}:PreferNoSchedule"])
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "ab")
    slow = replicas("slow", "x", "a", cpu="2", owner_kind="StatefulSet")
    sim = Replacing(*nodes, *fixed, *slow, *deployed("lone", "x"))
    sim.landings["slow-0"] = None
    sim.start(consolidating(args={"removalTimeout": "1m"}, moves={"steer": True, "surge": True})).run(15)
    assert sim.evicted == ["slow-0"] and "surge lone-0" in sim.writes
    return sim


def test_a_node_whose_last_pod_is_surged_as_a_lone_replica_is_noted_as_emptied():
    assert list(surging_its_last_pod().engine.accounting.state.drains.emptied) == ["x"]


def test_no_move_has_helped_while_its_nodes_last_pod_may_be_put_back():
    sim = surging_its_last_pod()
    sim.put(*replicas("slow", "b", cpu="2", owner_kind="StatefulSet", age=START - sim.now))
    assert (sim.run(5).journal.outcomes, sim.forecast_kinds["x"]) == ([], "emptying")


@pytest.mark.parametrize(("waiting", "surged"), [([], True), ([unschedulable(pod("big", cpu="8"))], False)])
def test_a_lone_replica_is_surged_off_a_candidate_whose_drain_has_failed(waiting, surged):
    """It stays if a Pending pod could use the node."""
    fixed = (loner(f"fixed-{name}", name, owner=None) for name in "ab")
    sim = Replacing(*map(node, "abx"), *fixed, *replicas("web", "x", "a"))
    sim.refusing = {"web-0"}
    sim.start(consolidating(moves={"steer": True, "surge": True})).run(900)
    sim.put(*deployed("lone", "x"), *waiting)
    sim.taint("x", CANDIDATE)
    assert ("surge lone-0" in sim.run(5).writes) == surged


@pytest.mark.parametrize("damage", ['"memory":' + "9" * 30, '"memory":-1', '"memory":1,"at":"NaN"'])
def test_a_damaged_emptied_node_in_the_ledger_is_dropped(damage):
    sim = pool().start(consolidating()).run(60)
    text = ledger.encode(sim.engine.accounting, sim.now)
    assert [each.name for each in ledger.read(text).emptied] == ["light"]
    assert ledger.read(text.replace(f'"memory":{32 << 30}', damage)).emptied == []


def test_a_moved_pod_is_not_moved_again_after_a_restart_within_the_hour():
    sim = pool().start(consolidating()).run(600)
    [(_, _, first), _] = sim.moves
    sim.delete("Node", "light")
    sim.delete("Pod", f"fixed-{first}")
    sim.put(node("new"), loner("fixed-new", "new", owner=None))
    assert restarted(sim, consolidating()).run(2900).evicted == ["one", "two"]
    assert "is not moved again" in sim.forecasts[first].why
    assert "one+" in sim.run(200).evicted


def test_a_failed_drain_is_not_tried_again_after_a_restart():
    sim = Refusing(*pool().objects.values()).start(consolidating()).run(700)
    refusals = len(sim.journal.failures)
    assert len(restarted(sim, consolidating()).run(1800).journal.failures) == refusals
    assert sim.forecasts["light"].pod.name == "two"
