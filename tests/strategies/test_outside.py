"""Strategies of other packages: how they are loaded, and what becomes of one that raises."""

import sys
from dataclasses import replace
from importlib.metadata import EntryPoint

import anyio
import pytest
from structlog.testing import capture_logs

from reconciler import Field, Motive, NamespacedArgs, PodRule, Proposal
from reconciler.cluster.store import Store
from reconciler.controller.usage import UsagePoller
from reconciler.strategies import registry
from reconciler.testing import check_triggers, node, policy, replicas
from reconciler.testing.simulation import loaded
from tests.support.simulation import Simulation

TAINTS = "RemovePodsViolatingNodeTaints"


class SecondImage(PodRule[NamespacedArgs]):
    name, Args, pod_fields = "SecondImage", NamespacedArgs, (Field.POD_IMAGES,)

    def violation(self, pod, node, review):
        return Proposal(pod, "its image", Motive.FAILURE) if "app:2" in pod.template.images else None

    def facts(self, pod, review):
        return "it has another image"


class Usurper(SecondImage):
    name = TAINTS


@pytest.mark.slow
def test_the_trigger_check_can_fail_in_both_ways():
    class Deaf(SecondImage):
        pod_fields = ()

    class Idle(SecondImage):
        def violation(self, pod, node, review):
            return None

    with pytest.raises(AssertionError, match="SecondImage lacks a trigger"):
        check_triggers(Deaf, {}, ["plain"])
    with pytest.raises(AssertionError, match="nothing was checked"):
        check_triggers(Idle, {}, ["plain"])


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("no.such:Thing", "ModuleNotFoundError"),
        ("json:loads", "no subclass"),
        ("reconciler:PodRule", "it lacks facts, violation"),
        ("outside:Usurper", "is taken"),
    ],
)
def test_an_entry_point_that_cannot_be_used_is_left_out(monkeypatch, value, why):
    monkeypatch.setitem(sys.modules, "outside", type(sys)("outside"))
    sys.modules["outside"].Usurper = Usurper
    found, unusable = registry.load([*registry._OURS, EntryPoint("x", value, registry.GROUP)])
    assert found == registry.STRATEGIES and why in unusable["x"]


def beside_taints(strategy):
    rules = loaded(policy(TAINTS))
    other = replace(rules.instances[0], strategy=strategy, args=NamespacedArgs())
    return replace(rules, instances=(other, *rules.instances))


@pytest.mark.parametrize(
    "method", ["__init__", "triggers", "scopes", "its_node", "violation", "rank", "cannot_act_reason"]
)
def test_one_that_raises_is_switched_off_and_the_others_go_on(method):
    def fail(*_):
        raise KeyError("oops")

    sim = Simulation(*map(node, "abc"), *replicas("web", "a", "b"))
    sim.strict = False
    sim.start(beside_taints(type("Broken", (SecondImage,), {method: fail})))
    [old] = replicas("old", "b")
    old["spec"]["containers"][0]["image"] = "app:2"
    sim.put(old)
    sim.taint("a", "drain")
    assert sim.run().evicted == ["web-0"] and not sim.held
    assert len(sim.journal.errors) == 1
    assert sim.journal.obstacles == ["it is switched off, as it raised KeyError: 'oops'"]


@pytest.mark.parametrize(
    ("members", "why"),
    [
        ({"rank": lambda *_: (None,)}, "a rank holds None"),
        ({"violation": lambda *_: sys.exit(1)}, "to exit"),
        ({"violation": lambda _, pod, *__: Proposal(pod, "any", "failure")}, "is not a Motive"),
    ],
)
def test_other_faults_stop_only_their_strategy(members, why):
    [old] = replicas("old", "b")
    old["spec"]["containers"][0]["image"] = "app:2"
    sim = Simulation(node("a", taints=["drain"]), *map(node, "bc"), *replicas("web", "a", "b"), old)
    sim.strict = False
    sim.start(beside_taints(type("Broken", (SecondImage,), members)))
    assert sim.evicted == ["web-0"] and why in sim.journal.obstacles[0]


def test_the_usage_poll_passes_over_one_that_cannot_be_built():
    rules = beside_taints(type("Broken", (SecondImage,), {"__init__": lambda *_: 1 / 0}))
    poller = UsagePoller(None, Store(lambda: 0.0), lambda: 0.0)
    with capture_logs() as logs:
        for _ in range(2):
            anyio.run(poller.poll, rules)
    assert [each["error"] for each in logs] == ["ZeroDivisionError('division by zero')"]


def test_what_it_decided_before_it_raised_is_not_sent():
    class Late(SecondImage):
        def review(self, scope, review):
            for pod in list(self.cluster.pods_on("a")):
                review.propose(Proposal(pod, "any", Motive.FAILURE))
            yield
            raise KeyError("oops")

        def scopes(self):
            return ["a"]

    sim = Simulation(*map(node, "ab"), *replicas("web", "a", "b"))
    sim.strict = sim.accepting = False
    tracker = sim.start(beside_taints(Late)).engine.tracker
    assert [tracker.still_wanted(each) for each in tracker.outbox] == [False]
