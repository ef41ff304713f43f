"""What happens to the pods and nodes of one run, as seen on watches."""

import time
from collections import Counter

from reconciler.sandbox import Follower
from reconciler.sandbox.objects import HOSTNAME
from tests.support.autoscaler import CANDIDATE, REMOVING, taint_keys
from tests.support.cluster import ignoring
from tests.support.moves import ReadyCounts


class Observer:
    """Follows a cluster from the moment that its first pods are ready. No figure is a program's own."""

    def __init__(self, stack, cluster, apps):
        self._cluster = cluster
        self._lone = [app.name for app in apps if app.replicas == 1]
        self._ready = stack.enter_context(ReadyCounts(cluster))
        self._taints = {node["metadata"]["name"]: set() for node in cluster.api.list("/api/v1/nodes")}
        self._removing_since = {}
        self._pods = set()
        self._pods_to_come = Counter({app.name: app.replicas for app in apps})
        self._replaced_at = {}  # This has the UID of each pod that took the place of another.
        self._is_peak = False
        self._added = Counter()
        self.changed_at = self._began = time.monotonic()
        self._load_changes = [self._began]
        stack.callback(Follower(cluster.api, "/api/v1/pods", self._note_pod).stop)
        stack.callback(Follower(cluster.api, "/api/v1/nodes", self._note_node).stop)

    def expect(self, more_pods):
        """Note that the load is about to change, by these numbers of pods for each app."""
        self._pods_to_come = +Counter(more_pods)
        self._is_peak = bool(self._pods_to_come)
        self.changed_at = time.monotonic()
        self._load_changes.append(self.changed_at)

    def has_candidates(self):
        """Whether the autoscaler has marked a node as one that it means to remove."""
        return any(keys & {CANDIDATE, REMOVING} for keys in list(self._taints.values()))

    def figures(self):
        evictions = self._cluster.recorder.evictions
        return {
            "evictions": len(evictions),
            "by_autoscaler": sum(map(self._is_by_autoscaler, evictions)),
            "after_last_change": sum(each.at > self._load_changes[-1] for each in evictions),
            "moved_twice": sum(map(self._is_second_move, evictions)),
            "lone_down": sum(self._ready.lowest.get(app) == 0 for app in self._lone),
            "added_for_load": self._added[True],
            "added_back": self._added[False],
            "seconds": round(self.changed_at - self._began),
        }

    def _is_by_autoscaler(self, eviction):
        return eviction.at > self._removing_since.get(eviction.node, eviction.at)

    def _is_second_move(self, eviction):
        """Whether the pod was itself a replacement, and the load has not changed since it was made."""
        made = self._replaced_at.get(eviction.uid)
        return made is not None and not any(made < each < eviction.at for each in self._load_changes)

    def _note_pod(self, change, pod):
        uid, app = pod["metadata"]["uid"], pod["metadata"]["labels"]["app"]
        if change != "MODIFIED":
            self.changed_at = time.monotonic()
        if uid in self._pods:
            return
        self._pods.add(uid)
        if self._pods_to_come[app]:
            self._pods_to_come[app] -= 1
        else:
            self._replaced_at[uid] = time.monotonic()

    def _note_node(self, change, node):
        name, keys = node["metadata"]["name"], taint_keys(node)
        if change == "DELETED" or keys != self._taints.get(name):
            self.changed_at = time.monotonic()
        if change == "DELETED":
            del self._taints[name]
            return
        if name not in self._taints:
            self._added[self._is_peak] += 1
            with ignoring(404):
                self._cluster.label(name, {HOSTNAME: name})  # A kubelet would do this.
        self._taints[name] = keys
        if REMOVING in keys:
            self._removing_since.setdefault(name, time.monotonic())
