"""The list of guards: groups of pods, cached scores, and guards that raise."""

import pytest
from structlog.testing import capture_logs

from reconciler.disruption.replacements import ReplacementTracker
from reconciler.disruption.reservation import Reservation
from reconciler.guards import chain, max_unavailable, simulation
from reconciler.guards.holds import Motive, Proposal
from reconciler.placement.search import Goal
from reconciler.sandbox.objects import node, node_affinity
from reconciler.testing.objects import budget, policy, replicas
from tests.disruption.scripted import scripted, together
from tests.guards.scene import TAINTS, change, hold_of, loner, loners, scene
from tests.support.objects import preferring
from tests.support.operators import leader_worker_set
from tests.support.simulation import Simulation, deployed


@pytest.mark.parametrize("other", ["a-first", "z-last"])
def test_a_last_pod_waits_for_its_surge_wherever_it_is_in_its_group(other):
    owner, pod = deployed("web", "bad")
    owner["spec"]["paused"] = True
    sim = scene(owner, pod, loner(other)).start(scripted(together, moves={"surge": True}))
    assert (sim.evicted, sim.held) == ([], {"web-0": "surge", other: "surge"})


def test_so_does_one_that_is_last_only_once_the_rest_of_its_group_has_gone():
    rules = scripted(together, moves={"surge": True}, guards={"maxUnavailable": False})
    sim = scene(*deployed("web", "bad", "bad")).start(rules)
    assert (sim.evicted, set(sim.held.values())) == ([], {"surge"})


def test_a_group_of_more_gangs_than_may_be_down_says_so():
    sim = scene(*leader_worker_set(["a", "bad"], ["a", "bad"])).start(scripted(together))
    assert sim.evicted == []
    assert "2 gangs of its service must go together" in hold_of(sim, "llm-1-1").why


def one_at_a_time():
    made = budget("web", allowed=1, healthy=4, desired=3)
    made["status"]["expectedPods"] = 4
    return made


@pytest.mark.parametrize(
    ("more", "why", "lifted_by"),
    [
        ([], "4 of its workload's 4 pods must go together", "a higher guards.maxUnavailable"),
        ([one_at_a_time()], "4 pods of PodDisruptionBudget web must go together", "a looser budget"),
    ],
)
def test_a_group_that_its_budget_can_never_admit_says_so(more, why, lifted_by):
    hold = hold_of(scene(*replicas("web", *["bad"] * 4), *more).start(scripted(together)), "web-1")
    assert (hold.why.startswith(why), hold.lifted_by.startswith(lifted_by), hold.transient) == (
        True,
        True,
        False,
    )


def test_a_cached_score_does_not_delay_enforcement():
    affinity = preferring("b")
    affinity["nodeAffinity"] |= node_affinity("pool", "web")["nodeAffinity"]
    nodes = [
        node("a", labels={"pool": "web"}),
        node("b", labels={"pool": "web"}, taints=["soft:PreferNoSchedule"]),
    ]
    nodes += [node(f"other-{index}") for index in range(500)]  # A score then stands for 10 s.
    kinds = [f"{each}DuringSchedulingIgnoredDuringExecution" for each in ("required", "preferred")]
    sim = Simulation(*nodes, *replicas("web", "a", affinity=affinity))
    sim.start(policy({"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": kinds}}))
    assert "the scheduler would pick" in hold_of(sim, "web-0").why
    assert change(sim, "Node", "a", metadata={"labels": {}}).evicted == ["web-0"]


def failing(monkeypatch, holder, name, when=lambda *args: True):
    real = getattr(holder, name)

    def function(*args):
        if when(*args):
            raise KeyError("oops")
        return real(*args)

    monkeypatch.setattr(holder, name, function)


@pytest.mark.parametrize(
    ("holder", "name", "pod_of"),
    [
        (max_unavailable, "will_be_replaced", lambda cluster, pod: pod),
        (chain, "find_route", lambda context, proposal, *_: proposal.pod),
        (Reservation, "take", lambda reservation, now: reservation.eviction.pod),
    ],
)
def test_a_fault_of_ours_holds_one_pod_and_leaves_the_strategy_on(monkeypatch, holder, name, pod_of):
    failing(monkeypatch, holder, name, lambda *args: pod_of(*args).name == "bad-0")
    sim = scene(*loners(2))
    sim.strict = False
    with capture_logs() as logs:
        sim.start(policy(TAINTS)).run(60)
    assert (sim.evicted, sim.held, sim.journal.errors) == (["bad-1"], {"bad-0": "fault"}, [])
    assert [line["event"] for line in logs] == ["Cannot judge a pod"]
    monkeypatch.undo()
    assert sim.run(15).evicted == ["bad-1", "bad-0"]


def test_so_does_one_while_a_planner_looks_ahead(monkeypatch):
    failing(monkeypatch, simulation, "find_route")
    sim = scene(loner(on="a"), loner("fixed", "b", owner=None, cpu="5"))
    sim.strict = False
    sim.start(policy({"HighNodeUtilization": {"thresholds": {"cpu": 20}}}, guards={"settle": False}))
    assert (sim.evicted, "fault holds" in hold_of(sim, "victim").why) == ([], True)
    monkeypatch.undo()
    assert (sim.run(15).evicted, sim.journal.errors) == (["victim"], [])


def test_a_fault_half_way_through_a_reservation_leaves_nothing_reserved(monkeypatch):
    sim = scene(*loners(2))
    failing(monkeypatch, ReplacementTracker, "add", lambda tracker, move: move.name == "bad-1")
    sim.strict = False
    sim.start(scripted(together))
    overlay, limits = sim.engine.accounting.overlay, sim.engine.accounting.state.quota.limits
    assert (set(sim.held.values()), overlay.pods, overlay.bookings, limits.charges) == ({"fault"}, {}, {}, {})
    monkeypatch.undo()
    assert len(sim.run(15).evicted) == 2


def test_the_simulation_does_not_hide_such_a_fault(monkeypatch):
    failing(monkeypatch, chain, "find_route")
    with pytest.raises(AssertionError, match="could not be judged: KeyError"):
        scene(loner()).start(policy(TAINTS))


def test_a_fault_in_the_strategys_own_goal_still_switches_it_off():
    def review(self, scope, review):
        [pod] = self.cluster.pods_on("bad")
        review.propose(Proposal(pod, "why", Motive.BALANCE, goal=Goal("worse", lambda node: 1 / 0)))
        yield

    rules = scripted(together)
    rules.instances[0].strategy.review = review
    rules.instances[0].strategy.__module__ = __name__
    with pytest.raises(ZeroDivisionError):
        scene(loner()).start(rules)
