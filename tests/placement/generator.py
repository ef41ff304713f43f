"""Seeded clusters and pods that use every hard rule of the scheduler.

Values come from small pools, so that rules often meet and requests often fit exactly.
"""

import copy
import random

from reconciler.sandbox import objects as sandbox_objects
from reconciler.sandbox.objects import HOSTNAME, ZONE
from reconciler.testing import objects
from tests.support.objects import kubelet

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
GPU = "example.com/gpu"
NAMESPACES = {"fit-a": {"team": "red"}, "fit-b": {"team": "red", "env": "test"}, "fit-c": {"team": "blue"}}
NODE_LABELS = {
    ZONE: ["east", "west", "north"],
    "rack": ["r1", "r2", "r3", "r4"],
    "disk": ["ssd", "hdd", ""],
    "cores": ["2", "8", "16", "many"],
}
POD_LABELS = {"app": ["web", "db", "cache"], "track": ["stable", "canary"], "revision": ["1", "2"]}
TOPOLOGY_KEYS = [HOSTNAME, ZONE, ZONE, "rack"]
TAINTS = ["team=red", "team=blue", "spot", "spot:NoExecute", "team=red:NoExecute", "slow:PreferNoSchedule"]
TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "red"},
    {"key": "team", "operator": "Equal", "value": "blue", "effect": "NoSchedule"},
    {"key": "spot"},
    {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
]
RUNTIME = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "500m", "memory": "512Mi"}},
}
# The access mode of each claim that every namespace has.
CLAIMS = {
    f"data-{index}": f"ReadWrite{mode}" for index, mode in enumerate(["Many", "Many", "Once", "OncePod"])
}


def spelt_out(pod, as_all=False):
    """The pod with each negative namespaceSelector replaced by the namespaces that it matches, or by all."""
    pod = copy.deepcopy(pod)
    for kind in ("podAffinity", "podAntiAffinity"):
        for term in pod["spec"]["affinity"].get(kind, {}).get(REQUIRED, ()):
            for each in term.get("namespaceSelector", {}).get("matchExpressions", ()):
                if each["operator"] in ("NotIn", "DoesNotExist"):
                    allowed = {"red", "blue"} - set(each["values"]) if "values" in each else ()
                    names = [
                        name for name, labels in NAMESPACES.items() if as_all or labels["team"] in allowed
                    ]
                    term["namespaces"] = [*term.get("namespaces", ()), *names, "default"]
                    del term["namespaceSelector"]
    return pod


class Generator:
    def __init__(self, seed, nodes=10):
        self._random = random.Random(seed)
        self._names = [f"node-{index}" for index in range(nodes)]

    def setting(self):
        """Everything but the pods."""
        yield RUNTIME
        yield from map(self._node, self._names)
        for namespace, labels in NAMESPACES.items():
            yield objects.namespace(namespace, labels)
            for name, mode in CLAIMS.items():
                yield from self._bound_claim(namespace, name, mode)

    def resident(self, name):
        """A bound pod, the status to give it, and whether it is to be terminating."""
        pod = self._pod(name, requests=0.5)
        pod["metadata"]["annotations"] = kubelet(hands_off=True)
        pod["spec"]["nodeName"] = self._pick(self._names)
        if self._chance(0.15):
            pod["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [self._pod_term()]}}
        if self._chance(0.25):
            pod["spec"]["volumes"] = self._mounts()
        status = {"phase": self._pick(["Running"] * 7 + ["Pending", "Succeeded", "Failed"])}
        if status["phase"] == "Running" and self._chance(0.25):
            status |= self._resize()
        return pod, status, self._chance(0.2)

    def probe(self, name):
        """An unbound pod. It has few rules, so that one refusal seldom hides another."""
        pod = self._pod(name, requests=0.3)
        spec = pod["spec"]
        spec["tolerations"] = self._some(TOLERATIONS, 0, 3)
        if self._chance(0.1):
            key = self._pick(list(NODE_LABELS))
            spec["nodeSelector"] = {key: self._pick(NODE_LABELS[key])}
        spec["affinity"] = {}
        if self._chance(0.3):
            terms = self._several(self._node_term, 2)
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self._chance(0.2):
                spec["affinity"][kind] = {REQUIRED: self._several(self._pod_term, 2)}
        if self._chance(0.4):
            keys = self._some([HOSTNAME, ZONE, "rack"], 1, 2)
            spec["topologySpreadConstraints"] = [self._spread(key) for key in keys]
        if self._chance(0.25):
            spec["volumes"] = self._mounts()
        elif self._chance(0.1):
            claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
            spec["volumes"] = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
        return pod

    def ephemeral_claims(self, stored):
        """What the controllers would make for the ephemeral volumes of a pod that has been created."""
        metadata = stored["metadata"]
        for each in stored["spec"].get("volumes", ()):
            if "ephemeral" in each:
                name = f"{metadata['name']}-{each['name']}"
                volume, claim = self._bound_claim(metadata["namespace"], name, "ReadWriteOnce")
                owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
                claim["metadata"]["ownerReferences"] = [owner | {"controller": True}]
                yield from (volume, claim)

    def _mounts(self):
        claims = self._some(list(CLAIMS), 1, 2)
        return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, options):
        return self._random.choice(options)

    def _some(self, options, least, most):
        return self._random.sample(options, self._random.randint(least, most))

    def _several(self, make, most):
        return [make() for _ in range(self._random.randint(1, most))]

    def _labels(self, pool):
        return {key: self._pick(values) for key, values in pool.items() if self._chance(0.85)}

    def _node(self, name):
        node = sandbox_objects.node(
            name,
            labels=self._labels(NODE_LABELS),
            taints=[self._pick(TAINTS)] if self._chance(0.3) else [],
            cpu=self._pick(["2", "3500m", "4", "8"]),
            memory=self._pick(["4Gi", "6G", "8Gi"]),
            pods=self._pick([3, 5, 110, 110, 110]),
            unschedulable=self._chance(0.1),
        )
        extras = {GPU: "2", "ephemeral-storage": "10Gi", "hugepages-2Mi": "64Mi"}
        for resource, amount in extras.items():
            if self._chance(0.6):
                node["status"]["capacity"][resource] = node["status"]["allocatable"][resource] = amount
        return node

    def _bound_claim(self, namespace, name, mode):
        volume, size, modes = f"{namespace}-{name}", {"storage": "1Gi"}, [mode]
        labels, spec = {}, {"nfs": {"server": "nfs.invalid", "path": "/"}}
        if self._chance(0.5):
            labels[self._pick([ZONE, OLD_ZONE])] = "__".join(self._some(NODE_LABELS[ZONE], 1, 2))
        if self._chance(0.6):
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": self._several(self._node_term, 2)}}
        yield {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume, "labels": labels},
            "spec": {"capacity": size, "accessModes": modes, **spec},
        }
        bound = {"pv.kubernetes.io/bind-completed": "yes"}
        yield {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace, "annotations": bound},
            "spec": {"volumeName": volume, "accessModes": modes, "resources": {"requests": size}},
        }

    def _pod(self, name, requests):
        namespace = self._pick(["fit-a", "fit-a", *NAMESPACES])
        pod = objects.pod(name, namespace=namespace, labels=self._labels(POD_LABELS))
        spec = pod["spec"]
        ports = [8000, 8001]  # One pod may not ask for a host port twice.
        self._random.shuffle(ports)
        spec["containers"] = [self._container(each, requests, ports) for each in ("app", "helper")]
        if self._chance(0.3):
            spec["initContainers"] = [
                self._container(f"init-{index}", 0.7, ports) | self._pick([{}, {"restartPolicy": "Always"}])
                for index in range(self._random.randint(1, 3))
            ]
        elif self._chance(0.15):
            # No less than its two containers can ask for together.
            spec["resources"] = {"requests": self._pick([{"cpu": "2"}, {"cpu": "3", "memory": "4Gi"}])}
        if self._chance(0.12):
            spec["runtimeClassName"] = RUNTIME["metadata"]["name"]
        if self._chance(0.1):
            spec["hostNetwork"] = True
        return pod

    def _container(self, name, requests, ports):
        amounts = {"cpu": ["0", "250m", ".5", "1"], "memory": ["512Mi", "1Gi", "1e9", "2Gi"]}
        resources = {
            "requests": {key: self._pick(each) for key, each in amounts.items() if self._chance(requests)}
        }
        if resources["requests"] and self._chance(0.12):
            rare = [{GPU: "1"}, {"ephemeral-storage": "6Gi"}, {"hugepages-2Mi": "64Mi"}]
            resources["limits"] = self._pick(rare)
        container = {"name": name, "image": "app", "resources": resources}
        if ports and self._chance(0.2):
            number = ports.pop()
            port = {"containerPort": number, "protocol": self._pick(["TCP", "TCP", "TCP", "UDP"])}
            if self._chance(0.85):
                address = self._pick(["", "", "0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])
                port |= {"hostPort": number, "hostIP": address}
            container["ports"] = [port]
        return container

    def _resize(self):
        def amounts():
            return {"cpu": self._pick(["250m", "1", "2"]), "memory": self._pick(["512Mi", "2Gi"])}

        container = {"name": "app", "image": "app", "imageID": "", "ready": True, "restartCount": 0}
        container |= {"resources": {"requests": amounts()}, "allocatedResources": amounts()}
        pending = {"type": "PodResizePending", "status": "True"}
        conditions = [pending | {"reason": self._pick(["Infeasible", "Deferred"])}]
        return {"containerStatuses": [container], "conditions": conditions}

    def _expression(self, pool, operators=("In", "NotIn", "Exists", "DoesNotExist")):
        operator = self._pick(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "cores", "operator": operator, "values": [self._pick(["2", "8", "10"])]}
        key = self._pick(list(pool))
        values = {"values": self._some(pool[key], 1, 2)} if operator in ("In", "NotIn") else {}
        return {"key": key, "operator": operator, **values}

    def _node_term(self):
        term = {}
        if self._chance(0.85):
            operators = ("In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
            term["matchExpressions"] = self._several(lambda: self._expression(NODE_LABELS, operators), 2)
        if self._chance(0.2):
            operator, name = self._pick(["In", "NotIn"]), self._pick(self._names)
            term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": [name]}]
        return term

    def _selecting_pods(self):
        """A `labelSelector` and its `matchLabelKeys`. Now and then the selector is missing or empty."""
        if self._chance(0.05):
            return {}
        pool = {key: POD_LABELS[key] for key in ("app", "track")}
        by_label = {"matchLabels": {"app": self._pick(pool["app"])}}
        by_expression = {"matchExpressions": [self._expression(pool)]}
        selector = self._pick([{}, by_label | by_expression, *[by_label, by_expression] * 3])
        return {"labelSelector": selector} | ({"matchLabelKeys": ["revision"]} if self._chance(0.25) else {})

    def _pod_term(self):
        term = {"topologyKey": self._pick(TOPOLOGY_KEYS), **self._selecting_pods()}
        if "matchLabelKeys" in term and self._chance(0.3):
            term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
        if self._chance(0.3):
            term["namespaces"] = self._some(list(NAMESPACES), 1, 2)
        if self._chance(0.3):
            by_expression = {"matchExpressions": [self._expression({"team": ["red", "blue"]})]}
            term["namespaceSelector"] = self._pick([{}, {"matchLabels": {"env": "test"}}, by_expression])
        return term

    def _spread(self, key):
        when = "DoNotSchedule" if self._chance(0.85) else "ScheduleAnyway"
        spread = {"topologyKey": key, "maxSkew": self._pick([1, 1, 1, 2]), "whenUnsatisfiable": when}
        if when == "DoNotSchedule" and self._chance(0.3):
            spread["minDomains"] = self._pick([2, 3, 4, 5])
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self._chance(0.6):
                spread[policy] = self._pick(["Honor", "Ignore"])
        return spread | self._selecting_pods()
