"""Waiting for a real cluster to come to rest under a controller."""

import time

from reconciler.sandbox.objects import is_ready
from tests.support.gauges import holds
from tests.support.wait import wait_until

LASTING_HOLDS = {"placement", "nodeFit", "backoff", "protection"}


def settled_pods(cluster, count):
    """Every pod, if each is ready or has been found unschedulable."""

    def refused(pod):
        return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))

    pods = cluster.pods()
    return len(pods) == count and all(is_ready(pod) or refused(pod) for pod in pods) and pods


def wait_for_rest(cluster, process, pod_count, longest_timer):
    """Rest: no eviction for longer than any timer, and no hold that time alone will lift soon."""
    last = {"evictions": None, "at": 0}

    def resting():
        pods = settled_pods(cluster, pod_count)
        # A budget, like a workload's share, stays shut for good if some of its pods fit nowhere.
        lasting = LASTING_HOLDS | ({"pdb", "maxUnavailable"} if pods and pending(pods) else set())
        if not pods or holds(process).keys() - lasting or last["evictions"] != len(cluster.recorder.names):
            last.update(evictions=len(cluster.recorder.names), at=time.monotonic())
        return time.monotonic() - last["at"] > longest_timer + 0.5 and pods

    return wait_until(resting, "the cluster to come to rest", timeout=120, interval=0.2)


def pending(pods):
    return sum("nodeName" not in pod["spec"] for pod in pods)
