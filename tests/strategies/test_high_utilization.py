"""HighNodeUtilization starts on a node only if that gets the node removed."""

import itertools

import pytest

from reconciler.engine import engine
from reconciler.guards import destination
from reconciler.model.marks import EVICT, KEEP_NODE_MARKS, MIRROR
from reconciler.sandbox.objects import HOSTNAME, node
from reconciler.testing.objects import budget, policy, replicas, running, spread
from reconciler.testing.simulation import loaded
from tests.guards.scene import arrive, change, hold_of, loner, loners
from tests.support.simulation import Simulation

ARGS = {"thresholds": {"cpu": 40}, "evictableNamespaces": {"exclude": ["kept"]}}
HIGH = policy({"HighNodeUtilization": ARGS}, guards={"settle": False})
KEPT = {KEEP_NODE_MARKS[0]: "true"}
ONE = {"cpu": "1"}


def pool(*objects, room=4):
    return Simulation(node("idle"), node("busy"), loner("resident", "busy", cpu=str(8 - room)), *objects)


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ([loner("other", "idle", annotations={EVICT: "false"})], "mark holds default/other"),
        ([loner("other", "idle", owner=None)], "protection holds default/other"),
        ([loner("other", "idle", owner_kind="Job")], "jobs holds default/other"),
        ([loner("other", "idle", memory="32Gi")], "default/other, as it has nowhere to go"),
        ([loner("other", "idle", namespace="kept")], "kept/other stays"),
        ([loner("other", "idle", labels={"app": "other"}), budget("other", 0)], "pdb holds default/other"),
    ],
)
def test_one_pod_that_must_stay_keeps_the_others_until_it_has_gone(other, why):
    sim = pool(loner("free", "idle"), *other).start(HIGH)
    assert sim.evicted == [] and why in hold_of(sim, "free").why
    sim.delete("Pod", "other")
    assert sim.run().evicted == ["free"]


def test_daemonset_static_and_finished_pods_do_not_count():
    others = (
        loner("agent", "idle", owner_kind="DaemonSet"),
        loner("static", "idle", annotations={MIRROR: "x"}),
    )
    done = running(loner("done", "idle", owner=None), phase="Succeeded")
    assert pool(loner("free", "idle"), done, *others).plan(HIGH)[0] == ["free"]


@pytest.mark.parametrize(("room", "evictions"), [(1, 0), (2, 2)])
def test_the_pods_must_fit_together(room, evictions):
    sim = pool(loner("one", "idle", **ONE), loner("two", "idle", **ONE), room=room)
    assert len(sim.plan(HIGH)[0]) == evictions


@pytest.mark.parametrize("mark", KEEP_NODE_MARKS)
def test_node_that_no_autoscaler_may_remove(mark):
    sim = pool(loner("free", "idle"))
    kept = sim.get("Node", "idle")
    kept["metadata"]["annotations"] = {mark: "true"}
    sim.put(kept)
    assert mark in hold_of(sim.start(HIGH), "free").why
    assert change(sim, "Node", "idle", metadata={"annotations": {}}).evicted == ["free"]


def test_room_for_the_rest_of_a_node_is_not_given_to_the_next():
    later = loner("later", "other", cpu="2", memory="8Gi")
    rules = ONE | {"topologySpreadConstraints": [spread("web", HOSTNAME, 9)]}  # The defaults would part them.
    sim = pool(node("other"), *replicas("web", "idle", "idle", **rules), later, room=3).start(HIGH)
    assert sim.run(60).evicted == ["web-0"]
    assert arrive(sim, "new", "busy", **rules).evicted == ["web-0", "web-1"]


def test_a_listed_scheduler_has_balanced_allocation_which_cancels_packing_by_cpu_alone():
    sim = pool(loner("free", "idle"))
    listed = HIGH | {"schedulers": [{"name": "default-scheduler", "scoring": "MostAllocated"}]}
    assert (sim.plan(HIGH), sim.plan(listed)) == ((["free"], {}), ([], {"free": "placement"}))


@pytest.fixture
def predictions(monkeypatch):
    """One entry for each prediction. Reviews are suspended at every `yield`."""
    made, judge = [], destination.judge_landing
    monkeypatch.setattr(destination, "judge_landing", lambda *args: made.append(args) or judge(*args))
    monkeypatch.setattr(engine, "SLICE", -1)
    return made


def opted_out(pod):
    return pod["metadata"] | {"annotations": {EVICT: "false"}}


def test_no_step_makes_more_than_one_prediction(predictions):
    sim, most = pool(*loners(30, "idle", cpu="10m", memory="1Mi")), 0
    step = sim.start(policy(), seconds=0).engine.step

    def counted():
        nonlocal most
        before, result = len(predictions), step()
        most = max(most, len(predictions) - before)
        return result

    sim.engine.step = counted
    sim.engine.set_policy(loaded(HIGH))
    assert (len(sim.run(60).evicted), most) == (30, 1)


def test_a_node_is_not_simulated_while_all_its_pods_are_held_anyway(predictions):
    sim = pool(*loners(3, "idle")).start(policy({"HighNodeUtilization": ARGS}))
    assert (set(sim.held.values()), predictions) == ({"settle"}, [])


@pytest.mark.parametrize(
    "event",
    [
        lambda sim: sim.put(loner("late", "idle", owner=None)),
        lambda sim: sim.put(node("idle") | {"metadata": {"name": "idle", "annotations": KEPT}}),
        lambda sim: sim.put(sim.get("Pod", "last") | {"metadata": opted_out(sim.get("Pod", "last"))}),
        lambda sim: sim.put(budget("last", 0)),
        lambda sim: sim.put(loner("thief", "busy", cpu="2", owner=None)),
    ],
    ids=["a bare pod arrives", "the node is marked", "a pod opts out", "a budget shuts", "the room is taken"],
)
def test_no_pod_goes_for_what_changed_during_the_simulation(predictions, event):
    for steps in itertools.count():
        last = loner("last", "idle", labels={"app": "last"}, **ONE)
        sim = pool(*loners(2, "idle", **ONE), last).start(policy(), seconds=0)
        sim.engine.set_policy(loaded(HIGH))
        for _ in range(steps):
            if not sim.engine.step():
                sim.now = max(sim.now, sim.engine.due)
        if sim.waiting or sim.evicted:
            break
        event(sim)
        assert sim.run(60).evicted == []
    assert steps > 3
