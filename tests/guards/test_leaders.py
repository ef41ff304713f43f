"""A head, a driver or a primary stays put for balance, and otherwise goes last."""

import pytest

from reconciler.model.marks import EVICT
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy, replicas, running
from tests.guards.scene import DUPLICATES, TAINTS, change, enforcing, hold_of, scene, terminate
from tests.support.operators import ray_cluster

UNHURRIED = {"settle": False, "maxUnavailable": False}
CRUNCHY = "postgres-operator.crunchydata.com"


def test_a_worker_goes_in_place_of_the_head():
    evicted, _ = scene(*ray_cluster("a", "a", "a", "a")).plan(policy(DUPLICATES))
    assert evicted == ["worker-0"]


@pytest.mark.parametrize(
    ("labels", "settings", "is_leader"),
    [
        ({"ray.io/node-type": "head"}, {}, True),
        ({"ray.io/node-type": "worker"}, {}, False),
        ({"spark-role": "driver"}, {}, True),
        ({"type": "flink-native-kubernetes", "component": "jobmanager"}, {}, True),
        ({"cnpg.io/instanceRole": "primary"}, {}, True),
        ({"cnpg.io/instanceRole": "replica"}, {}, False),
        ({"spilo-role": "master"}, {}, True),
        ({f"{CRUNCHY}/role": "master"}, {}, True),
        ({"cluster-name": "db", "role": "primary"}, {}, True),
        ({"role": "primary"}, {}, False),
        (
            {"role": "primary"},
            {"workloads": {"leaderSelectors": [{"matchLabels": {"role": "primary"}}]}},
            True,
        ),
        ({"spilo-role": "master"}, {"guards": {"leaders": False}}, False),
    ],
)
def test_a_leader_is_not_moved_for_balance(labels, settings, is_leader):
    evicted, held = scene(*replicas("db", "a", "a", labels=labels)).plan(policy(DUPLICATES, **settings))
    assert (len(evicted), set(held.values())) == ((0, {"leaders"}) if is_leader else (1, set()))


def test_the_evict_annotation_lets_a_leader_go():
    pods = replicas("db", "a", "a", labels={"spilo-role": "master"}, annotations={EVICT: "true"})
    assert len(scene(*pods).plan(policy(DUPLICATES))[0]) == 1


def test_a_failover_lifts_the_hold():
    pods = replicas("db", "a", "a", labels={"spilo-role": "master"})
    sim = scene(*pods).start(policy(DUPLICATES, guards=UNHURRIED))
    assert change(sim, "Pod", "db-1", metadata={"labels": {"spilo-role": "replica"}}).evicted == ["db-1"]


def test_in_one_pass_it_goes_after_its_followers():
    evicted, _ = scene(*ray_cluster("bad", "bad", "bad", "a")).plan(policy(TAINTS, guards=UNHURRIED))
    assert evicted == ["worker-0", "worker-1", "head"]


def test_it_waits_until_its_followers_eviction_has_taken_effect():
    sim = scene(*ray_cluster("bad", "bad"))
    sim.accepting = False
    sim.start(policy(TAINTS, guards=UNHURRIED))
    assert (sim.waiting, sim.held) == (["worker-0"], {"head": "leaders"})
    sim.answer(sim.engine.tracker.outbox.popleft(), "refused")
    assert sim.run(0.2).held == {"worker-0": "refused", "head": "leaders"}
    assert terminate(sim, "worker-0").waiting == ["head"]


def test_it_does_not_wait_for_a_follower_that_may_stay():
    head, worker = ray_cluster("bad", "bad")
    worker["spec"]["tolerations"] = [{"operator": "Exists"}]
    assert enforcing(head, worker).evicted == ["head"]


def test_an_unready_one_does_not_wait_for_followers_that_wait_for_it():
    pods = ray_cluster("bad", "bad", "a")
    running(pods[0], ready=False)
    assert enforcing(*pods).evicted == ["head"]


def test_no_follower_stands_in_for_it():
    sim = enforcing(*ray_cluster("bad", "a", "b", cpu="5"))
    assert (sim.held, "stands in for it" in hold_of(sim, "head").why) == ({"head": "lastReplica"}, True)
    sim.put(node("c"))
    assert sim.run().evicted == ["head"]


def test_nor_does_it_stand_in_for_its_last_follower():
    assert enforcing(node("b", cpu="1"), *ray_cluster("a", "bad", cpu="5")).held == {
        "worker-0": "lastReplica"
    }


def instance(name, on="bad", **keywords):
    labels = {f"{CRUNCHY}/cluster": "db", f"{CRUNCHY}/instance": name}
    return replicas(name, on, owner_kind="StatefulSet", labels=labels, **keywords)


def test_instances_with_a_stateful_set_each_are_one_workload():
    bouncer = replicas("bouncer", "bad", labels={f"{CRUNCHY}/cluster": "db"})
    evicted, held = scene(*instance("one"), *instance("two"), *bouncer).plan(policy(TAINTS))
    assert (sorted(evicted), held) == (["bouncer-0", "one-0"], {"two-0": "maxUnavailable"})


def test_such_an_instance_can_come_back_under_another_name():
    sim = enforcing(*instance("one"), *instance("two"), *instance("three", "b"))
    sim.put(*instance("four", "a", age=0))
    assert sim.run().evicted == ["one-0", "two-0"]
