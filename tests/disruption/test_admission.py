"""Admission does not trust the strategy, and commits a command whole or not at all."""

import json
from dataclasses import replace

import pytest

from reconciler.cluster.changes import Field
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.marks import EVICT
from reconciler.sandbox.objects import node
from reconciler.strategies.base import NamespacedArgs
from reconciler.strategies.pod_rule import PodRule
from reconciler.testing.objects import budget, replicas
from tests.disruption.scripted import proposals, running, scripted, together
from tests.guards.scene import hold_of, loner, loners, scene, written


def each_alone(strategy, review):
    for proposal in proposals(strategy):
        review.propose(proposal)


def test_a_pod_that_is_proposed_twice_is_evicted_and_charged_once():
    def twice(strategy, review):
        for proposal in proposals(strategy) * 2:
            review.propose(proposal)

    sim = scene(*loners(2)).start(scripted(twice, maxNoOfPodsToEvictTotal=2))
    assert sim.journal.done == ["bad-0", "bad-1"]
    assert [name for name, _ in sim.journal.rejections] == ["bad-0", "bad-1"]


def test_a_command_cannot_name_a_pod_twice():
    sim = scene(loner()).start(
        scripted(lambda strategy, review: review.propose(*proposals(strategy) * 2) and None)
    )
    assert (sim.evicted, sim.journal.rejections) == ([], [("victim", "it is gone, or leaving already")])


@pytest.mark.parametrize(
    ("reach", "why"),
    [
        ({"team": "red"}, "its namespace is not selected"),
        ({"args": {"namespaces": {"exclude": ["default"]}}}, "its namespace is not selected"),
        ({"args": {"labelSelector": {"matchLabels": {"a": "b"}}}}, "it does not match the labelSelector"),
        ({"args": {"priorityClassNames": ["low"]}}, "its priority class is not among priorityClassNames"),
        ({"args": {"nodeSelector": "pool=spot"}}, "its node is not selected"),
        ({"nodeSelector": "pool=spot"}, "its node is not selected"),
    ],
)
def test_a_strategy_that_ignores_its_reach_evicts_nothing_outside_it(reach, why):
    def careless(strategy, review):
        strategy.selector.team = None
        each_alone(strategy, review)

    sim = scene(loner()).start(scripted(careless, **reach)).run(600)
    assert (sim.evicted, sim.held, sim.journal.rejections) == ([], {}, [("victim", why)])


@pytest.mark.parametrize(
    ("on", "why"),
    [("down", "its node is not ready"), ("absent", "its node is not known"), (None, "it has no node yet")],
)
def test_nor_from_a_node_that_is_no_source(on, why):
    def anywhere(strategy, review):
        review.propose(*proposals(strategy, on or ""))

    sim = scene(node("down", ready=False), loner(on=on)).start(scripted(anywhere))
    assert (sim.evicted, sim.journal.rejections) == ([], [("victim", why)])


@pytest.mark.parametrize(("marks", "evicted"), [({EVICT: "false"}, []), (None, ["victim"])])
def test_a_pod_that_changed_after_the_strategy_read_it_is_judged_as_it_is_now(marks, evicted):
    sim = scene(loner())

    def hesitant(strategy, review):
        for proposal in proposals(strategy):
            pod = sim.get("Pod", "victim")
            pod["metadata"]["labels"] = marks or {"edited": "yes"}
            sim.put(pod)
            review.propose(proposal)

    assert sim.start(scripted(hesitant)).run().evicted == evicted
    assert sim.journal.rejections == [("victim", "it has changed since the strategy read it")]


def test_a_rule_can_be_triggered_by_a_pods_removal():
    class Lonely(PodRule):
        name, Args, pod_fields = "Lonely", NamespacedArgs, (Field.POD_REMOVED,)

        def violation(self, pod, node, review):
            return (
                Proposal(pod, "it is alone", Motive.AGE)
                if len(self.cluster.pods_on(node.name)) == 1
                else None
            )

        def facts(self, pod, review):
            return ""

    sim = scene(*loners(2)).start(running(Lonely))
    sim.delete("Pod", "bad-0")
    assert sim.run().evicted == ["bad-1"]


def test_pods_that_are_proposed_together_go_in_order():
    assert scene(*loners(3)).start(scripted(together)).evicted == ["bad-0", "bad-1", "bad-2"]


# In each, only the last of three pods is held, and only because of the first two.
TOO_MANY = {
    "maxNoOfPodsToEvictTotal": (loners(3), {"maxNoOfPodsToEvictTotal": 2}),
    "maxNoOfPodsToEvictPerNode": (loners(3), {"maxNoOfPodsToEvictPerNode": 2}),
    "rate": (loners(3), {"guards": {"rate": {"perSecond": 10, "burst": 2}}}),
    "maxUnavailable": (replicas("web", "bad", "bad", "bad"), {"guards": {"maxUnavailable": 2}}),
    "pdb": ([*replicas("web", "bad", "bad", "bad"), budget("web", 2)], {}),
    "nodeFit": (loners(3, cpu="5"), {"evictor": {"nodeFit": True}}),
}


@pytest.mark.parametrize("guard", TOO_MANY)
def test_if_one_is_held_none_goes_and_nothing_stays_reserved(guard):
    objects, settings = TOO_MANY[guard]
    sim = scene(*objects).start(scripted(together, **settings)).run(60)
    first, _, last = sorted(sim.held)
    assert (sim.evicted, set(sim.held.values()), len(sim.journal.reviews)) == ([], {guard}, 1)
    assert f"only together with default/{last}" in hold_of(sim, first).why
    overlay, ledger = sim.engine.accounting.overlay, json.loads(written(sim))
    assert (overlay.pods, overlay.bookings, ledger["charges"], ledger["moves"], ledger["rate"]["spent"]) == (
        {},
        {},
        [],
        [],
        0,
    )

    sim.delete("Pod", last)
    assert len(sim.run().evicted) == 2


def test_a_group_that_no_limit_will_ever_let_go_says_so_and_waits_for_the_policy():
    sim = scene(*loners(3)).start(scripted(together, maxNoOfPodsToEvictTotal=2)).run(86400)
    hold = hold_of(sim, "bad-2")
    assert hold.why == "3 pods must go together, and the limit is 2, so waiting will not help"
    assert hold.lifted_by == "a higher limit"
    assert len(sim.journal.reviews) == 1


def test_a_pod_that_would_fit_the_limit_waits_quietly_behind_a_group_that_does_not_yet():
    class ByNode(PodRule):
        name, Args = "ByNode", NamespacedArgs
        violation = facts = None

        def review(self, scope, review):
            if wanted := [replace(each, rank=(scope,)) for each in proposals(self, scope)]:
                review.propose(*wanted)
            yield

    sim = scene(loner("first", "a"), *loners(2, "b"), loner("last", "bad"))
    sim.start(running(ByNode, maxNoOfPodsToEvictTotal=2)).run(10)
    assert (sim.evicted, len(sim.journal.reviews) < 20) == (["first"], True)
    assert sim.run(700).evicted == ["first", "b-0", "b-1", "last"]


def test_a_draft_must_not_hold_a_proposal_or_a_pause():
    def proposing(strategy, review):
        with strategy.cluster.draft():
            each_alone(strategy, review)

    def pausing(strategy, review):
        with strategy.cluster.draft():
            yield

    for script in (proposing, pausing):
        sim = scene(loner())
        with pytest.raises(RuntimeError, match="inside a draft"):
            sim.start(scripted(script))
        assert sim.waiting == []


def test_a_decision_no_longer_stands_once_its_destination_is_tainted():
    sim = scene(*replicas("web", "bad", "a"))
    sim.accepting = False
    [command] = sim.start(scripted(each_alone)).engine.tracker.outbox
    assert sim.engine.tracker.still_wanted(command)
    sim.taint(command.eviction.destination, "repair")
    assert not sim.engine.tracker.still_wanted(command)
