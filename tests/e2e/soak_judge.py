"""Judges evictions from the API server's objects alone. It imports nothing of the product.

Every pod carries the label `app`, which is the name of its owner. No pod tolerates a taint. The owner of a
database's members has no object, so they say in the annotation `members` how many they are.
"""

import math
from collections import Counter, deque

# The controller cannot know what happened just before its request. An eviction is therefore fair if it
# was so at any moment within this time, counting all of the controller's own evictions since.
GRACE = 1.5
OWNERS = "Deployment", "StatefulSet", "DaemonSet", "Job"
GROUP, GROUP_SIZE = (f"leaderworkerset.sigs.k8s.io/{key}" for key in ("group-index", "size"))


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def has_condition(obj, **wanted):
    return any(wanted.items() <= each.items() for each in obj["status"].get("conditions") or ())


def is_running(pod):
    return (
        pod["status"]["phase"] not in ("Succeeded", "Failed") and "deletionTimestamp" not in pod["metadata"]
    )


def is_ready(pod):
    return is_running(pod) and has_condition(pod, type="Ready", status="True")


def ordinal_of(pod):
    return int(pod["metadata"]["name"].rpartition("-")[2])


def millicores(text):
    return int(text[:-1]) if text.endswith("m") else 1000 * int(text)


def cpu_of(pod):
    return millicores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


class State:
    """The cluster at one moment. `objects` is by UID, and the pods in `evicted` count as gone."""

    def __init__(self, objects, evicted=()):
        def named(*kinds):
            return {each["metadata"]["name"]: each for each in objects.values() if each["kind"] in kinds}

        self.nodes, self.owners, self.budgets = named("Node"), named(*OWNERS), named("PodDisruptionBudget")
        self.pods = [each for uid, each in objects.items() if each["kind"] == "Pod" and uid not in evicted]

    def on_tainted_node(self, pod):
        return "nodeName" in pod["spec"] and bool(self.nodes[pod["spec"]["nodeName"]]["spec"].get("taints"))

    def declared(self, owner):
        if owner["kind"] == "DaemonSet":
            return sum(not node["spec"].get("taints") for node in self.nodes.values())
        return owner["spec"]["parallelism" if owner["kind"] == "Job" else "replicas"]

    def available(self, owner):
        pods = (pod for pod in self.pods if app_of(pod) == owner["metadata"]["name"] and is_ready(pod))
        return sum(self.is_wanted(owner, pod) for pod in pods)

    def is_wanted(self, owner, pod):
        if owner["kind"] == "StatefulSet":
            return ordinal_of(pod) < owner["spec"]["replicas"]
        return owner["kind"] != "DaemonSet" or not self.on_tainted_node(pod)

    def has_a_node(self, pod):
        """Whether another node would take it. No rule here is met by returning to the same one."""

        def takes(name, node):
            others = (each for each in self.pods if each["spec"].get("nodeName") == name)
            used = sum(cpu_of(each) for each in others if each["status"]["phase"] in ("Running", "Pending"))
            return (
                not node["spec"].get("taints")
                and pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
                and used + cpu_of(pod) <= millicores(node["status"]["allocatable"]["cpu"])
            )

        return any(
            takes(name, node) for name, node in self.nodes.items() if name != pod["spec"].get("nodeName")
        )

    def harm(self, pod):
        """What evicting the pod would break, if anything."""
        if GROUP_SIZE in pod["metadata"].get("annotations", {}):
            return self.harm_to_gang(pod)
        if not (owner := self.owners.get(app_of(pod))):
            return self.harm_to_custom_owner(pod)
        if self.waits_for_a_lower_pod(owner, pod):
            return "its StatefulSet cannot recreate it"
        if owner["kind"] == "Job" and not self.on_tainted_node(pod):
            return "a Job's work is lost for balance"
        if not is_ready(pod) or (owner["kind"] == "DaemonSet" and self.on_tainted_node(pod)):
            return None
        declared, available = self.declared(owner), self.available(owner)
        if budget := self.budgets.get(app_of(pod)):
            if available <= budget["spec"]["minAvailable"]:
                return "its PodDisruptionBudget is exceeded"
        elif declared - available >= math.ceil(declared / 4):
            return "maxUnavailable is exceeded"
        if available == 1 and owner["kind"] in ("Deployment", "StatefulSet") and not self.has_a_node(pod):
            return "the last replica has nowhere to go"
        return None

    def harm_to_gang(self, pod):
        """There are at most four groups, so only one may be down."""
        if not self.on_tainted_node(pod):
            return "a gang is stopped for balance"
        size, own = int(pod["metadata"]["annotations"][GROUP_SIZE]), pod["metadata"]["labels"].get(GROUP)
        ready = Counter(each["metadata"]["labels"].get(GROUP) for each in self.pods if is_ready(each))
        others = (str(group) for group in range(self.owners["llm"]["spec"]["replicas"]) if str(group) != own)
        return "two gangs are down" if is_ready(pod) and any(ready[each] < size for each in others) else None

    def harm_to_custom_owner(self, pod):
        if pod["spec"].get("restartPolicy", "Always") != "Always" and not app_of(pod).startswith("job-"):
            return "work that runs once is lost"
        members = int(pod["metadata"].get("annotations", {}).get("members", 0))
        ready = sum(app_of(each) == app_of(pod) and is_ready(each) for each in self.pods)
        return "two members are down" if is_ready(pod) and ready < members else None

    def waits_for_a_lower_pod(self, owner, pod):
        if owner["spec"].get("podManagementPolicy") != "OrderedReady" or not self.is_wanted(owner, pod):
            return False
        ready = {ordinal_of(each) for each in self.pods if app_of(each) == app_of(pod) and is_ready(each)}
        return not ready.issuperset(range(ordinal_of(pod)))

    def can_spare_a_retry(self, pod):
        owner = self.owners.get(app_of(pod))
        if not owner or owner["kind"] != "Job" or "podFailurePolicy" in owner["spec"]:
            return True
        # Only evictions end a Job's pods here. Its status can be minutes behind, and then they are kept.
        ended = sum(app_of(each) == app_of(pod) and not is_running(each) for each in self.pods)
        return owner["status"].get("failed", 0) + ended + 1 < owner["spec"]["backoffLimit"]

    def held_without_cause(self):
        """The pods on tainted nodes whose eviction would do no harm."""
        pods = (pod for pod in self.pods if is_running(pod) and self.on_tainted_node(pod))
        return [pod["metadata"]["name"] for pod in pods if not self.harm(pod) and self.can_spare_a_retry(pod)]


def review(events):
    """The UIDs of the evicted pods, and each fault. An event is its time, its type and its object."""
    objects, evicted, faults, recent = {}, set(), set(), deque()
    failures = Counter()
    # One etcd numbers the changes of every kind, so this is the order in which they happened.
    for at, change, obj in sorted(events, key=lambda event: int(event[2]["metadata"]["resourceVersion"])):
        uid, name = obj["metadata"]["uid"], obj["metadata"]["name"]
        while len(recent) > 1 and recent[1][0] < at - GRACE:
            recent.popleft()
        if obj["kind"] == "Pod" and uid not in evicted and has_condition(obj, reason="EvictionByEvictionAPI"):
            harms = [State(then, evicted).harm(then[uid]) for _, then in recent if uid in then]
            if all(harms):
                faults.add(f"{name}: {harms[-1]}")
            evicted.add(uid)
            job = State(objects).owners.get(app_of(obj), {"spec": {}})["spec"]
            if "backoffLimit" in job and "podFailurePolicy" not in job:
                failures[app_of(obj)] += 1
                if failures[app_of(obj)] > job["backoffLimit"]:
                    faults.add(f"{app_of(obj)}: the Job has failed")  # Its status will say so in time.
        if obj["kind"] == "Job" and has_condition(obj, type="FailureTarget"):
            faults.add(f"{name}: the Job has failed")
        objects = {**objects, uid: obj}
        if change == "DELETED":
            del objects[uid]
        recent.append((at, objects))
    return evicted, sorted(faults)
