"""Imitations of operators, which keep pods going on the real control plane as those operators do."""

from reconciler.sandbox import Follower, path_of
from tests.support.cluster import AT_ONCE, ignoring
from tests.support.objects import statefulset
from tests.support.operators import LWS, lws_marks

LEADER_UID = "example.com/leader-uid"


def is_leaving(change, pod):
    return change == "DELETED" or "deletionTimestamp" in pod["metadata"]


class Imitation:
    """Follows the pods that have a label, for a `with` block."""

    def __init__(self, cluster, selector):
        self.api, self._selector = cluster.api, selector

    def __enter__(self):
        self._follower = Follower(self.api, "/api/v1/pods", self._note, labelSelector=self._selector)
        return self

    def __exit__(self, *_):
        self._follower.stop()

    def _note(self, change, pod):
        with ignoring(404, 409):
            self.follow(change, pod)


class Members(Imitation):
    """An operator that creates each of its pods again under the same name, once it has gone."""

    def __init__(self, cluster, pods):
        super().__init__(cluster, f"app={pods[0]['metadata']['labels']['app']}")
        self._pods = {each["metadata"]["name"]: each for each in pods}
        cluster.deploy_as_scheduled(*pods)

    def follow(self, change, pod):
        if change == "DELETED":
            first = self._pods[pod["metadata"]["name"]]
            self.api.add(
                first | {"spec": {key: each for key, each in first["spec"].items() if key != "nodeName"}}
            )


class LeaderWorkerSet(Imitation):
    """A StatefulSet of leaders, and one of workers for each. A lost member restarts its whole group."""

    def __init__(self, cluster, groups, size, **template):
        super().__init__(cluster, f"{LWS}/name=llm")
        self._size, self._template = size, template
        self._leaders = {}  # By group: the UID of its running leader.
        self._ended = set()  # The UIDs of the leaders that have been lost.
        cluster.create(self._stateful_set("llm", groups, {f"{LWS}/name": "llm"}, {}))

    def follow(self, change, pod):
        metadata = pod["metadata"]
        if leader := metadata["annotations"].get(LEADER_UID):
            if leader in self._ended and not is_leaving(change, pod):
                self._delete(path_of(pod), metadata["uid"])
            elif leader not in self._ended and is_leaving(change, pod):
                self._delete(path_of(pod).rpartition("-")[0], leader)
            return
        group = metadata["name"].rpartition("-")[2]
        if is_leaving(change, pod):
            self._end_group(group, metadata["uid"])
        elif self._leaders.get(group) != metadata["uid"]:
            self._leaders[group] = metadata["uid"]
            labels = lws_marks("llm", group, None)["labels"]
            self.api.patch(path_of(pod), {"metadata": {"labels": labels}})
            workers = self._stateful_set(
                f"llm-{group}", self._size - 1, labels, {LEADER_UID: metadata["uid"]}
            )
            workers["spec"]["ordinals"] = {"start": 1}
            self.api.add(workers)

    def _end_group(self, group, leader):
        """As the garbage collector would, which the sandbox lacks."""
        if leader not in self._ended:
            self._ended.add(leader)
            with ignoring(404):
                self.api.delete(f"/apis/apps/v1/namespaces/default/statefulsets/llm-{group}", AT_ONCE)
            self.api.delete(f"/api/v1/namespaces/default/pods?labelSelector=app=llm-{group}")

    def _delete(self, path, uid):
        self.api.delete(path, {"preconditions": {"uid": uid}})

    def _stateful_set(self, name, replicas, labels, annotations):
        annotations = {**self._template.get("annotations", {}), f"{LWS}/size": str(self._size), **annotations}
        return statefulset(name, replicas, **self._template | {"labels": labels, "annotations": annotations})
