"""Seeded clusters and pods that use every default scoring plugin, and few hard rules."""

from reconciler.sandbox import objects as sandbox_objects
from reconciler.sandbox.objects import HOSTNAME, ZONE
from reconciler.testing import objects
from tests.placement.generator import GPU, NAMESPACES, NODE_LABELS, POD_LABELS, REQUIRED, RUNTIME, Generator
from tests.support.objects import kubelet, service, statefulset

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
STORAGE = "ephemeral-storage"
HASH = "pod-template-hash"
IMAGES = {"app:latest": 900 << 20, "registry.invalid:5000/db:2": 2500 << 20, "tiny:1": 5 << 20}
SOFT_TAINTS = ["slow:PreferNoSchedule", "team=red:PreferNoSchedule", "leaving:PreferNoSchedule"]
OUR_TAINT = "reconciler.descheduler.io/avoid:PreferNoSchedule"
TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
    {"key": "team", "value": "red"},
    {"key": "slow", "operator": "Exists", "effect": "PreferNoSchedule"},
    {"key": "slow", "operator": "Exists", "effect": "NoSchedule"},
]


class ScoredGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed, nodes=12)
        self._owners = [self._workload(f"app{index}") for index in range(40)]

    def setting(self):
        yield RUNTIME
        yield from map(self._node, self._names)
        for namespace, labels in NAMESPACES.items():
            yield objects.namespace(namespace, labels)
            for name in ("one", "two"):
                key = self._pick(list(POD_LABELS))
                yield service(name, {key: self._pick(POD_LABELS[key])}, namespace)
        for pod in self._owners:
            if owners := pod["metadata"].get("ownerReferences"):
                yield self._owner(pod, owners[0])

    def replica(self, name):
        """An unbound pod of one of the workloads."""
        pod = self._pick(self._owners)
        return pod | {"metadata": pod["metadata"] | {"name": name}}

    def bound(self, pod, name):
        spec = pod["spec"] | {"nodeName": self._pick(self._names)}
        return pod | {"metadata": pod["metadata"] | {"name": name}, "spec": spec}

    def fate(self, *options):
        return self._pick(options)

    def _owner(self, pod, reference):
        """It has no replicas, and another UID than the pods name, so its controller leaves them alone."""
        build = objects.replica_set if reference["kind"] == "ReplicaSet" else statefulset
        owner = build(reference["name"], 0, namespace=pod["metadata"]["namespace"])
        labels = {HASH: pod["metadata"]["labels"][HASH]}
        owner["spec"]["selector"] = {"matchLabels": labels}
        owner["spec"]["template"]["metadata"]["labels"] = labels
        return owner

    def _node(self, name):
        taints = self._some([*SOFT_TAINTS, OUR_TAINT, "spot"], 0, 2) if self._chance(0.5) else []
        cpu, memory = self._pick(["16", "31500m", "64"]), self._pick(["32Gi", "60G", "256Gi"])
        node = sandbox_objects.node(
            name, labels=self._labels(NODE_LABELS), taints=taints, cpu=cpu, memory=memory
        )
        for resource, amounts in ((GPU, ["16", "40"]), (STORAGE, ["100Gi", "450G"])):
            if self._chance(0.8):
                node["status"]["capacity"][resource] = node["status"]["allocatable"][resource] = self._pick(
                    amounts
                )
        held = self._some(list(IMAGES), 0, 3)
        node["status"]["images"] = [{"names": [each], "sizeBytes": IMAGES[each]} for each in held]
        return node

    def _workload(self, name):
        kind = self._pick(["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", None])
        pod = objects.pod(
            name,
            namespace=self._pick(["fit-a", "fit-a", *NAMESPACES]),
            labels=self._labels(POD_LABELS) | {HASH: name},
            annotations=kubelet(hands_off=True),
            owner=kind and f"web-{name}",
            owner_kind=kind,
            tolerations=self._some(TOLERATIONS, 0, 2) if self._chance(0.4) else [],
            affinity=self._preferences(),
        )
        spec = pod["spec"]
        spec["containers"] = [self._sized(f"app-{index}") for index in range(self._pick([1, 1, 2]))]
        if self._chance(0.3):
            spec["initContainers"] = [
                self._sized(f"init-{index}") | self._pick([{}, {"restartPolicy": "Always"}])
                for index in range(self._pick([1, 2]))
            ]
        elif self._chance(0.15):
            spec["resources"] = {"requests": self._pick([{"cpu": "2"}, {"cpu": "3", "memory": "4Gi"}])}
        if self._chance(0.1):
            spec["runtimeClassName"] = RUNTIME["metadata"]["name"]
        if self._chance(0.15):
            spec["nodeSelector"] = {"disk": self._pick(["ssd", "hdd"])}
        if self._chance(0.45):
            keys = self._some([HOSTNAME, ZONE, "rack"], 1, 2)
            spec["topologySpreadConstraints"] = list(map(self._soft_spread, keys))
        return pod

    def _sized(self, name):
        amounts = {"cpu": ["0", "50m", "250m", "1"], "memory": ["0", "128Mi", "1e9", "2Gi"]}
        requests = {key: self._pick(each) for key, each in amounts.items() if self._chance(0.7)}
        image = self._pick([*IMAGES, "app", "registry.invalid:5000/db", "absent:1"])
        if self._chance(0.2):
            requests[STORAGE] = self._pick(["1Gi", "7G"])
        limits = {GPU: self._pick(["1", "2"])} if self._chance(0.25) else {}
        return {"name": name, "image": image, "resources": {"requests": requests | limits, "limits": limits}}

    def _preferences(self):
        affinity = {}
        if self._chance(0.4):
            terms = self._several(self._node_term, 3)
            affinity["nodeAffinity"] = {PREFERRED: [self._weighted(preference=each) for each in terms]}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self._chance(0.3):
                terms = self._several(self._pod_term, 2)
                affinity[kind] = {PREFERRED: [self._weighted(podAffinityTerm=each) for each in terms]}
        if self._chance(0.1):
            term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"track": "stable"}}}
            affinity.setdefault("podAffinity", {})[REQUIRED] = [term | {"namespaceSelector": {}}]
        return affinity

    def _weighted(self, **term):
        return {"weight": self._pick([1, 7, 50, 100]), **term}

    def _selecting_pods(self):
        selecting = super()._selecting_pods()
        return selecting | {"matchLabelKeys": [HASH]} if selecting and self._chance(0.2) else selecting

    def _soft_spread(self, key):
        spread = self._spread(key)
        spread.pop("minDomains", None)
        if self._chance(0.1):  # It is never in the way, but it turns the default constraints off.
            return spread | {"whenUnsatisfiable": "DoNotSchedule", "maxSkew": 1000}
        return spread | {"whenUnsatisfiable": "ScheduleAnyway"}
