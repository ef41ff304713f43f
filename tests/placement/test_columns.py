"""Columns that are patched must give what fresh ones give, and what asking about each node gives."""

import random

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.model.schedulers import DEFAULT_PROFILE
from reconciler.placement import columns
from reconciler.placement.prediction import Prediction
from reconciler.placement.schedulers import set_schedulers
from reconciler.placement.search import Placement
from reconciler.placement.totals import Ranking, weighted_sum
from reconciler.sandbox.objects import ZONE, node
from reconciler.testing.objects import anti_affinity, policy, preferably_apart, replicas, spread
from reconciler.testing.simulation import loaded
from tests.placement.profiles import PROFILES, model_of
from tests.support.objects import preferring
from tests.support.simulation import Simulation

MODELS = [model_of(each) for each in PROFILES.values()]
ON_SSD = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}]}
ADDED = {"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ON_SSD}}
LISTED = [
    {"name": "picky", "profile": {"pluginConfig": [{"name": "NodeAffinity", "args": ADDED}]}},
    {"name": "lax", "profile": {"plugins": {"filter": {"disabled": [{"name": "VolumeBinding"}]}}}},
]
APPS = {
    "plain": {},
    "large": {"cpu": "3", "memory": "6Gi"},
    "idle": {"cpu": None, "memory": None},
    "drawn": {"affinity": preferring("east", ZONE) | preferably_apart("drawn")},
    "apart": {"affinity": anti_affinity("apart"), "tolerations": [{"operator": "Exists"}]},
    "even": {
        "topologySpreadConstraints": [
            spread("even", max_skew=3),
            spread("even", "rack", when="ScheduleAnyway"),
        ]
    },
    "set": {"owner_kind": "StatefulSet", "cpu": "2", "nodeSelector": {"disk": "ssd"}},
    "picky": {"schedulerName": "picky"},
    "lax": {"schedulerName": "lax", "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]},
}


class Changing:
    """A cluster that changes at random."""

    def __init__(self, seed, nodes):
        self.chance, self.names = random.Random(seed), [f"node-{index}" for index in range(nodes)]
        self.sim = Simulation(*map(self.node, self.names))
        for app, spec in APPS.items():
            self.sim.put(*replicas(app, *self.chance.choices(self.names, k=nodes // 3), **spec))
        self.store, self.overlay = self.sim.store, Overlay(self.sim.store)
        self.view = ClusterView(self.overlay)
        set_schedulers(self.store, loaded(policy(schedulers=LISTED)).settings)

    def node(self, name):
        pick = self.chance.choice
        made = node(
            name,
            zone=pick(["east", "west", "north", None]),
            labels=pick([{}, {"disk": "ssd"}, {"disk": "ssd", "rack": "r1"}, {"rack": "r2"}]),
            taints=pick([[], [], [], ["slow:PreferNoSchedule"], ["spot"]]),
            cpu=pick(["4", "8", "16"]),
            unschedulable=self.chance.random() < 0.05,
        )
        made["metadata"]["creationTimestamp"] = f"2020-01-0{pick('123')}T00:00:00Z"
        image = replicas("any", "")[0]["spec"]["containers"][0]["image"]
        made["status"]["images"] = pick([[], [{"names": [image, f"{image}:latest"], "sizeBytes": 900 << 20}]])
        return made

    def pod(self):
        return self.chance.choice(list(self.store.pods.values()))

    def change_store(self):
        name, pod = self.chance.choice(self.names), self.pod()
        match self.chance.randrange(6):
            case 0 | 1:
                self.sim.put(self.node(name))
            case 2:
                self.store.nodes.put(name, None)
            case 3:
                self.store.pods.put(pod.uid, pod._replace(node=name))
            case 4:
                self.store.pods.put(
                    pod.uid, pod._replace(presence=self.chance.choice(list(type(pod.presence))))
                )
            case 5:
                self.store.prune()

    def suppose(self, view, simulator):
        name = self.chance.choice(sorted(view.nodes))
        match self.chance.randrange(7):
            case 0 | 1 | 2:
                simulator.move(self.pod(), name, exited=self.chance.random() < 0.5)
            case 3:
                simulator.cordon(name)
            case 4:
                simulator.remove_node(name)
            case 5:
                simulator.add_node(view.nodes[name]._replace(name=f"{name}-{self.chance.random()}"))
            case 6:
                simulator.avoid("someone", frozenset([name]))

    def check(self, placement):
        pod, scheduler, overlap = self.pod(), self.chance.choice(MODELS), self.chance.random() < 0.3
        view, bad = placement.cluster, self.chance.choice("0123456789")
        answers = [
            outcome(Prediction(each, pod, scheduler, overlap, among), view, bad)
            for each, among in ((placement, None), (Placement(view), None), (Placement(view), view.nodes))
        ]
        assert answers[0] == answers[1] == answers[2]
        return answers[0][0]


def outcome(prediction, view, bad):
    pick = prediction.pick(lambda node: "bad" if node.name.endswith(bad) else None)
    return pick, [(each.nodes, each.scores(view.steered)) for each in (prediction.early, prediction.late)]


@pytest.mark.parametrize(("seed", "nodes", "rounds"), [(0, 70, 25), (1, 70, 25), (2, 300, 12)])
def test_patched_columns_equal_fresh_ones(seed, nodes, rounds):
    cluster, picks = Changing(seed, nodes), []
    placement = Placement(cluster.view)
    for _ in range(rounds):
        for _ in range(cluster.chance.randrange(4)):
            cluster.change_store()
        picks.append(cluster.check(placement))
        if cluster.chance.random() < 0.5:
            with cluster.view.draft() as simulator:
                for _ in range(2):
                    cluster.suppose(cluster.view, simulator)
                    picks.append(cluster.check(placement))
        else:
            with cluster.view.fork() as (view, simulator):
                forked = Placement(view)
                for _ in range(2):
                    cluster.suppose(view, simulator)
                    cluster.change_store()
                    picks.append(cluster.check(forked))
    assert len({pick.chance for pick in picks}) >= (3 if nodes > 100 else 2)


def names_read(rows, read):
    read.append(rows.names.copy())
    return rows.names


class Log(list):
    __hash__ = object.__hash__


def test_only_the_nodes_that_changed_are_read_again():
    sim = Simulation(*map(node, "abc"), *replicas("web", "a"))
    view, of_nodes, of_loads = ClusterView(Overlay(sim.store)), Log(), Log()
    room = Placement(view).room

    def read():
        assert room.columns().of_nodes(names_read, of_nodes) == sorted(view.nodes)
        room.columns().of_loads(names_read, of_loads)

    read()
    with view.draft() as draft:
        draft.move(*sim.store.pods.values(), "b")
        read()
    sim.taint("c", "slow")
    read()
    sim.delete("Node", "b")
    sim.put(node("aa"))
    sim.store.prune()
    read()
    assert of_nodes == [["a", "b", "c"], ["c"], ["aa"]]
    assert of_loads == [["a", "b", "c"], ["a", "b"], ["a", "b", "c"], ["a", "aa", "c"]]


def test_prediction_among_a_few_nodes_reads_no_others(monkeypatch):
    cluster, asked = Changing(0, 300), set()
    load = cluster.view.load
    monkeypatch.setattr(cluster.view, "load", lambda name: asked.add(name) or load(name))
    pod = next(iter(cluster.store.pods.values()))
    among = {pod.node, *cluster.names[:20]}
    assert Prediction(Placement(cluster.view), pod, DEFAULT_PROFILE, among=among).pick(lambda node: None).node
    assert asked == among


def test_columns_are_bounded_in_number():
    table = Placement(ClusterView(Overlay(Simulation(node("a")).store))).room.columns()
    logs = [Log() for _ in range(columns.MAX_COLUMNS + 1)]
    for log in (*logs, logs[-1], logs[0]):
        table.of_nodes(names_read, log)
    assert (len(logs[0]), len(logs[-1])) == (2, 1)


@pytest.mark.parametrize("weights", [(3, 2, 1), (600, 55), (600, 56), (2**31 - 1,) * 8])
def test_totals_and_their_ranking(weights):
    chance = random.Random(0)
    scores = [(weight, [100, *chance.choices([0, 1, 50, 100], k=999)]) for weight in weights]
    totals = [sum(weight * each[place] for weight, each in scores) for place in range(1000)]
    assert weighted_sum(scores, 1000) == totals
    ranking = Ranking(totals)
    groups = [[place for place in range(1000) if totals[place] == each] for each in sorted(set(totals))[::-1]]
    assert next(iter(ranking)) == groups[0]
    assert list(ranking) == list(ranking) == groups
