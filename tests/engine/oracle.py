"""Which pods break each rule, worked out from the API objects of a Chaos cluster alone.

It shares no code with the product, so it checks verdicts, where a fresh review checks only triggers.
"""

from collections import Counter
from datetime import datetime


class Oracle:
    def __init__(self, objects, now):
        self.now = now
        self.namespaces = {name: each for (kind, name), each in objects.items() if kind == "Namespace"}
        nodes = {name: each for (kind, name), each in objects.items() if kind == "Node"}
        self.nodes = {
            name: each for name, each in nodes.items() if each["status"]["conditions"][0]["status"] == "True"
        }
        staying = [
            each
            for (kind, _), each in objects.items()
            if kind == "Pod" and "deletionTimestamp" not in each["metadata"]
        ]
        self.pods = [each for each in staying if each["spec"].get("nodeName") in self.nodes]
        self.active = [each for each in self.pods if each["status"]["phase"] not in ("Succeeded", "Failed")]

    def node(self, pod):
        return self.nodes[pod["spec"]["nodeName"]]

    def label(self, pod, key):
        return self.node(pod)["metadata"]["labels"][key]

    def age(self, pod):
        return self.now - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()

    def taints(self):
        return [
            pod
            for pod in self.active
            if self.node(pod)["spec"]["taints"] and not pod["spec"].get("tolerations")
        ]

    def required_node_affinity(self):
        picky = (pod for pod in self.active if "nodeSelectorTerms" in str(pod["spec"].get("affinity")))
        return [pod for pod in picky if self.label(pod, "pool") != "a"]

    def anti_affinity(self):
        def repels(pod, term, peer):
            space = peer["metadata"]["namespace"]
            if "namespaceSelector" in term:
                in_reach = self.namespaces[space]["metadata"]["labels"].get("tier") == "x"
            else:
                in_reach = space == pod["metadata"]["namespace"]
            selected = peer["metadata"]["labels"]["app"] == term["labelSelector"]["matchLabels"]["app"]
            key = term["topologyKey"]
            return peer is not pod and in_reach and selected and self.label(pod, key) == self.label(peer, key)

        def terms(pod):
            kinds = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
            return kinds.get("requiredDuringSchedulingIgnoredDuringExecution", [])

        return [
            pod
            for pod in self.active
            if any(repels(pod, term, peer) for term in terms(pod) for peer in self.active)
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
        used = Counter()
        for pod in self.active:
            used[pod["spec"]["nodeName"]] += int(
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1]
            )
        under = {
            name
            for name, each in self.nodes.items()
            if used[name] / (10 * int(each["status"]["allocatable"]["cpu"])) <= threshold
        }
        receivers = [
            name
            for name, each in self.nodes.items()
            if name not in under and not each["spec"].get("unschedulable")
        ]
        return [pod for pod in self.active if receivers and pod["spec"]["nodeName"] in under]
