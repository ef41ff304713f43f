"""A stand-in for the cluster-autoscaler, and what its tests share with the benchmark beside the real one."""

from datetime import UTC, datetime
from typing import NamedTuple

import yaml

from reconciler.sandbox import objects, path_of
from tests.support.cluster import ignoring
from tests.support.rest import settled_pods
from tests.support.wait import wait_until

GROUP_LABEL = "eks.amazonaws.com/nodegroup"
CANDIDATE, REMOVING = "DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler"
STATUS = "cluster-autoscaler-status"


class Group(NamedTuple):
    """Equal nodes, of which the autoscaler keeps at least `minimum`. With None, it does not manage them."""

    name: str
    size: int
    cores: int
    minimum: int | None = 0
    maximum: int = 20

    @property
    def node_names(self):
        return [f"{self.name}-{index}" for index in range(self.size)]

    def node(self, name, zone=None):
        labels = {GROUP_LABEL: self.name}
        return objects.node(name, labels=labels, zone=zone, cpu=str(self.cores), memory=f"{4 * self.cores}Gi")


def config_map(name, **data):
    metadata = {"name": name, "namespace": "kube-system"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def taint_keys(node):
    return {each["key"] for each in node["spec"].get("taints", ())}


def start_apps(cluster, apps, placement):
    """Start each app's pods on the nodes that `placement` lists for it, before any node exists."""
    count = sum(app.replicas for app in apps)
    cluster.create(*(objects.deployment(app.name, app.replicas, **app.template()) for app in apps))
    places = {app: list(nodes) for app, nodes in placement.items()}
    for pod in wait_until(lambda: settled_pods(cluster, count), "the pods to be made", 120, interval=0.1):
        if nodes := places[pod["metadata"]["labels"]["app"]]:
            target = {"kind": "Node", "name": nodes.pop()}
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": target}
            cluster.api.create(f"{path_of(pod)}/binding", binding)
    bound = sum(map(len, placement.values()))
    wait_until(
        lambda: sum(map(objects.is_ready, cluster.pods())) == bound, "the pods to start", 120, interval=0.1
    )


class Autoscaler:
    """Adds the groups' nodes, reports on them as release 1.31 does, and removes empty ones when told to.

    It never evicts a pod, so every eviction in a test is ours.
    """

    def __init__(self, cluster, *groups):
        self._cluster = cluster
        self._groups = [group for group in groups if group.minimum is not None]
        cluster.create(*(group.node(name) for group in groups for name in group.node_names))
        self._status = path_of(cluster.create(config_map(STATUS, status=self._report())))

    def mark_candidates(self):
        """Put the soft taint on the empty nodes that their groups can spare. Returns their names."""
        used = {pod["spec"].get("nodeName") for pod in self._cluster.pods()}
        marked = []
        for group in self._groups:
            names = [node["metadata"]["name"] for node in self._nodes(group)]
            marked += [name for name in names if name not in used][: max(0, len(names) - group.minimum)]
        for name in marked:
            self._add_taint(name, f"{CANDIDATE}:PreferNoSchedule")
        self._write_status()
        return marked

    def remove_candidates(self):
        """Put the hard taint on each candidate that is still empty, and delete it. Returns their names."""
        nodes = self._cluster.api.list("/api/v1/nodes")
        names = [node["metadata"]["name"] for node in nodes if CANDIDATE in taint_keys(node)]
        removed = [name for name in names if not self._cluster.pods(node=name)]
        for name in removed:
            self._add_taint(name, f"{REMOVING}:NoSchedule")
            self._cluster.api.delete(f"/api/v1/nodes/{name}")
        self._write_status()
        return removed

    def _nodes(self, group):
        return self._cluster.api.list("/api/v1/nodes", labelSelector=f"{GROUP_LABEL}={group.name}")

    def _add_taint(self, name, text):
        """Add a taint to those that the node has. A conflict means that the controller changed them."""
        api, path = self._cluster.api, f"/api/v1/nodes/{name}"
        taint = objects.taint(text) | {"value": str(int(datetime.now(UTC).timestamp()))}

        def add():
            node = api.get(path)
            others = [each for each in node["spec"].get("taints", ()) if each["key"] != taint["key"]]
            with ignoring(409):
                return api.replace(path, node | {"spec": node["spec"] | {"taints": [*others, taint]}})

        wait_until(add, f"the taint {text} on {name}")

    def _write_status(self):
        self._cluster.api.patch(self._status, {"data": {"status": self._report()}})

    def _report(self):
        now, groups = datetime.now(UTC), []
        for group in self._groups:
            nodes = self._nodes(group)
            sizes = {"cloudProviderTarget": len(nodes), "minSize": group.minimum, "maxSize": group.maximum}
            groups.append({"name": group.name} | _conditions(nodes, now, sizes))
        status = {
            "time": f"{now:%Y-%m-%d %H:%M:%S.%f} +0000 UTC",
            "autoscalerStatus": "Running",
            "clusterWide": _conditions(self._cluster.api.list("/api/v1/nodes"), now, {}),
            "nodeGroups": groups,
        }
        return yaml.safe_dump(status, sort_keys=False)


def _conditions(nodes, now, sizes):
    times = dict.fromkeys(("lastProbeTime", "lastTransitionTime"), f"{now:%Y-%m-%dT%H:%M:%S.%fZ}")
    registered = {"total": len(nodes), "ready": len(nodes), "notStarted": 0}
    counts = {"registered": registered, "longUnregistered": 0, "unregistered": 0}
    scale_down = {"status": "NoCandidates"}
    if candidates := sum(CANDIDATE in taint_keys(node) for node in nodes):
        scale_down = {"status": "CandidatesPresent", "candidates": candidates}
    return {
        "health": {"status": "Healthy", "nodeCounts": counts} | sizes | times,
        "scaleUp": {"status": "NoActivity"} | times,
        "scaleDown": scale_down | times,
    }
