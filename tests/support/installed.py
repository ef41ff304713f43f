"""The arguments and the ServiceAccount that the chart would give a controller. Each is made once."""

import json
from contextlib import closing, suppress
from functools import cache
from itertools import count

import yaml

from reconciler.testing.objects import profile
from tests.deploy.rendered import chart, chart_args, kubeconfig_for
from tests.support.cluster import Cluster

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/descheduler"
LEDGER = "/api/v1/namespaces/kube-system/configmaps/descheduler-ledger"

_releases = count()


@cache
def shipped_args(one_pass=False):
    return tuple(chart_args({"kind": "CronJob"} if one_pass else None))


def shipped_token(sandbox, policy=None):
    """The chart's account may read metrics-server and the policy's Secret, and patch if that has `moves`."""
    providers = [{"source": "KubernetesMetrics"}]
    with suppress(yaml.YAMLError, KeyError, TypeError):  # Some tests bring a broken policy.
        for provider in (yaml.safe_load(policy) if isinstance(policy, str) else policy)["metricsProviders"]:
            if provider["source"] == "Prometheus":
                secret = provider["prometheus"]["authToken"]["secretReference"]
                reference = {"secretReference": {"namespace": secret["namespace"], "name": secret["name"]}}
                providers.append({"source": "Prometheus", "prometheus": {"authToken": reference}})
    return _install(
        sandbox, json.dumps(providers), isinstance(policy, dict) and "moves" in json.dumps(policy)
    )


def token_of(kubeconfig):
    return yaml.safe_load(kubeconfig.read_text())["users"][0]["user"].get("token")


@cache
def _install(sandbox, providers, moves):
    """Under a release name of its own, since it outlives the test."""
    values = {
        "deschedulerPolicy": {
            "metricsProviders": json.loads(providers),
            # With this strategy, the chart lets it read the autoscaler's status.
            "profiles": [profile("MakeRoomForPendingPods")],
            "moves": {"steer": moves, "surge": moves},
        }
    }
    with closing(Cluster(sandbox)) as cluster:
        return token_of(kubeconfig_for(cluster, chart(values, release=f"shipped-{next(_releases)}")))
