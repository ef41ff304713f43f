"""What the tests of steered and surged moves on the real cluster share."""

from collections import defaultdict
from typing import NamedTuple

from reconciler.model.marks import AVOID, COST_BEFORE, EVICT, MOVE, RELEASED_FROM, SIBLINGS
from reconciler.sandbox import Follower, path_of
from reconciler.sandbox.objects import deployment, is_ready
from reconciler.testing.objects import pdb
from tests.support.commands import json_of
from tests.support.objects import kubelet, preferring
from tests.support.wait import wait_until

MOVES = "descheduler_moves_total"


def written(cluster):
    """The names of the nodes and staying pods that carry anything of ours."""

    def marked(obj):
        keys = [*obj["metadata"].get("annotations", ()), *obj["metadata"].get("labels", ())]
        keys += [each["key"] for each in obj["spec"].get("taints", ())]
        return not {AVOID, COST_BEFORE, MOVE, RELEASED_FROM, SIBLINGS}.isdisjoint(keys)

    objs = *cluster.api.list("/api/v1/nodes"), *cluster.pods()
    return [obj["metadata"]["name"] for obj in objs if marked(obj)]


def wait_clean(cluster, app, replicas):
    """Wait until nothing of ours is left, and the app has just these replicas. Returns their nodes."""

    def clean():
        pods = cluster.pods(app)
        whole = len(pods) == replicas and all(is_ready(pod) and _is_controlled(pod) for pod in pods)
        return whole and not written(cluster) and [sorted(pod["spec"]["nodeName"] for pod in pods)]

    return wait_until(clean, f"{replicas} replicas of {app}, and nothing of ours", 60, interval=0.05)[0]


def _is_controlled(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return [(each["kind"], each["controller"]) for each in owners] == [("ReplicaSet", True)]


def drawn_to(cluster, node, app="web", replicas=2, **template):
    """Deploy an app whose pods prefer this node. Returns their names."""
    return names(cluster.deploy(deployment(app, replicas, affinity=preferring(node), **template)))


def slow_starter(cluster, app="web", **template):
    """Deploy one ready replica, whose replacements wait for `make_ready`. Returns its name."""
    cluster.create(deployment(app, annotations=kubelet(ready_after="never"), **template))
    [pod] = wait_until(lambda: cluster.pods(app))
    make_ready(cluster, pod)
    return names(cluster.wait_ready(app, 1))[0]


class Crowded(NamedTuple):
    """The names of an app's first pods."""

    moved: str
    siblings: list[str]

    @property
    def all(self):
        return {self.moved, *self.siblings}


def crowded(cluster, *apps, min_ready=300, **template):
    """Deploy apps of three replicas, each under a budget that never allows an eviction. Gives them by name.

    An app has one pod on the node `old-APP`, and two on `shared` that are marked to stay. Replacements land
    on `new`. So a ReplicaSet with a pod too many deletes a marked one, unless it is told otherwise. A move
    waits `min_ready` seconds after its replacement is ready.
    """
    cluster.add_nodes("shared", pods=2 * len(apps))
    owners = [deployment(app, 2, **template) for app in apps]
    for owner in owners:
        owner["spec"]["minReadySeconds"] = min_ready
    for pod in cluster.deploy(*owners):
        cluster.annotate(pod, {EVICT: "false"})
    found = {}
    for app, owner in zip(apps, owners, strict=True):
        cluster.add_nodes(f"old-{app}", pods=1)
        cluster.create(pdb(app, minAvailable=3))
        cluster.api.patch(path_of(owner), {"spec": {"replicas": 3}})
        moved, *siblings = sorted(cluster.wait_ready(app, 3), key=lambda pod: pod["spec"]["nodeName"])
        found[app] = Crowded(moved["metadata"]["name"], names(siblings))
    cluster.add_nodes("new")
    return found


def surge(cluster, apps):
    """Taint the old nodes of `crowded` apps. Gives each one's replacement by its name, once that is ready."""
    for app in apps:
        cluster.taint(f"old-{app}", "repair")
    return {app: (set(names(cluster.wait_ready(app, 4))) - each.all).pop() for app, each in apps.items()}


def wait_pods(cluster, app, wanted):
    """Wait until the app has just the pods of these names, all in its ReplicaSet and with nothing of ours."""
    __tracebackhide__ = True

    def state():
        pods = cluster.pods(app)
        strays = set(written(cluster)).intersection(names(pods))
        return set(names(pods)), strays.union(names(pod for pod in pods if not _is_controlled(pod)))

    try:
        wait_until(lambda: state() == (set(wanted), set()), interval=0.1)
    except AssertionError:
        raise AssertionError(f"The pods and strays of {app} are {state()}, not {wanted}") from None


def wait_history(cluster, app, *outcomes):
    """Wait until `history` shows these outcomes for the app's moves, and return the moves."""

    def shown():
        moves = json_of("history", f"--kubeconfig={cluster.kubeconfig}", f"default/{app}")["moves"]
        return [each["outcome"] for each in moves] == list(outcomes) and moves

    return wait_until(shown, f"the outcomes {outcomes} in the history of {app}", interval=0.3)


def notes(cluster, reason, app):
    """The notes of the Events with this reason on the app's Deployment."""
    return [each["note"] for each in cluster.events(reason) if each["regarding"]["name"] == app]


def make_ready(cluster, pod):
    cluster.annotate(pod, kubelet(ready_after=0))


def wait_replacement(cluster, *old, app="web"):
    """The app's first bound pod that has none of these names."""

    def new():
        return [p for p in cluster.pods(app) if p["metadata"]["name"] not in old and "nodeName" in p["spec"]]

    return wait_until(new, f"a replacement in {app}")[0]


def names(pods):
    return [pod["metadata"]["name"] for pod in pods]


class ReadyCounts:
    """`lowest` has, for each app, the fewest ready pods that any loss of one has left it with."""

    def __init__(self, cluster):
        self.lowest, self.losses, self._ready = {}, 0, defaultdict(set)
        self._follower = Follower(cluster.api, "/api/v1/pods", self._note)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._follower.stop()

    def _note(self, change, pod):
        uid, app = pod["metadata"]["uid"], pod["metadata"].get("labels", {}).get("app")
        ready = self._ready[app]
        if change != "DELETED" and is_ready(pod):
            ready.add(uid)
        elif uid in ready:
            ready.remove(uid)
            self.losses += 1
            self.lowest[app] = min(len(ready), self.lowest.get(app, len(ready)))
