"""Counts that keep large clusters affordable. The benchmarks measure what they buy."""

import gc
import json
import math
import sys
import tracemalloc
from dataclasses import replace

import pytest

from reconciler.cluster.store import Store
from reconciler.controller.policy_file import PolicyFile
from reconciler.controller.policy_source import PolicySource
from reconciler.engine import engine
from reconciler.engine.plan import PlanRun
from reconciler.guards import max_unavailable, pod_counts
from reconciler.model.pods import PodTerm
from reconciler.model.selectors import Selector
from reconciler.placement.fit import Fit
from reconciler.policy.resources import merge_resources
from reconciler.sandbox import objects as sandbox_objects
from reconciler.sandbox.objects import taint
from reconciler.strategies import group_rule
from reconciler.strategies.base import Strategy
from reconciler.strategies.duplicates import Duplicates
from reconciler.testing import objects
from reconciler.testing.chaos import rules_of
from reconciler.testing.objects import budget, replicas, running
from reconciler.testing.simulation import loaded
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from tests.benchmarks import templates
from tests.benchmarks.turnover import returned, round_of, turnover_policy
from tests.benchmarks.world import COMPONENT, NAME, SLOTS, World, node_name, policy
from tests.engine.test_incremental import TRIALS, instances_of
from tests.support.memory import reachable, shared_parts
from tests.support.protobuf import encoded
from tests.support.simulation import Chaos, Simulation, replica

TAINTS = "RemovePodsViolatingNodeTaints"


def at_rest(size, **changes):
    sim = Simulation(*World(size).everything()).start(policy(**changes)).run(60)
    assert not sim.evicted and not sim.held
    sim.journal.reviews.clear()
    return sim


@pytest.fixture
def examined(monkeypatch):
    """The nodes that the scheduler's filters have been run on."""
    nodes, refusal = [], Fit.refusal
    monkeypatch.setattr(Fit, "refusal", lambda fit, node: nodes.append(node) or refusal(fit, node))
    return nodes


@pytest.mark.slow
def test_bytes_a_pod():
    """What dropping the store frees, so that the readers' bounded caches do not count."""
    pods = sorted((each for each in World(100).everything() if each["kind"] == "Pod"), key=PODS.key)
    wires = list(map(encoded, pods))
    tracemalloc.start()
    try:
        intake = Intake(Store(lambda: 0), PODS)
        for data in wires:
            intake.put(PODS.decode(data))
        assert len(intake.table) == 100 * SLOTS
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
        del intake
        gc.collect()
        used -= tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 300 < used / len(wires) < 950


@pytest.mark.parametrize("size", [100, 200])
@pytest.mark.slow
def test_emptying_a_node_costs_the_same_in_any_cluster(size, examined):
    sim = at_rest(size, evictor={"nodeFit": True})
    sim.taint(node_name(0), "drain")
    assert len(sim.run().evicted) == SLOTS
    assert len(sim.journal.reviews) <= 45
    assert len(examined) <= 2 * SLOTS


def test_a_full_cluster_refuses_without_examining_nodes_and_wakes_when_room_appears(examined):
    world, sim = World(100), at_rest(100, evictor={"nodeFit": True})
    for number in range(world.size):
        node = world.node(number)
        node["status"]["allocatable"]["pods"] = str(SLOTS)
        node["spec"]["taints"] = [taint("drain")] * (number < 5)
        sim.put(node)
    assert set(sim.run().held.values()) == {"nodeFit"} and len(sim.held) == 5 * SLOTS
    assert len(examined) == 0

    sim.journal.reviews.clear()
    sim.put(templates.touched(world.pod(50, 0), 1))
    assert sim.run().journal.reviews == []
    sim.delete("Pod", world.pod(50, 9)["metadata"]["name"])
    assert len(sim.run().evicted) == 1
    assert len(examined) <= 5 * len(sim.held)


def entries(root):
    """How many objects and entries the root keeps alive."""
    return sum(1 + (len(each) if isinstance(each, dict | set | list) else 0) for each in reachable(root))


@pytest.mark.slow
def test_turnover_leaves_nothing_behind():
    sim = Simulation(sandbox_objects.node("a"), sandbox_objects.node("b")).start(turnover_policy())
    sizes, guards = [], set()
    for number in range(30):
        namespace, nodes, pods = round_of(number, workloads=12)
        sim.put(namespace, *nodes, *pods)
        evicted = set(sim.run().evicted)
        guards |= set(sim.held.values())
        sim.put(*[returned(pod) for pod in pods if pod["metadata"]["name"] in evicted][:2])
        guards |= set(sim.run().held.values())
        for kind, name in [key for key in sim.objects if key[1].startswith("round-")]:
            sim.delete(kind, name)
        if number % 10 == 9:
            sim.run(600).engine.prune()
            sim.evicted_at.clear()
            sim.journal.__init__()
            gc.collect()
            sizes.append((entries(sim.engine), shared_parts()))
    assert {"mark", "backoff", "maxNoOfPodsToEvictPerNode"} <= guards
    assert sizes[-1][0] < sizes[0][0] + 20  # Fewer than one entry a round.
    assert sizes[-1][1] <= sizes[0][1]


@pytest.mark.parametrize(
    ("kind", "counted"),
    [("ReplicaSet", "will_be_replaced"), ("DaemonSet", "is_wanted"), ("StatefulSet", "is_wanted")],
)
def test_a_large_workload_past_its_lifetime_costs_a_few_checks_a_pod(monkeypatch, kind, counted):
    module = pod_counts if counted == "is_wanted" else max_unavailable
    real, calls = getattr(module, counted), []
    monkeypatch.setattr(module, counted, lambda *args, **more: calls.append(1) or real(*args, **more))
    names = [f"n{number}" for number in range(200)]
    owner = objects.replica_set("web", 200) | {"kind": kind, "status": {"desiredNumberScheduled": 200}}
    owner["spec"]["podManagementPolicy"] = "Parallel"
    sim = Simulation(owner, *map(sandbox_objects.node, names), *replicas("web", *names, owner_kind=kind))
    lifetime, guards = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, {"maxUnavailable": 1}
    sim.start(objects.policy(lifetime, evictor={"evictDaemonSetPods": True}, guards=guards))
    new = objects.pod("new", "n0", owner="web", owner_kind=kind, labels={"app": "web"})
    sim.put(running(new, age=0))
    assert len(sim.run().evicted) == 2
    assert len(calls) < 25 * len(names)  # One check for each pair would be 100 a pod.


GROUP_RULES = "RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"


@pytest.mark.parametrize("name", GROUP_RULES)
def test_a_giant_workload_is_counted_once_for_all_its_moves(monkeypatch, name):
    real, calls = Strategy.order, []
    monkeypatch.setattr(Strategy, "order", lambda *args: calls.append(1) or real(*args))
    nodes = [sandbox_objects.node(f"n{number}", zone=f"z{number % 3}") for number in range(12)]
    pods = replicas(
        "web", *["n0", "n3", "n6", "n9"] * 60, cpu="10m", topologySpreadConstraints=[objects.spread("web")]
    )
    evicted, _ = Simulation(*nodes, *pods).plan(objects.policy(name, guards={"maxUnavailable": False}))
    assert len(evicted) > 150 and len(calls) < 5 * len(pods)


@pytest.mark.parametrize("name", GROUP_RULES)
def test_following_its_own_moves_gives_the_plan_that_counting_afresh_does(monkeypatch, name):
    rules, moved = instances_of(name), 0
    rules = replace(rules, instances=rules.instances[:1])
    for seed in range(60):
        plans = []
        for large in (0, 1000):
            monkeypatch.setattr(group_rule, "LARGE", large)
            made = PlanRun(Chaos(seed, TRIALS[name][0][:2]).store, rules).run()
            plans.append([(each.eviction.pod.name, each.eviction.destination) for each in made.evictions])
        assert plans[0] == plans[1], f"seed {seed}"
        moved += len(plans[0]) > 1
    assert moved > 5


def test_a_large_group_stops_moving_once_the_last_carrier_of_its_constraint_has_gone():
    nodes = [sandbox_objects.node(f"n{number}", zone="ab"[number // 3]) for number in range(6)]
    old = replica(
        "web-old", "n0", revision="6c6c6c6c6", cpu="10m", topologySpreadConstraints=[objects.spread("web")]
    )
    new = [replica(f"web-{number}", f"n{number % 3}", cpu="10m") for number in range(120)]
    assert Simulation(*nodes, old, *new).plan(objects.policy(GROUP_RULES[1]))[0] == ["web-old"]


def test_one_pending_pod_that_is_repelled_does_not_stand_for_others_that_need_the_room():
    guard = running(objects.pod("guard", "b", affinity=objects.anti_affinity("noisy")))
    pending = [
        objects.pod(f"p{number}", labels={"app": "calm" if number else "noisy"}) for number in range(30)
    ]
    sim = Simulation(
        sandbox_objects.node("a"),
        sandbox_objects.node("b", pods="3"),
        guard,
        *pending,
        *replicas("web", *"aaaa"),
    )
    evicted, held = sim.plan(objects.policy("RemoveDuplicates"))
    assert not evicted and set(held.values()) == {"placement"}


def test_selectors_that_share_a_label_are_each_tried_on_a_few_pods(monkeypatch):
    real, calls = Selector.matches, []
    monkeypatch.setattr(Selector, "matches", lambda *args: calls.append(1) or real(*args))
    sim = Simulation(*(sandbox_objects.node(name, zone=name) for name in "ab"))
    for number in range(100):
        labels = {COMPONENT: "server", NAME: f"app-{number}"}
        rule = objects.spread("") | {"labelSelector": {"matchLabels": labels}}
        sim.put(
            *replicas(f"app-{number}", "a", "b", labels=labels, cpu="1m", topologySpreadConstraints=[rule])
        )
    sim.start(objects.policy(GROUP_RULES[1]))
    for number in range(100):
        sim.delete("Pod", f"app-{number}-0")
    assert not sim.run().evicted and len(calls) < 30 * 100  # Trying each on every pod would be 300 an app.


def test_pending_pods_of_many_jobs_are_examined_as_one(monkeypatch):
    real, calls = Fit.refusal, []
    monkeypatch.setattr(Fit, "refusal", lambda *args: calls.append(1) or real(*args))
    jobs = (
        objects.pod(f"job-{number}", owner_kind="Job", cpu="1m", labels={"job": str(number)})
        for number in range(100)
    )
    sim = Simulation(
        *(sandbox_objects.node(name, pods="500") for name in "abc"), *jobs, *replicas("web", "a", "a")
    )
    assert len(sim.plan(objects.policy("RemoveDuplicates"))[0]) == 1 and len(calls) < 30


def test_a_held_group_of_duplicates_is_not_woken_by_another_owners_pod():
    sim = Simulation(*map(sandbox_objects.node, "abc"), *replicas("web", "a", "a"), budget("web", 0))
    assert sim.start(objects.policy("RemoveDuplicates", guards={"settle": False})).held
    sim.journal.reviews.clear()
    sim.put(*replicas("other", "a"))
    assert [scope.name for _, scope in sim.run().journal.reviews] == ["other"]


def test_a_new_namespace_reads_only_the_terms_that_select_namespaces(monkeypatch):
    sim = Simulation(*map(sandbox_objects.node, "ab"), *replicas("zonal", "a", **rules_of("zonal")))
    for number in range(50):
        sim.put(*replicas(f"app-{number}", "a", affinity=objects.anti_affinity(f"app-{number}")))
    sim.start(objects.policy("RemovePodsViolatingInterPodAntiAffinity"))
    real, calls = PodTerm.namespace_selector, []
    monkeypatch.setattr(
        PodTerm, "namespace_selector", property(lambda term: calls.append(1) or real.__get__(term))
    )
    sim.put(objects.namespace("new", {"tier": "x"}))
    assert 0 < len(calls) < 10


def with_teams(count, **args):
    """Each team has a pod on the nodes `a` and `b`, and a policy against taints."""
    sim, spec = Simulation(*map(sandbox_objects.node, "abc")), objects.profile({TAINTS: args})
    del spec["name"]
    resources = []
    for name in (f"team-{number}" for number in range(count)):
        sim.put(objects.namespace(name), *replicas(name, "a", "b", namespace=name, cpu="1m"))
        resources.append({"metadata": {"namespace": name, "name": "own", "uid": name}, "spec": spec})
    own = objects.policy({TAINTS: {"namespaces": {"include": ["default"]}}})
    sim.put(*replicas("web", "b", "c"))
    return sim, merge_resources(loaded(own), resources).policy


def steps_to_first_request(sim):
    sim.now += 0.06  # Past each debounce.
    return next(count for count in range(1, 1000) if sim.engine.step() and sim.waiting)


def test_the_administrators_enforcement_goes_before_teams_earlier_work():
    sim, merged = with_teams(30)
    sim.start(merged).taint("a", "drain")
    sim.now += 0.001
    sim.taint("c", "drain")
    assert steps_to_first_request(sim) <= 2 and sim.waiting == ["web-1"]
    assert len(sim.run(10).evicted) == 31


def test_teams_full_reviews_and_checks_of_their_selectors_wait_for_it_too():
    sim, merged = with_teams(30, nodeSelector="none=such")
    sim.start(replace(merged, instances=merged.instances[:1])).engine.set_policy(merged)
    sim.taint("c", "drain")
    assert steps_to_first_request(sim) == 1 and not sim.journal.obstacles
    assert len(sim.run().journal.obstacles) == 30


def test_a_full_review_evicts_for_one_strategy_before_it_has_reviewed_for_the_next():
    names = [f"n{number}" for number in range(40)]
    pods = replicas("web", *names, affinity=objects.anti_affinity("web"))
    sim = Simulation(
        sandbox_objects.node("tainted", taints=["drain"]), *map(sandbox_objects.node, names), *pods
    )
    sim.put(*replicas("api", "tainted", "n0"))
    sim.accepting = False
    sim.start(objects.policy(TAINTS, "RemovePodsViolatingInterPodAntiAffinity", "RemoveDuplicates"))
    assert sim.waiting == ["api-0"] and len(sim.journal.reviews) > 40
    assert sim.journal.reviews[:2] == [(TAINTS, "tainted")] * 2  # To learn its rank, and then in its turn.


def test_a_full_review_looks_at_one_batch_of_scopes_in_a_step_and_skips_the_idle(monkeypatch):
    real, asked = Duplicates.needs_review, []
    monkeypatch.setattr(Duplicates, "needs_review", lambda *args: asked.append(1) or real(*args))
    monkeypatch.setattr(engine, "BATCH", 10)
    pods = (pod for number in range(35) for pod in replicas(f"app-{number}", "a", "b", cpu="1m"))
    sim = Simulation(*map(sandbox_objects.node, "ab"), *pods, *replicas("doubled", "a", "a"))
    sim.start(objects.policy(TAINTS)).engine.set_policy(loaded(objects.policy("RemoveDuplicates")))
    counts = [len(asked) for _ in iter(sim.engine.step, False)]
    assert counts[:5] == [0, 10, 20, 30, 36]
    assert [scope.name for _, scope in sim.journal.reviews] == ["doubled"]


def test_a_status_that_comes_back_costs_no_merge(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(json.dumps(objects.policy(TAINTS)))
    store = Store(lambda: 0)
    source = PolicySource(PolicyFile(file), store)
    team = {"metadata": {"namespace": "shop", "name": "own", "uid": "u", "resourceVersion": "1"}, "spec": {}}
    store.policies.put("u", team)
    first = source.merged()
    store.policies.put("u", team | {"status": {}, "metadata": team["metadata"] | {"resourceVersion": "2"}})
    assert source.merged() is first and not source.stale
    store.policies.put("u", team | {"spec": {"paused": True}})
    assert source.merged().profiles[-1].paused


def test_turnover_does_not_leave_the_indexes_doubled():
    sim = Simulation(sandbox_objects.node("a"), *(replica(f"web-{number}", "a") for number in range(1400)))
    tables = sim.store.pods, sim.store.pods.on_node["a"]
    fresh, smallest = list(map(sys.getsizeof, tables)), [math.inf, math.inf]
    for number in range(2400):
        sim.delete("Pod", f"web-{number}")
        sim.put(replica(f"web-{number + 1400}", "a"))
        if number > 1500:
            smallest = list(map(min, smallest, map(sys.getsizeof, tables)))
    assert all(size <= first for size, first in zip(smallest, fresh, strict=True))


def test_a_replica_shares_its_template_however_it_was_encoded():
    first, second = (replica(name, "a", tolerations=[{"key": "gpu"}]) for name in ("web-1", "web-2"))
    intake = Intake(Store(lambda: 0), PODS)
    intake.put(PODS.decode(encoded(first)))
    intake.put(second)
    one, other = intake.table.values()
    assert one.template is other.template
