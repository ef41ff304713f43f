"""The most nodes that any placement could leave empty, within ConsolidateNodes' default limits."""

import highspy

TARGET = 0.85
RESOURCES = "millicores", "mib"


def exact(machines, apps):
    """An integer program: every pod may move, soft rules do not count, and each zone keeps a node."""
    model = highspy.Highs()
    model.silent()
    used = {each: model.addBinary() for each in machines}
    placed = {(app.name, each): model.addIntegral(0, app.replicas) for app in apps for each in machines}
    for app in apps:
        model.addConstr(sum(placed[app.name, each] for each in machines) == app.replicas)
    for each in machines:
        for name in RESOURCES:
            requested = sum(placed[app.name, each] * getattr(app, name) for app in apps)
            model.addConstr(requested <= used[each] * (TARGET * getattr(each, name)))
    for zone in {each.zone for each in machines}:
        model.addConstr(sum(used[each] for each in machines if each.zone == zone) >= 1)
    model.minimize(sum(used.values()))
    assert model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return len(machines) - round(model.getObjectiveValue())


def by_totals(machines, apps):
    """An upper bound: the smallest nodes go, for as long as the rest can hold the sum of all requests."""

    def spared(name):
        sizes = sorted(TARGET * getattr(each, name) for each in machines)
        requested = sum(app.replicas * getattr(app, name) for app in apps)
        return max(count for count in range(len(sizes)) if sum(sizes[count:]) >= requested)

    return min(map(spared, RESOURCES))
