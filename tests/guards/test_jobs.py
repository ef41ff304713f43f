"""Which evictions a Job can take."""

import pytest

from reconciler.model.marks import INDEX_FAILURES
from reconciler.testing.objects import policy, replicas
from tests.guards.scene import DUPLICATES, TAINTS, change, hold_of, scene, terminate
from tests.support.objects import job
from tests.support.simulation import Simulation

GUARDS = {"maxUnavailable": False, "settle": False}
DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
TRACKED = {"finalizers": ["batch.kubernetes.io/job-tracking"]}


def working(*nodes, failed=0, annotations=None, **spec):
    owner = job("work", spec={"parallelism": len(nodes), **spec}) | {"status": {"failed": failed}}
    return scene(owner, *replicas("work", *nodes, owner_kind="Job", annotations=annotations))


def rules(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def exit_codes(operator, *values):
    return {"onExitCodes": {"operator": operator, "values": list(values)}}


@pytest.mark.parametrize(
    ("spec", "evictions"),
    [
        ({}, 5),
        ({"failed": 3}, 2),
        ({"backoffLimit": 0}, 0),
        ({"backoffLimit": 1}, 0),
        ({"backoffLimit": 2}, 1),
        ({"backoffLimit": 0, **rules({"action": "Ignore", **DISRUPTED})}, 10),
        (rules({"action": "FailJob", **DISRUPTED}), 0),
        (rules({"action": "FailJob", **exit_codes("In", 42)}), 5),
        (rules({"action": "FailJob", **exit_codes("NotIn", 42)}, {"action": "Ignore", **DISRUPTED}), 0),
        (rules({"action": "Ignore", **DISRUPTED}, {"action": "FailJob", **exit_codes("NotIn", 42)}), 10),
        (rules({"action": "Ignore", **exit_codes("In", 143)}), 5),
        ({"backoffLimitPerIndex": 2}, 10),
        ({"backoffLimitPerIndex": 2, "annotations": {INDEX_FAILURES: "1"}}, 0),
        ({"backoffLimitPerIndex": 2, "backoffLimit": 3}, 2),
        ({"backoffLimitPerIndex": 5, **rules({"action": "FailIndex", **DISRUPTED})}, 0),
    ],
)
def test_taint_leaves_the_job_a_retry(spec, evictions):
    evicted, held = working(*["bad"] * 10, **spec).plan(policy(TAINTS, guards=GUARDS))
    assert (len(evicted), list(held.values())) == (evictions, ["jobs"] * (10 - evictions))


@pytest.mark.parametrize(
    ("strategy", "jobs", "evictions"),
    [
        (DUPLICATES, True, 0),
        (DUPLICATES, False, 1),
        ({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, True, 2),
    ],
)
def test_balance_never_takes_a_jobs_pod_and_lifetime_does(strategy, jobs, evictions):
    evicted, _ = working("a", "a", backoffLimit=0).plan(policy(strategy, guards=GUARDS | {"jobs": jobs}))
    assert len(evicted) == evictions


def test_failure_counts_once_while_the_jobs_status_catches_up():
    sim = working("bad", "a", "a", backoffLimit=2)
    failed = sim.get("Pod", "work-1")
    failed["metadata"] |= TRACKED
    failed["status"]["phase"] = "Failed"
    sim.put(failed)
    sim.start(policy(TAINTS, guards=GUARDS))

    def used():
        return hold_of(sim, "work-0").why.partition(": ")[2]

    sim.run(600)
    assert used() == "1 of backoffLimit 2 are used"
    uid = failed["metadata"]["uid"]
    change(sim, "Job", "work", status={"uncountedTerminatedPods": {"failed": [uid]}})
    assert used() == "1 of backoffLimit 2 are used"
    change(sim, "Job", "work", status={"uncountedTerminatedPods": {}, "failed": 1})
    change(sim, "Pod", "work-1", metadata={"finalizers": []})
    assert used() == "1 of backoffLimit 2 are used"
    assert change(sim, "Job", "work", spec={"backoffLimit": 3}).evicted == ["work-0"]


def test_pod_that_its_job_never_counts_stops_counting_after_its_exit():
    sim = working("a", "b", backoffLimit=2).start(policy(TAINTS, guards=GUARDS))
    change(sim, "Pod", "work-1", metadata=TRACKED)
    terminate(sim, "work-1").taint("a", "broken")
    assert sim.run(600).held == {"work-0": "jobs"}
    sim.delete("Pod", "work-1")
    assert (sim.run(5).evicted, sim.run(10).evicted) == ([], ["work-0"])


def test_last_known_limit_holds_while_the_watch_is_broken():
    sim = working(*["a"] * 4, backoffLimit=3).start(policy(TAINTS, guards=GUARDS))
    sim.store.workloads["Job"].set_available(False)
    sim.taint("a", "broken")
    assert len(sim.run(3600).evicted) == 2


def test_new_pod_waits_for_its_job_to_be_seen():
    sim = scene(*replicas("work", "bad", owner_kind="Job", age=0)).start(policy(TAINTS))
    assert "not been seen" in hold_of(sim, "work-0").why
    sim.put(job("work"))
    assert sim.run().evicted == ["work-0"]


@pytest.mark.parametrize("readable", [True, False])
def test_retries_that_cannot_be_seen_do_not_count(readable):
    sim = scene(*replicas("work", "bad", owner_kind="Job"))
    sim.store.workloads["Job"].set_available(readable)
    assert sim.start(policy(TAINTS)).run(86400).held == {"work-0": "jobs"}
    sim.store.workloads["Job"].set_available(True)
    sim.put(job("work"))
    assert sim.run().evicted == ["work-0"]


def test_retries_of_an_earlier_job_of_that_name_do_not_count():
    other = job("work")
    other["metadata"]["uid"] = "another"
    assert scene(other, *replicas("work", "bad", owner_kind="Job")).plan(policy(TAINTS))[0] == []


@pytest.mark.parametrize(("failed", "evictions"), [(0, 2), (3, 2), (4, 1)])
def test_pods_that_were_exiting_before_the_start_count_once(failed, evictions):
    sim = working(*"aaa", *["bad"] * 5, failed=failed)
    for index in range(3):
        exiting = sim.get("Pod", f"work-{index}")
        exiting["metadata"]["deletionTimestamp"] = exiting["metadata"]["creationTimestamp"]
        sim.objects["Pod", f"work-{index}"] = exiting
    assert len(Simulation(*sim.objects.values()).plan(policy(TAINTS, guards=GUARDS))[0]) == evictions
