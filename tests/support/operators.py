"""The pods of other systems, with the labels and owners that those systems give them."""

from reconciler.testing.objects import pod, running
from tests.support.objects import statefulset

LWS = "leaderworkerset.sigs.k8s.io"


def lws_marks(name, group, size):
    labels = {f"{LWS}/name": name, f"{LWS}/group-index": str(group)}
    return {"labels": labels, "annotations": {f"{LWS}/size": str(size)} if size else {}}


def lws_pod(group, index, node, size=2, name="llm", **status):
    """The leader has the index 0. With no `size`, the pod does not say how large its group is."""
    owner = f"{name}-{group}" if index else name
    marks = lws_marks(name, group, size)
    marks["labels"]["app"] = owner
    made = pod(f"{owner}-{index or group}", node, owner=owner, owner_kind="StatefulSet", **marks)
    return running(made, **status)


def leader_worker_set(*groups, says_size=True, with_owners=False):
    """Each group is the nodes of its pods, the leader's first."""
    objects = [
        lws_pod(group, index, node, len(nodes) if says_size else None)
        for group, nodes in enumerate(groups)
        for index, node in enumerate(nodes)
    ]
    if with_owners:
        objects.append(statefulset("llm", len(groups), labels={f"{LWS}/name": "llm"}))
        for group, nodes in enumerate(groups):
            workers = statefulset(f"llm-{group}", len(nodes) - 1, **lws_marks("llm", group, None))
            workers["spec"]["ordinals"] = {"start": 1}
            objects.append(workers)
    return objects


def ray_pod(name, node, role="worker", labels=None, **template):
    labels = {"app": "ray", "ray.io/cluster": "ray", "ray.io/node-type": role, **(labels or {})}
    return pod(name, node, owner="ray", owner_kind="RayCluster", labels=labels, **template)


def ray_cluster(head, *workers, **template):
    """A head and workers, on these nodes."""
    pods = [ray_pod(f"worker-{index}", node, **template) for index, node in enumerate(workers)]
    return [running(each) for each in (ray_pod("head", head, "head", **template), *pods)]


def rollout_marks(revision):
    return {"app": "shop", "rollouts-pod-template-hash": revision}


def rollout_pods(revision, *nodes, **template):
    labels, owner = rollout_marks(revision), f"shop-{revision}"
    pods = (
        pod(f"{revision}-{i}", node, owner=owner, labels=labels, **template) for i, node in enumerate(nodes)
    )
    return list(map(running, pods))
