"""What the tests of steered and surged moves on the real cluster share."""

from collections import defaultdict

from reconciler.model.marks import AVOID, COST_BEFORE, MOVE, RELEASED_FROM, SIBLINGS
from reconciler.sandbox import Follower
from reconciler.sandbox.objects import deployment, is_ready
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
    return pod["metadata"]["ownerReferences"][0]["controller"]


def drawn_to(cluster, node, app="web", replicas=2, **template):
    """Deploy an app whose pods prefer this node. Returns their names."""
    return names(cluster.deploy(deployment(app, replicas, affinity=preferring(node), **template)))


def slow_starter(cluster, app="web", **template):
    """Deploy one ready replica, whose replacements wait for `make_ready`. Returns its name."""
    cluster.create(deployment(app, annotations=kubelet(ready_after="never"), **template))
    [pod] = wait_until(lambda: cluster.pods(app))
    make_ready(cluster, pod)
    return names(cluster.wait_ready(app, 1))[0]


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
