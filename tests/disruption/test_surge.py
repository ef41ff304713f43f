"""A released pod is evicted once its replacement is available, and is put back otherwise."""

import pytest

from reconciler.guards.refused_surges import REMEMBERED_FOR, is_full_quota
from reconciler.model.marks import EVICT, PAUSED, TEMPLATE_HASH
from reconciler.sandbox.objects import node
from reconciler.strategies.node_taints import NodeTaints
from reconciler.testing.objects import START, namespace, policy
from reconciler.testing.simulation import loaded
from tests.guards.scene import TAINTS, change, enforcing, hold_of, scene, terminate
from tests.support.objects import service
from tests.support.simulation import deployed, replica, shut_budget

ON = {"surge": True}
FULL = 'pods "web-x" is forbidden: exceeded quota: all, requested: pods=1, used: pods=4, limited: pods=4'
PUT_BACK = ["surge web-0", "undo web-0"]


def released(*others, **settings):
    sim = enforcing(*deployed("web", "bad"), *others, moves=ON, **settings)
    assert (sim.writes, sim.evicted) == (["surge web-0"], [])
    return sim


def replace(sim, on="a", ready=True, **keywords):
    new = replica("new", on, age=START - sim.now, ready=ready, **keywords)
    new["metadata"]["uid"] = "new"
    sim.put(new)
    return sim.run()


def test_evicted_only_once_the_replacement_is_ready():
    sim = released()
    assert replace(sim, None, ready=False).run(200).evicted == []
    assert replace(sim, ready=False).run(200).evicted == []
    assert (replace(sim).evicted, sim.journal.outcomes, sim.writes) == (
        ["web-0"],
        ["helped"],
        ["surge web-0"],
    )


def test_min_ready_seconds_start_afresh_when_the_replacement_falters():
    sim = change(released(), "Deployment", "web", spec={"minReadySeconds": 20})
    replace(sim).run(15)
    replace(sim, ready=False)
    assert (replace(sim).run(15).evicted, sim.run(5).evicted) == ([], ["web-0"])


@pytest.mark.parametrize("failing", [{"ready": False}, {"taints": ["doomed:NoExecute"]}])
def test_waits_while_the_replacements_node_is_failing(failing):
    sim = replace(released(), ready=False)
    sim.put(node("a", **failing))
    assert replace(sim).evicted == []


def test_a_strategy_that_cannot_judge_a_released_pod_goes_by_its_node(monkeypatch):
    monkeypatch.delattr(NodeTaints, "violates_on_arrival")
    assert replace(released().run(5)).evicted == ["web-0"]
    assert change(released(), "Node", "bad", spec={"taints": []}).writes == PUT_BACK


def test_put_back_once_its_node_is_no_longer_selected():
    sim = released(nodeSelector="left!=out")
    assert change(sim, "Node", "bad", metadata={"labels": {"left": "out"}}).writes == PUT_BACK


def test_put_back_on_stopping_though_its_eviction_is_unanswered():
    sim = released()
    sim.accepting = False
    sim.answer(replace(sim).engine.tracker.outbox.popleft(), "unknown")
    sim.engine.stop()
    assert sim.run(0).writes == PUT_BACK


def test_waits_for_its_budget():
    sim = replace(released(shut_budget()))
    assert sim.evicted == []
    assert change(sim, "PodDisruptionBudget", "web", status={"disruptionsAllowed": 1}).evicted == ["web-0"]


def test_scale_up_does_not_end_it():
    assert replace(change(released(), "Deployment", "web", spec={"replicas": 3})).evicted == ["web-0"]


def of_owner(**parts):
    return lambda sim: change(sim, "Deployment", "web", **parts)


ENDINGS = {
    "its replacement returned to bad": lambda sim: replace(sim, "bad"),
    "its replacement has ended": lambda sim: terminate(replace(sim, ready=False), "new"),
    "made no replacement": lambda sim: sim.run(30),
    "it waited 10m for its replacement to be scheduled": lambda sim: replace(sim, None, False).run(600),
    "it waited 10m for its replacement to be available": lambda sim: replace(sim, ready=False).run(600),
    "rolling out": lambda sim: replace(sim, revision="7c6f5d4b8"),
    "paused": lambda sim: of_owner(spec={"paused": True})(sim).run(4),
    "scaled down": of_owner(spec={"replicas": 0}),
    "being deleted": of_owner(metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"}),
    "the Service canary selects by": lambda sim: sim.put(service("canary", {TEMPLATE_HASH: "5d9f8b7c6"})),
    "never move": lambda sim: sim.put(shut_budget(maxUnavailable=0)),
    "minReadySeconds is not under": of_owner(spec={"minReadySeconds": 600}),
    "forbids an extra pod": of_owner(spec={"strategy": {"type": "Recreate"}}),
    "no longer breaks the rule": lambda sim: sim.taint("bad"),
    "marks have changed": lambda sim: change(
        sim,
        "Pod",
        "web-0",
        metadata={"annotations": sim.get("Pod", "web-0")["metadata"]["annotations"] | {EVICT: "false"}},
    ),
}


@pytest.mark.parametrize("why", ENDINGS)
def test_put_back(why):
    sim = released()
    ENDINGS[why](sim)
    assert (sim.run().writes, sim.evicted) == (PUT_BACK, [])
    [said] = sim.journal.call_offs
    assert why in said


def test_failed_surge_backs_off_and_is_not_turned_into_an_outage():
    sim = released().run(40)
    assert "made no replacement" in hold_of(sim, "web-0").why
    assert sim.run(280).writes == PUT_BACK
    assert (sim.run(20).writes, sim.evicted) == ([*PUT_BACK, "surge web-0"], [])


def test_put_back_after_its_eviction_is_refused_again_and_again():
    sim = released()
    sim.accepting = False
    replace(sim)
    for _ in range(5):
        assert sim.writes == ["surge web-0"]
        sim.answer(sim.engine.tracker.outbox.popleft(), "refused")
        sim.run(5)
    assert (sim.writes, sim.journal.call_offs) == (PUT_BACK, ["its eviction was refused: no"])


def test_not_sent_if_the_replacement_falters_after_the_decision():
    sim = released()
    sim.accepting = False
    [command] = replace(sim).engine.tracker.outbox
    assert sim.engine.tracker.still_wanted(command)
    assert not replace(sim, ready=False).engine.tracker.still_wanted(command)


def test_one_pod_of_a_workload_at_a_time():
    sim = enforcing(*deployed("web", "bad", "worse"), shut_budget(2), moves=ON)
    assert (sim.writes, sim.held) == (["surge web-0"], {"web-1": "surge"})


def test_surge_counts_against_limits_from_its_release():
    sim = enforcing(*deployed("web", "bad"), *deployed("db", "worse"), moves=ON, maxNoOfPodsToEvictTotal=1)
    assert (len(sim.writes), list(sim.held.values())) == (1, ["maxNoOfPodsToEvictTotal"])


def test_dry_run_releases_nothing():
    sim = scene(*deployed("web", "bad")).start(policy(TAINTS, moves=ON), dry_run=True)
    assert (sim.journal.done, sim.writes, sim.evicted) == (["web-0"], [], [])


def test_a_pause_puts_the_pod_back_and_the_move_starts_again_after_it():
    sim = released()
    sim.put(namespace("kube-system", annotations={PAUSED: "incident"}))
    assert sim.run(60).writes == PUT_BACK
    sim.put(namespace("kube-system"))
    assert sim.run().writes == [*PUT_BACK, "surge web-0"]
    assert replace(sim).evicted == ["web-0"]


def test_put_back_once_the_policy_turns_surge_off():
    sim = released()
    sim.engine.set_policy(loaded(policy("RemoveFailedPods")))
    assert (sim.run().writes, sim.evicted) == (PUT_BACK, [])


def with_a_lost_reply():
    """A surge whose eviction has been sent, and may or may not have taken effect."""
    sim = released()
    sim.accepting = False
    sim.answer(replace(sim).engine.tracker.outbox.popleft(), "unknown")
    return sim


def test_eviction_whose_reply_was_lost_is_sent_again():
    sim = with_a_lost_reply()
    sim.accepting = True
    assert sim.run(2).evicted == []
    assert (sim.run(2).evicted, sim.writes, sim.journal.outcomes) == (["web-0"], ["surge web-0"], ["helped"])


def test_put_back_once_every_reply_has_been_lost():
    sim = with_a_lost_reply()
    for _ in range(4):
        sim.answer(sim.run(8).engine.tracker.outbox.popleft(), "unknown")
    assert (sim.run(4).writes, sim.journal.done) == (PUT_BACK, [])


@pytest.mark.parametrize("when", ["at once", "before the retry", "as the retry is due", "in a pause"])
def test_eviction_that_lands_late_counts_as_ours(when):
    sim = with_a_lost_reply().run({"at once": 0, "as the retry is due": 4}.get(when, 3.2))
    if when == "in a pause":
        sim.put(namespace("kube-system", annotations={PAUSED: "incident"}))
    sim.accepting = True
    terminate(sim, "web-0")
    assert (sim.journal.done, sim.journal.outcomes, sim.journal.call_offs) == (["web-0"], ["helped"], [])
    assert (sim.evicted, sim.writes) == ([], ["surge web-0"])


def test_retry_that_finds_the_pod_gone_counts_the_first_eviction_as_ours():
    sim = with_a_lost_reply().run(4)
    sim.answer(sim.engine.tracker.outbox.popleft(), "gone")
    sim.delete("Pod", "web-0")
    assert (sim.run().journal.done, sim.journal.gone) == (["web-0"], [])


def test_pod_that_another_evicts_does_not_count_as_ours():
    sim = terminate(replace(released(), ready=False), "web-0")
    assert (sim.journal.done, sim.journal.gone, sim.writes) == ([], ["web-0"], ["surge web-0"])


def refuse_replacement(sim, message):
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}
    return change(sim, "Deployment", "web", status={"conditions": [failure]}).run(40)


@pytest.mark.parametrize("limits", [{}, {"maxNoOfPodsToEvictPerNode": 1}])
def test_full_quota_leads_to_a_plain_eviction(limits):
    sim = refuse_replacement(released(**limits), FULL)
    assert (sim.writes, sim.evicted) == (PUT_BACK, ["web-0"])


def test_full_quota_is_tried_again_later_if_the_budget_holds_the_pod():
    sim = refuse_replacement(released(shut_budget()), FULL)
    assert "exceeded quota" in hold_of(sim, "web-0").why
    assert (sim.run(REMEMBERED_FOR - 20).writes, sim.evicted) == (PUT_BACK, [])
    assert sim.run(20).writes == [*PUT_BACK, "surge web-0"]


def test_quota_that_another_surge_fills_leads_to_no_eviction():
    sim = enforcing(*deployed("web", "bad"), *deployed("db", "bad"), moves=ON)
    sim.put(replica("new-db", "a", "db", age=START - sim.now, ready=False))
    refuse_replacement(sim, FULL).run(300)
    assert (sim.evicted, sim.writes.count("surge web-0") > 1) == ([], True)


def test_replacement_that_is_refused_for_another_reason_leads_to_no_eviction():
    assert refuse_replacement(released(), "violates PodSecurity").run(3600).evicted == []


@pytest.mark.parametrize(
    ("requested", "used", "limited", "is_full"),
    [
        ("pods=1", "pods=4", "pods=4", True),
        (
            "cpu=500m,requests.memory=1Gi",
            "cpu=600m,requests.memory=1536Mi",
            "cpu=1,requests.memory=2Gi",
            True,
        ),
        ("pods=1", "pods=5", "pods=4", False),
        ("pods=1", "pods=0", "pods=0", False),
        ("cpu=1,pods=1", "cpu=3,pods=4", "cpu=2,pods=4", False),
        ("cpu=2", "cpu=500m", "cpu=1", False),
        ("pods=1", "pods=many", "pods=4", False),
        ("pods=1", "cpu=1", "pods=4", False),
        ("pods=1", "pods", "pods=4", False),
    ],
)
def test_quota_is_full_only_if_it_would_admit_the_pod_after_an_eviction(requested, used, limited, is_full):
    message = f"exceeded quota: all, requested: {requested}, used: {used}, limited: {limited}"
    assert is_full_quota(f'pods "web-x" is forbidden: {message}') == is_full


def test_other_refusals_by_a_quota_do_not_mean_that_it_is_full():
    assert not is_full_quota('pods "web-x" is forbidden: failed quota: all: must specify cpu for: app')


UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
with_and_without_the_taint = pytest.mark.parametrize("taints", [[], [UNSCHEDULABLE]], ids=["bare", "tainted"])


def cordoned(taints, *others, strategy=TAINTS, moves=ON, **template):
    """A lone replica on `b`, which has just been cordoned. The node controller adds a taint for that."""
    sim = scene(*deployed("web", "b", **template), *others).start(policy(strategy, moves=moves))
    sim.put(node("b", taints=taints, unschedulable=True))
    return sim.run()


@with_and_without_the_taint
def test_pod_that_would_block_a_drain_is_surged_at_once(taints):
    sim = cordoned(taints, shut_budget())
    assert (replace(sim).writes, sim.evicted) == (["surge web-0"], [])
    assert change(sim, "PodDisruptionBudget", "web", status={"disruptionsAllowed": 1}).evicted == ["web-0"]


@with_and_without_the_taint
def test_uncordon_puts_the_pod_back(taints):
    sim = cordoned(taints, shut_budget())
    sim.put(node("b"))
    assert (sim.run(600).writes, sim.journal.call_offs) == (PUT_BACK, ["it no longer breaks the rule"])


@with_and_without_the_taint
def test_cordon_moves_nothing_at_once_until_a_budget_would_block_the_drain(taints):
    sim = cordoned(taints).run(60)
    assert (sim.writes, sim.evicted) == ([], [])
    sim.put(shut_budget())
    assert sim.run().writes == ["surge web-0"]


@with_and_without_the_taint
@pytest.mark.parametrize(
    "keywords",
    [
        {"moves": {}},
        {"strategy": {TAINTS: {"excludedTaints": [UNSCHEDULABLE]}}},
        {"strategy": {TAINTS: {"includedTaints": ["other"]}}},
        {"tolerations": [{"key": UNSCHEDULABLE, "operator": "Exists"}]},
    ],
    ids=["no surge", "excluded", "not included", "tolerated"],
)
def test_cordon_that_does_not_count_moves_nothing(taints, keywords):
    sim = cordoned(taints, shut_budget(), **keywords).run(600)
    assert (sim.writes, sim.evicted) == ([], [])


def test_eviction_that_is_put_off_is_tried_until_the_timeout():
    sim = released()
    sim.accepting = False
    replace(sim)
    while sim.engine.tracker.outbox:
        sim.answer(sim.engine.tracker.outbox.popleft(), "throttled")
        sim.run(5 if not sim.journal.call_offs else 0)
    assert sim.writes == PUT_BACK and 595 < sim.now - START < 620
