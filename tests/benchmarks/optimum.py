"""The best that any placement could do: the cost of the nodes that stay, and the queued jobs started."""

from collections import Counter
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import highspy

from tests.support.fleets import GPUS_A_NODE, NODES, SIZES

TARGET = 0.85
RESOURCES = "millicores", "mib"


def cheapest(machines, apps, target=TARGET):
    """The least that the nodes which stay can cost an hour, if each is filled to `target` at most.

    It is an integer program: every pod may move, soft rules do not count, and each zone keeps a node.
    """
    model = highspy.Highs()
    model.silent()
    used = {each: model.addBinary() for each in machines}
    placed = {(app.name, each): model.addIntegral(0, app.replicas) for app in apps for each in machines}
    for app in apps:
        model.addConstr(sum(placed[app.name, each] for each in machines) == app.replicas)
    for each in machines:
        for name in RESOURCES:
            requested = sum(placed[app.name, each] * getattr(app, name) for app in apps)
            model.addConstr(requested <= used[each] * (target * getattr(each, name)))
    for zone in {each.zone for each in machines}:
        model.addConstr(sum(used[each] for each in machines if each.zone == zone) >= 1)
    model.minimize(sum(each.hourly * used[each] for each in machines))
    assert model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return model.getObjectiveValue()


def by_totals(machines, apps):
    """A lower bound on that cost: all requests at the lowest price that any node has for them."""

    def least(name):
        requested = sum(app.replicas * getattr(app, name) for app in apps)
        return requested * min(each.hourly / (TARGET * getattr(each, name)) for each in machines)

    return max(map(least, RESOURCES))


class Served(NamedTuple):
    """The best result for a fleet's queue."""

    jobs: int
    nodes: int
    moves: int


def any_jobs(fleet):
    """The most jobs that can start, and then the fewest moves, if any jobs of the queue may be picked."""
    return _serve(fleet, sorted(each.members for each in fleet.queue))


def in_order(fleet):
    """The same if the oldest job goes first, and the queue stops before one that cannot start whole."""
    return _serve(fleet, [each.members for each in fleet.queue])


def _serve(fleet, sizes):
    best = Served(0, 0, 0)
    for jobs, nodes in enumerate(accumulate(sizes), 1):
        if (moves := fewest_moves(fleet, nodes)) is None:
            break
        best = Served(jobs, nodes, moves)
    return best


@cache
def fewest_moves(fleet, nodes):
    """The fewest moves that leave this many of a fleet's nodes empty, or None if no moves do.

    It is an integer program. Any replica may move to any node, and no Job's pod may. Replicas of one size
    are alike, so it counts those that leave and those that reach each node. The order of moves is ignored.
    """
    before = Counter((each.gpus, node) for each in fleet.models for node in each.nodes)
    model = highspy.Highs()
    model.silent()
    empty = {node: model.addBinary() for node in NODES}
    left = {(size, node): model.addIntegral(0, before[size, node]) for size in SIZES for node in NODES}
    came = {(size, node): model.addIntegral(0, GPUS_A_NODE // size) for size, node in left}
    for size in SIZES:
        model.addConstr(sum(came[size, node] - left[size, node] for node in NODES) == 0)
    for node in NODES:
        pinned = sum(each.gpus * each.nodes.count(node) for each in fleet.jobs)
        replicas = sum(size * (before[size, node] + came[size, node] - left[size, node]) for size in SIZES)
        model.addConstr(replicas + GPUS_A_NODE * empty[node] <= GPUS_A_NODE - pinned)
    model.addConstr(sum(empty.values()) >= nodes)
    model.minimize(sum(left.values()))
    if model.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return None
    assert model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return round(model.getObjectiveValue())
