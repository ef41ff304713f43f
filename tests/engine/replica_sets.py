"""Stand-ins for the ReplicaSet controller, and for the scheduler and kubelets that start its pods."""

from itertools import count

from reconciler.model.marks import RELEASED_FROM, TEMPLATE_HASH
from reconciler.sandbox.objects import deployment
from reconciler.testing.chaos import rules_of
from reconciler.testing.objects import START, pod, running

REVISION = "5d9f8b7c6"
SIZES = {"web": 1, "cache": 1, "db": 1, "api": 2}


def is_active(pod):
    return "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] not in (
        "Failed",
        "Succeeded",
    )


def is_ready(pod):
    return "nodeName" in pod["spec"] and pod["status"]["conditions"][0]["status"] == "True"


def is_released(pod):
    """A pod that another owner has taken over since its release is not ours to put back."""
    metadata = pod["metadata"]
    return (
        RELEASED_FROM in metadata.get("annotations", ())
        and metadata["ownerReferences"][0]["kind"] == "ReplicaSet"
    )


def is_deployed(pod):
    metadata = pod["metadata"]
    return TEMPLATE_HASH in metadata["labels"] or RELEASED_FROM in metadata.get("annotations", ())


class ReplicaSets:
    """A few small Deployments in a Chaos cluster. Most have one replica, which needs a surge to move."""

    def __init__(self, chaos):
        self.chaos, self.numbers = chaos, count(100)
        self.apps = {name: chaos.pick(chaos.apps) for name in SIZES}
        for name, size in SIZES.items():
            chaos.put(deployment(name, size, cpu="200m"))
            self.renew(name)

    def renew(self, name=None):
        """Swap a Deployment's pods for ones that are ready and old, mostly on tainted nodes."""
        chaos, nodes = self.chaos, self.chaos.names("Node")
        name = name or chaos.pick(list(SIZES))
        for each in self.pods_of(f"{name}-{REVISION}"):
            chaos.delete("Pod", each["metadata"]["name"])
        tainted = [node for node in nodes if chaos.objects["Node", node]["spec"]["taints"]]
        for _ in range(SIZES[name]):
            self.create(name, chaos.pick(nodes + tainted * 5), age=5000)

    def pods_of(self, replica_set):
        """The active pods that it controls."""
        pods = (each for (kind, _), each in self.chaos.objects.items() if kind == "Pod" and is_active(each))
        controller = {"kind": "ReplicaSet", "name": replica_set, "controller": True}
        return [each for each in pods if controller.items() <= each["metadata"]["ownerReferences"][0].items()]

    def play(self):
        """Each ReplicaSet gets its declared size, and then most of its new pods get one step further."""
        for name, size in SIZES.items():
            pods = sorted(self.pods_of(f"{name}-{REVISION}"), key=is_ready, reverse=True)
            for _ in range(size - len(pods)):
                self.create(name)
            for surplus in pods[size:]:
                self.chaos.delete("Pod", surplus["metadata"]["name"])
            for each in pods[:size]:
                if not is_ready(each) and self.chaos.random.random() < 0.8:
                    self.start(self.chaos.get("Pod", each["metadata"]["name"]))

    def create(self, name, node=None, age=0):
        chaos, app = self.chaos, self.apps[name]
        labels = {"app": app, "team": "r", TEMPLATE_HASH: REVISION}
        new = pod(
            f"p{next(self.numbers)}",
            node,
            owner=f"{name}-{REVISION}",
            labels=labels,
            cpu="200m",
            **rules_of(app),
        )
        chaos.put(running(new, START - chaos.now + age, bool(node), "Running" if node else "Pending"))

    def start(self, pod):
        """Bind the pod, mostly to an untainted node. If it is bound already, make it ready."""
        chaos = self.chaos
        if "nodeName" in pod["spec"]:
            pod["status"]["phase"], pod["status"]["conditions"][0]["status"] = "Running", "True"
        else:
            nodes = chaos.names("Node")
            untainted = [name for name in nodes if not chaos.objects["Node", name]["spec"]["taints"]]
            pod["spec"]["nodeName"] = chaos.pick(nodes + untainted * 5)
        chaos.put(pod)
