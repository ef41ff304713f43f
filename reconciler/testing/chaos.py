"""Random changes to a small cluster, of every kind that a strategy can depend on."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from reconciler.cluster.changes import Field
from reconciler.cluster.overlay import Overlay, Victim
from reconciler.model.durations import show_time
from reconciler.model.marks import DAEMON_POD, DELETION_CANDIDATE
from reconciler.model.objects import Sample, Usage
from reconciler.model.pods import PREFERRED, REQUIRED, Pod
from reconciler.sandbox import objects as sandbox_objects
from reconciler.sandbox.objects import HOSTNAME, ZONE, Object, node_affinity, taint
from reconciler.testing import objects
from reconciler.testing.objects import START, beside, budget, preferably_apart, running, unschedulable
from reconciler.testing.simulation import Simulation

NODES = [f"n{number}" for number in range(5)]
NAMESPACES = ["default", "other"]
APPS = ["plain", "picky", "fond", "shy", "zonal", "spread", "hostly"]
OPT_OUT = {"descheduler.alpha.kubernetes.io/evict": "false"}
# No strategy's rule reads these.
UNREAD = (
    *(Field.CLAIM, Field.VOLUME, Field.ATTACHMENT, Field.STORAGE_CLASS, Field.CSI_NODE, Field.CSI_DRIVER),
    *(Field.DEVICES, Field.RESOURCE_CLAIM),
    *(Field.PRIORITY_CLASS, Field.POLICY, Field.VERSION, Field.PRICES, Field.AUTOSCALER),
)
FIELDS = [field for field in Field if field not in UNREAD]


def rules_of(app: str) -> Object:
    in_pool = node_affinity("pool", "a")
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["z0"]}]}
    across, near = objects.anti_affinity("plain", ZONE), beside("shy", ZONE)
    for each in (*across["podAntiAffinity"][REQUIRED], *near["podAffinity"][REQUIRED]):
        each["namespaceSelector"] = {"matchLabels": {"tier": "x"}}
    rules: dict[str, Object] = {
        "plain": {},
        "picky": {"affinity": in_pool},
        "fond": {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}},
        "shy": {"affinity": objects.anti_affinity("shy")},
        "zonal": {"affinity": across},
        "reserved": {"affinity": preferably_apart("reserved")},
        "partnered": {"affinity": near},
        "sociable": {"affinity": {"podAffinity": preferably_apart("plain")["podAntiAffinity"]}},
        "waiting": {},
        "spread": {"topologySpreadConstraints": [objects.spread("spread") | {"nodeTaintsPolicy": "Honor"}]},
        "hostly": {"topologySpreadConstraints": [objects.spread("plain", HOSTNAME, when="ScheduleAnyway")]},
    }
    return rules[app]


class Chaos(Simulation):
    """A simulation of a few nodes and pods, which makes random changes to itself."""

    def __init__(self, seed: int, apps: Sequence[str] = APPS) -> None:
        super().__init__(objects.namespace("default", {"tier": "x"}), objects.namespace("other"))
        self.random, self.apps = random.Random(seed), apps
        self.pick: Callable[[Sequence[Any]], Any] = self.random.choice
        self.admitted: str | None = None
        # Each made-up victim's UID has that pod, and the node that is booked for it.
        self.booked: dict[str, tuple[Pod, str]] = {}
        for name in NODES[:4]:
            self.put(self.some_node(name))
        for _ in range(self.pick([8, 14, 20])):
            self.create_pod()
        for field in [Field.POD_RESTARTS, Field.POD_STATES] * 12 + [Field.POD_PHASE] * self.pick([0, 12]):
            self.change_pod(field)

    def change(self, field: Field | None = None) -> None:
        """Change this field of some object, or do anything at all."""
        match field or self.pick([*FIELDS, *[Field.POD_CREATED] * 3, *[Field.NODE_TAINTS, "relist", "time"]]):
            case "relist":
                self.miss_events()
            case "time":
                self.run(self.pick([20, 200]))
            case Field.POD_CREATED:
                self.create_pod()
            case Field.POD_REMOVED:
                self.delete_pod()
            case Field.POD_LEAVING if field:
                self.admit_or_take_back()
            case Field.BOOKING if field:
                self.book_or_unbook()
            case Field.BOOKING:
                pass
            case Field.NODE_ADDED | Field.NODE_REMOVED:
                self.add_or_remove_node()
            case Field.NAMESPACE:
                marks = self.pick([{}] * 5 + [OPT_OUT])
                self.put(objects.namespace(self.pick(NAMESPACES), {"tier": self.pick("xxy")}, marks))
            case Field.BUDGET:
                self.change_budget()
            case Field.WORKLOAD:
                self.change_owner()
            case Field.USAGE:
                self.sample_usage()
            case other if other.name.startswith("POD"):
                self.change_pod(other)
            case other:
                self.change_node(other)

    def twin(self) -> Simulation:
        """The same objects in a store that has seen no history."""
        twin = Simulation(*self.objects.values(), now=self.now)
        twin.store.usage.put("", self.store.usage.get(""))
        return twin

    def lay_over(self, overlay: Overlay) -> None:
        """Give a twin's overlay the victim and bookings that were made up here."""
        if self.admitted:
            overlay.set_victim(self.admitted, Victim.LEAVING)
        for victim, node in self.booked.values():
            overlay.book(victim, node)

    def names(self, kind: str) -> list[str]:
        return [name for each, name in self.objects if each == kind]

    def some_node(self, name: str) -> Object:
        pick = self.pick
        node = sandbox_objects.node(
            name, zone=pick(["z0", "z1", "z2"]), labels={"pool": pick("aab")}, cpu=pick("234")
        )
        node["spec"]["taints"] = pick([[], [], [taint("bad")]])
        return node

    def create_pod(self) -> None:
        pick, name = self.pick, f"p{self.random.randrange(22)}"
        if ("Pod", name) in self.objects:
            self.delete_pod(name)
        app, namespace = pick(self.apps), pick(["default"] * 4 + ["other"])
        labels = {"app": app, "team": pick("rrrb")}
        node = pick([*NODES, *NODES[:2], None])
        rules: Object = {"namespace": namespace, "owner": app, "labels": labels, "cpu": "400m"} | rules_of(
            app
        )
        if app == "waiting":
            self.put(
                unschedulable(
                    objects.pod(name, **rules | {"cpu": f"{self.most_room() + pick([-100, 100, 100, 500])}m"})
                )
            )
        else:
            self.put(running(objects.pod(name, node, **rules), START - self.now + pick([0, 500, 5000, 5000])))

    def most_room(self) -> int:
        """The most free millicores that any one untainted node has."""
        room = {name: node.allocatable["cpu"] for name, node in self.store.nodes.items() if not node.taints}
        for pod in self.store.pods.values():
            if pod.node in room:
                room[pod.node] -= pod.template.needs.requests["cpu"]
        return max([200, *room.values()])

    def delete_pod(self, name: str | None = None) -> None:
        if self.admitted:  # When a victim exited is history, which a twin lacks.
            self.admit_or_take_back()
        if names := self.names("Pod"):
            self.delete("Pod", name or self.pick(names))

    def admit_or_take_back(self) -> None:
        """Mark a pod as another instance's victim, or take that back as a refusal would."""
        if self.admitted:
            self.engine.accounting.overlay.set_victim(self.admitted, None)
            self.admitted = None
        elif self.store.pods:
            self.admitted = self.pick(sorted(self.store.pods))
            self.engine.accounting.overlay.set_victim(self.admitted, Victim.LEAVING)

    def book_or_unbook(self) -> None:
        """Book room for the replacement of a victim that has exited, or give that room up."""
        overlay, uid = self.engine.accounting.overlay, self.pick(["exited-1", "exited-2", "exited-3"])
        if self.booked.pop(uid, None):
            overlay.unbook(uid)
        elif self.store.pods:
            victim = self.store.pods[self.pick(sorted(self.store.pods))]._replace(uid=uid)
            self.booked[uid] = victim, self.pick([*NODES, ""])
            overlay.book(*self.booked[uid])

    def change_pod(self, field: Field) -> None:
        pick, names = self.pick, self.names("Pod")
        if field is Field.POD_BOUND:
            names = [name for name in names if "nodeName" not in self.objects["Pod", name]["spec"]]
        if not names:
            self.create_pod()
            return
        pod = self.get("Pod", pick(names))
        metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
        container = status.setdefault("containerStatuses", [{"name": "app"}])[0]
        match field:
            case Field.POD_BOUND:
                spec["nodeName"] = pick(NODES)
            case Field.POD_LABELS:
                metadata["labels"] |= pick([{"team": "r"}, {"team": "b"}, {"app": pick(self.apps)}])
            case Field.POD_MARKS:
                metadata["annotations"] = pick([{}, OPT_OUT, {DAEMON_POD: "true"}])
            case Field.POD_OWNERS:
                metadata["ownerReferences"][0]["kind"] = pick(["ReplicaSet", "Job"])
            case Field.POD_LEAVING:
                metadata["deletionTimestamp"] = show_time(self.now)
            case Field.POD_RULES:
                spec["tolerations"] = pick([[], [{"key": "bad", "operator": "Exists"}]])
            case Field.POD_REQUESTS:
                spec["containers"][0]["resources"]["requests"]["cpu"] = pick(["100m", "1500m"])
            case Field.POD_IMAGES:
                spec["containers"][0]["image"] = pick(["app", "app:2"])
            case Field.POD_PHASE if status["phase"] not in ("Failed", "Succeeded"):
                status["phase"] = pick(["Running", "Pending", "Pending", "Failed", "Failed", "Succeeded"])
            case Field.POD_RESTARTS:
                container["restartCount"] = pick([0, 9, 9])
            case Field.POD_STATES:
                waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
                container["state"] = pick([{}, waiting, {"terminated": {"reason": "Error", "exitCode": 1}}])
            case Field.POD_READY | Field.POD_CONDITIONS:
                changed = show_time(self.now - pick([0, 60]))
                status["conditions"][0] |= {"status": pick(["True", "False"]), "lastTransitionTime": changed}
            case Field.POD_STARTED:
                status["startTime"] = pick([None, show_time(self.now - 500)])
        self.put(pod)

    def change_node(self, field: Field) -> None:
        pick = self.pick
        node = self.get("Node", pick(self.names("Node")))
        match field:
            case Field.NODE_TAINTS:
                candidate = taint(f"{DELETION_CANDIDATE}:PreferNoSchedule")
                node["spec"]["taints"] = pick([[], [], [taint("bad")], [candidate]])
            case Field.NODE_LABELS:
                node["metadata"]["labels"] |= pick([{"pool": pick("aab")}, {ZONE: pick(["z0", "z1", "z2"])}])
            case Field.NODE_READY:
                node["status"]["conditions"][0]["status"] = pick(["True", "True", "False"])
            case Field.NODE_CORDON:
                node["spec"]["unschedulable"] = pick([False, False, True])
            case Field.NODE_ALLOCATABLE:
                node["status"]["allocatable"]["cpu"] = pick("1248")
            case Field.NODE_FEATURES:
                node["status"]["declaredFeatures"] = (
                    [] if node["status"].get("declaredFeatures") else ["Some"]
                )
            case Field.NODE_MARKS:
                node["metadata"]["annotations"] = pick([{}, {}, {}, OPT_OUT])
        self.put(node)

    def add_or_remove_node(self) -> None:
        name = self.pick(NODES)
        if ("Node", name) not in self.objects:
            self.put(self.some_node(name))
        elif len(self.names("Node")) > 3:
            self.delete("Node", name)

    def change_budget(self) -> None:
        app = self.pick(self.apps)
        if ("PodDisruptionBudget", app) in self.objects and self.random.random() < 0.5:
            self.delete("PodDisruptionBudget", app)
        else:
            self.put(budget(app, allowed=self.pick([0, 50])))

    def change_owner(self) -> None:
        app = self.pick(self.apps)
        if ("ReplicaSet", app) in self.objects and self.random.random() < 0.3:
            self.delete("ReplicaSet", app)
        else:
            self.put(objects.replica_set(app, self.pick([0, 1, 4]), cpu=self.pick(["400m", "2500m"])))

    def miss_events(self) -> None:
        """Make changes that the watches miss, and then relist."""
        intakes, self.intakes = self.intakes, Simulation().intakes
        for _ in range(3):
            self.change(
                self.pick([Field.POD_CREATED, Field.POD_REMOVED, Field.POD_LABELS, Field.NODE_TAINTS])
            )
        self.intakes = intakes
        self.relist("Pod")
        self.relist("Node")

    def sample_usage(self) -> None:
        nodes = {name: Sample(self.now, {"cpu": self.pick([100, 1900]), "memory": 1}) for name in NODES[1:]}
        pods = {(namespace, f"p{number}"): {"cpu": 300} for namespace in NAMESPACES for number in range(22)}
        self.store.usage.put("", Usage(nodes, pods))
