"""Which pods break each rule, worked out from the API objects of a Chaos cluster alone.

It shares no code with the product, so it checks verdicts, where a fresh review checks only triggers.
"""

import math
from collections import Counter, defaultdict
from datetime import datetime

EVICT = "descheduler.alpha.kubernetes.io/evict"
DAEMON_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def host(pod):
    return pod["spec"].get("nodeName")


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def millicores(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))


def required_terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


class Oracle:
    """One moment of a cluster. It has a method for each strategy, followed by what those share."""

    def __init__(self, objects, now):
        self.objects, self.now = objects, now
        self.all_nodes = {name: each for (kind, name), each in objects.items() if kind == "Node"}
        self.nodes = {
            name: each
            for name, each in self.all_nodes.items()
            if each["status"]["conditions"][0]["status"] == "True"
        }
        pods = [each for (kind, _), each in objects.items() if kind == "Pod"]
        self.unfinished = [each for each in pods if each["status"]["phase"] not in ("Succeeded", "Failed")]
        # A strategy can want only these gone: the pods on ready nodes that are not terminating.
        self.pods = [each for each in pods if host(each) in self.nodes and not is_terminating(each)]
        self.active = [each for each in self.pods if each["status"]["phase"] not in ("Succeeded", "Failed")]

    def taints(self):
        return [pod for pod in self.active if not self.tolerates(pod, host(pod))]

    def required_node_affinity(self):
        return [pod for pod in self.active if not self.meets_node_affinity(pod, host(pod))]

    def anti_affinity(self):
        return [
            pod
            for pod in self.active
            for term in required_terms(pod, "podAntiAffinity")
            if any(self.is_near(pod, term, peer) for peer in self.active)
        ]

    def affinity(self):
        """The pods with no partner near. As for the scheduler, the first of its own partners needs none."""

        def is_first(pod, term):
            others = (peer for peer in self.unfinished if host(peer) and peer is not pod)
            return self.selects(term, pod, pod) and not any(self.selects(term, pod, peer) for peer in others)

        return [
            pod
            for pod in self.active
            for term in required_terms(pod, "podAffinity")
            if not any(self.is_near(pod, term, peer) for peer in self.unfinished) and not is_first(pod, term)
        ]

    def restarts(self, threshold):
        return [
            pod
            for pod in self.pods
            if sum(each.get("restartCount", 0) for each in pod["status"].get("containerStatuses", ()))
            >= threshold
        ]

    def failed(self, min_age):
        return [pod for pod in self.pods if pod["status"]["phase"] == "Failed" and self.age(pod) >= min_age]

    def lifetime(self, max_age):
        return [pod for pod in self.pods if int(self.age(pod)) > max_age]

    def underused(self, threshold):
        """The pods that HighNodeUtilization wants off their nodes."""
        under = {name for name in self.nodes if self.percent_used(name) <= threshold}
        has_receiver = any(map(self.may_receive, self.nodes.keys() - under))
        movable = (pod for pod in self.active if DAEMON_POD not in pod["metadata"].get("annotations", {}))
        return [pod for pod in movable if has_receiver and host(pod) in under]

    def overused(self, threshold, target):
        """The pods that LowNodeUtilization may move."""
        has_receiver = any(
            self.percent_used(name, with_terminating=True) <= threshold and self.may_receive(name)
            for name in self.nodes
        )
        return [pod for pod in self.active if has_receiver and self.percent_used(host(pod)) > target]

    def duplicates(self):
        """The pods on the nodes that hold more than their share of a group."""
        groups = defaultdict(list)
        for pod in self.active:
            owner = pod["metadata"]["ownerReferences"][0]
            image = pod["spec"]["containers"][0]["image"]
            groups[pod["metadata"]["namespace"], owner["kind"], owner["name"], image].append(pod)
        return [pod for group in groups.values() for pod in self.over_share(group)]

    def over_share(self, group):
        counted = [pod for pod in group if not self.is_opted_out(pod)]
        on_node = Counter(map(host, counted))
        usable = {
            name
            for pod in counted
            for name in self.nodes
            if on_node[host(pod)] > 1
            and self.suits(pod, name)
            and (name in map(host, group) or self.has_room(pod, name))
        }
        if len(usable) < 2:
            return []
        return [pod for pod in counted if on_node[host(pod)] > math.ceil(len(counted) / len(usable))]

    def skewed(self):
        """The pods in the domains that exceed the `maxSkew` of a constraint that some bound pod carries."""
        carriers = (pod for pod in self.unfinished if host(pod) and not is_terminating(pod))
        return [
            pod
            for carrier in carriers
            for constraint in carrier["spec"].get("topologySpreadConstraints", ())
            for pod in self.over_skew(carrier, constraint)
        ]

    def over_skew(self, carrier, constraint):
        domain_of = {
            name: node["metadata"]["labels"][constraint["topologyKey"]]
            for name, node in self.nodes.items()
            if constraint.get("nodeTaintsPolicy") != "Honor" or self.tolerates(carrier, name)
        }
        counted = [
            pod
            for pod in self.unfinished
            if not is_terminating(pod) and self.selects(constraint, carrier, pod)
        ]
        placed = [pod for pod in counted if host(pod) in domain_of]
        if not placed:
            return []
        sizes = Counter(domain_of[host(pod)] for pod in placed)
        expected = {
            domain: sizes[domain] for name, domain in domain_of.items() if not self.is_candidate(name)
        }
        for pod in counted:
            if expected and not host(pod):  # The scheduler will put it in the emptiest domain.
                expected[min(expected, key=expected.get)] += 1
        most = min(expected.values(), default=0) + constraint["maxSkew"]
        return [pod for pod in placed if sizes[domain_of[host(pod)]] > most]

    def label(self, pod, key):
        return self.all_nodes[host(pod)]["metadata"]["labels"][key]

    def age(self, pod):
        return self.now - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()

    def selects(self, term, carrier, pod):
        """Whether the carrier's affinity term or spread constraint is about this pod."""
        namespace = pod["metadata"]["namespace"]
        if "namespaceSelector" in term:
            in_reach = self.objects["Namespace", namespace]["metadata"]["labels"].get("tier") == "x"
        else:
            in_reach = namespace == carrier["metadata"]["namespace"]
        return in_reach and pod["metadata"]["labels"]["app"] == term["labelSelector"]["matchLabels"]["app"]

    def is_near(self, pod, term, peer):
        """Whether the pod's term selects the peer, in the pod's own domain."""
        if peer is pod or host(peer) not in self.all_nodes or not self.selects(term, pod, peer):
            return False
        return self.label(pod, term["topologyKey"]) == self.label(peer, term["topologyKey"])

    def is_opted_out(self, pod):
        around = pod, self.nodes[host(pod)], self.objects["Namespace", pod["metadata"]["namespace"]]
        return any(each["metadata"].get("annotations", {}).get(EVICT) == "false" for each in around)

    def is_candidate(self, name):
        return any(each["key"] == CANDIDATE for each in self.nodes[name]["spec"]["taints"])

    def may_receive(self, name):
        return not (self.nodes[name]["spec"].get("unschedulable") or self.is_candidate(name))

    def tolerates(self, pod, name):
        is_barred = any(each["key"] != CANDIDATE for each in self.nodes[name]["spec"]["taints"])
        return not is_barred or pod["spec"].get("tolerations")

    def meets_node_affinity(self, pod, name):
        is_picky = REQUIRED in pod["spec"].get("affinity", {}).get("nodeAffinity", {})
        return not is_picky or self.nodes[name]["metadata"]["labels"]["pool"] == "a"

    def suits(self, pod, name):
        return self.tolerates(pod, name) and self.meets_node_affinity(pod, name)

    def has_room(self, pod, name):
        """Whether the node would take a replacement. That asks for its owner's CPU, if that is more."""
        owner = pod["metadata"]["ownerReferences"][0]
        record = self.objects.get((owner["kind"], owner["name"]))
        wanted = millicores(pod)
        if record and record["metadata"]["namespace"] == pod["metadata"]["namespace"]:
            wanted = max(wanted, millicores(record["spec"]["template"]))
        taken = sum(millicores(each) for each in self.unfinished if host(each) == name)
        return self.may_receive(name) and taken + wanted <= self.allocatable(name)

    def allocatable(self, name):
        return 1000 * int(self.nodes[name]["status"]["allocatable"]["cpu"])

    def percent_used(self, name, with_terminating=False):
        pods = self.unfinished if with_terminating else self.active
        return 100 * sum(millicores(pod) for pod in pods if host(pod) == name) / self.allocatable(name)
