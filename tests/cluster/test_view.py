"""Views, overlays and simulators."""

from contextlib import contextmanager

import pytest

from reconciler.cluster.overlay import Overlay, Victim
from reconciler.cluster.view import ClusterView
from reconciler.placement.search import NoFit, Placement
from reconciler.sandbox.objects import node
from reconciler.testing.chaos import NODES
from reconciler.testing.objects import anti_affinity, policy, replicas
from tests.support.simulation import Chaos, Simulation


def everything(cluster):
    """All that a view and a placement on it say."""
    templates = [
        each for space in cluster.templates.by_namespace for each in cluster.templates.by_namespace[space]
    ]
    pods = sorted(cluster.pods_of(templates), key=lambda pod: pod.uid)
    loads = [cluster.load(name) for name in NODES]
    return (
        pods,
        sorted(each.uid for each in cluster.bookings_of(templates)),
        [
            {key: amount for key, amount in part.items() if amount}
            for each in loads
            for part in (each.taken, each.staying, each.booked)
        ],
        [cluster.replicas(pod.template.workload) for pod in pods],
    )


def suppose(chaos, draft):
    for pod in chaos.random.sample(list(chaos.store.pods.values()), min(4, len(chaos.store.pods))):
        chaos.pick([draft.evict, draft.remove])(pod)
        draft.place(pod, chaos.pick(NODES))


def test_a_draft_answers_what_if():
    pods = (
        replicas("big", "a", cpu="6")
        + replicas("shy", "b", cpu="6", affinity=anti_affinity("new"))
        + replicas("new", "c", cpu="4")
    )
    store = Simulation(*map(node, "abc"), *pods).store
    big, shy, new = store.pods.values()
    placement = Placement(cluster := ClusterView(Overlay(store)))
    assert isinstance(placement.search(new), NoFit)
    with cluster.draft() as draft:
        draft.evict(big)
        assert isinstance(placement.search(new), NoFit)  # A terminating pod still takes its room.
        draft.remove(big)
        assert (placement.search(new), cluster.replicas(big.template.workload).ready) == ("a", 0)
        draft.remove(shy)
        draft.place(shy, "a")
        assert placement.search(new) == "b"
    assert isinstance(placement.search(new), NoFit)
    with cluster.draft(), pytest.raises(RuntimeError, match="has ended"):
        draft.remove(big)


@pytest.mark.parametrize("seed", range(20))
def test_a_draft_leaves_no_trace_even_if_it_is_nested_or_raises(seed):
    chaos = Chaos(seed).start(policy())
    chaos.admit_or_take_back()
    chaos.book_or_unbook()
    accounting, told = chaos.engine.accounting, []
    cluster, placement = accounting.cluster, accounting.placement
    chaos.store.changes.handlers.append(told.append)

    def state():
        return everything(cluster), [placement.search(pod) for pod in everything(cluster)[0]], cluster.version

    before = state()
    with pytest.raises(ZeroDivisionError), cluster.draft() as outer:
        suppose(chaos, outer)
        supposed = state()
        assert supposed != before
        with cluster.draft() as inner:
            suppose(chaos, inner)
            state()
        assert state() == supposed
        raise ZeroDivisionError
    assert (state(), told) == (before, [])


@pytest.mark.parametrize("seed", range(20))
def test_an_overlay_follows_the_store_and_no_other_view_sees_it(seed):
    chaos = Chaos(seed).start(policy())
    overlay, bare, victims = Overlay(chaos.store), ClusterView(Overlay(chaos.store)), {}
    cluster = ClusterView(overlay)
    for _ in range(40):
        chaos.change()
        if uids := sorted(chaos.store.pods):
            victims[uid := chaos.pick(uids)] = chaos.pick([None, *Victim])
            overlay.set_victim(uid, victims[uid])
        afresh = Overlay(chaos.store)
        for uid, state in victims.items():
            afresh.set_victim(uid, state)
        assert everything(cluster) == everything(ClusterView(afresh))
        assert everything(bare)[0] == sorted(chaos.store.pods.values(), key=lambda pod: pod.uid)


def test_a_booking_takes_room_but_is_no_pod():
    sim = Simulation(node("a"), node("b"), *replicas("web", "a", cpu="1"))
    cluster = ClusterView(overlay := Overlay(sim.store))
    overlay.book(*sim.store.pods.values(), "b")
    sim.delete("Pod", "web-0")
    assert (len(sim.store.pods), list(cluster.pods_on("b")), cluster.load("b").taken["cpu"]) == (0, [], 1000)


def test_any_number_of_placements_can_follow_one_store():
    sim = Simulation(*map(node, "abc"), *replicas("web", "a", cpu="5"))
    [pod] = sim.store.pods.values()
    placements = [Placement(ClusterView(Overlay(sim.store))) for _ in range(2)]
    assert [each.search(pod) for each in placements] == ["b", "b"]
    sim.delete("Node", "b")
    sim.put(node("d", cpu="64", memory="1Ti", pods=500))
    assert placements[0].search(pod) == "d"
    sim.store.prune()
    assert placements[1].search(pod) == "d"


def test_a_view_cannot_be_written_to():
    cluster = ClusterView(Overlay(Simulation(node("a")).store))
    with pytest.raises(TypeError):
        del cluster.nodes["a"]


@contextmanager
def drafted(cluster):
    with cluster.draft() as simulator:
        yield cluster, simulator


@pytest.mark.parametrize("begin", [drafted, ClusterView.fork])
def test_a_simulator_adds_cordons_and_removes_nodes_and_the_cluster_stays_as_it_is(begin):
    store = Simulation(*map(node, "ab"), *replicas("web", "a", "a", cpu="3")).store
    first, second = store.pods.values()
    cluster, told = ClusterView(Overlay(store)), []
    real = Placement(cluster)
    store.changes.handlers.append(told.append)
    assert real.search(first) == "b"
    with begin(cluster) as (fork, simulator):
        placement = real if fork is cluster else Placement(fork)
        simulator.cordon("b")
        assert placement.search(first).why == "0/2 nodes: 1 cordoned, 1 its present node"
        simulator.add_node(fork.nodes["a"]._replace(name="c"))
        assert placement.search(first) == "c"
        simulator.move(first, "c")
        assert simulator.remove_node("a") == [second]
        assert (sorted(fork.nodes), fork.pod(second.uid), fork.node_index.ready) == (["b", "c"], None, 2)
        assert (simulator.remove_node("c"), [each.node for each in fork.bookings]) == ([], [""])
        with pytest.raises(ValueError, match="already"):
            simulator.add_node(fork.nodes["b"])
    assert (real.search(first), list(cluster.pods_on("a")), told) == ("b", [first, second], [])
    assert dict(cluster.nodes) == dict(store.nodes) and not store.nodes["b"].cordoned
