"""Pods on nodes of their own, so that a test can condemn each in turn and then audit what went."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection

from reconciler.sandbox.objects import taint
from reconciler.testing.objects import pod, policy
from tests.support.objects import kubelet
from tests.support.wait import wait_until

TAINTS = policy("RemovePodsViolatingNodeTaints")


def lingering_pod(name, node=None):
    """It stays terminating, so that the recorder sees its eviction even across a restart of the server."""
    return pod(name, node or name, annotations=kubelet(stop_after="never"))


class Scene:
    """Each name is a node and the one pod on it. The pod `bystander` is never condemned."""

    def __init__(self, cluster, *names):
        self.cluster = cluster
        self.condemned = []
        self.add("bystander", *names)

    def add(self, *names):
        self.cluster.add_nodes(*names)
        self.cluster.deploy(*map(lingering_pod, names))

    def condemn(self, name):
        self.condemned.append(name)
        self.cluster.taint(name, "broken")

    def condemn_with_server_down(self, name):
        """Kill the API server, and write the taint straight into etcd. The caller starts it again."""
        sandbox, node = self.cluster.sandbox, self.cluster.api.get(f"/api/v1/nodes/{name}")
        del node["metadata"]["resourceVersion"]
        node["spec"]["taints"] = [taint("broken")]
        sandbox.stop_apiserver()
        entry = {"key": f"/registry/minions/{name}", "value": json.dumps(node)}
        body = json.dumps({key: base64.b64encode(text.encode()).decode() for key, text in entry.items()})
        with closing(HTTPConnection(sandbox.etcd_url.removeprefix("http://"), timeout=30)) as etcd:
            etcd.request("POST", "/v3/kv/put", body)
            assert etcd.getresponse().status == 200
        self.condemned.append(name)

    def false_alarm(self):
        """A taint that is gone again: only a controller that acts on a replay would evict for it."""
        self.cluster.taint("bystander", "broken")
        self.cluster.taint("bystander")

    def audit(self, *controllers):
        """Wait for the condemned pods to go. No other went, and each was logged and counted once."""
        __tracebackhide__ = True
        expected = sorted(self.condemned)

        def logged():
            return sorted(line["pod"] for each in controllers for line in each.logs("Evicted pod"))

        self.cluster.recorder.wait_for(*expected)
        wait_until(lambda: set(expected) <= set(logged()), f"a log line for each of {expected}")
        assert sorted(self.cluster.recorder.names) == expected, f"Evicted {self.cluster.recorder.names}"
        assert logged() == expected, f"Logged {logged()}"
        for each in controllers:
            if len(controllers) == 1 or each.process.poll() is None:
                assert each.process.poll() is None, "The controller has exited"
                counted = each.metrics().value("descheduler_pods_evicted_total", result="success")
                assert counted == len(each.logs("Evicted pod")), f"Counted {counted}"
