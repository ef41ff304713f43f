"""The chart and the manifests on the real API server."""

import pytest

from reconciler.kube.errors import ApiError
from reconciler.sandbox import path_of
from tests.deploy.rendered import (
    chart,
    kustomized,
    may,
    one,
    pod_template,
    shipped_kubeconfig,
    upstream_kubeconfig,
)
from tests.support.wait import wait_until

LEASES = "coordination.k8s.io"
PROVIDERS = [
    {"source": "KubernetesMetrics"},
    {
        "source": "Prometheus",
        "prometheus": {
            "url": "https://prometheus",
            "authToken": {"secretReference": {"namespace": "default", "name": "token"}},
        },
    },
]
POD_VALUES = {
    "commonLabels": {"team": "1"},
    "podLabels": {"tier": "true"},
    "podAnnotations": {"note": "a: b"},
    "podSecurityContext": {"fsGroup": 1000},
    "imagePullSecrets": [{"name": "pull"}],
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"operator": "Exists"}],
    "dnsConfig": {"options": [{"name": "ndots", "value": "1"}]},
    "ports": [{"containerPort": 10258, "protocol": "TCP"}],
    "automountServiceAccountToken": False,
    "serviceAccount": {"name": "mover", "annotations": {"a": "b"}, "automountServiceAccountToken": False},
    "extraServiceAccountVolumes": [{"name": "token", "projected": {"sources": []}}],
    "extraServiceAccountVolumeMounts": [{"name": "token", "mountPath": "/token"}],
    "deschedulerPolicy": {"metricsProviders": PROVIDERS},
}
DEPLOYMENT_VALUES = {
    "replicas": 3,
    "service": {"enabled": True, "ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv4"]},
    "podDisruptionBudget": {"minAvailable": "50%"},
    "deploymentAnnotations": {"a": "b"},
}
CRONJOB_VALUES = {
    "kind": "CronJob",
    "timeZone": "Etc/UTC",
    "successfulJobsHistoryLimit": 0,
    "ttlSecondsAfterFinished": 2_592_000,
    "jobLabels": {"a": "b"},
    "cronJobLabels": {"a": "b"},
}
VARIANTS = {
    "chart": chart,
    "chart-no-election": lambda: chart({"leaderElection": {"enabled": False}}),
    "chart-full-deployment": lambda: chart(POD_VALUES | DEPLOYMENT_VALUES),
    "chart-full-cronjob": lambda: chart(POD_VALUES | CRONJOB_VALUES),
    "kustomize-deployment": lambda: kustomized("deployment"),
    "kustomize-cronjob": lambda: kustomized("cronjob"),
}


def try_out(cluster, obj):
    """Runs validation and admission, and stores nothing."""
    query = {"dryRun": "All", "fieldValidation": "Strict", "fieldManager": "test", "force": "true"}
    return cluster.api.patch(path_of(obj), obj, "apply", **query)


@pytest.mark.parametrize("variant", VARIANTS)
def test_applies_under_restricted_pod_security(cluster, variant):
    cluster.add_namespace("kube-system", {"pod-security.kubernetes.io/enforce": "restricted"})
    objects = VARIANTS[variant]()
    for obj in objects:
        try_out(cluster, obj)

    # Pod Security only warns about a template. It is the pod that gets refused.
    template = pod_template(objects)
    namespace = one(objects, "Deployment", "CronJob")["metadata"]["namespace"]
    metadata = template["metadata"] | {"name": "descheduler", "namespace": namespace}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    lax = pod | {"spec": pod["spec"] | {"hostPID": True}}

    def refuses_lax_pod():
        try:
            try_out(cluster, lax)
        except ApiError as error:
            return 'violates PodSecurity "restricted' in str(error)

    wait_until(refuses_lax_pod)
    assert try_out(cluster, pod)["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_account_may_do_its_job_and_no_more(cluster):
    election = {"resourceName": "mover", "resourceNamespace": "default"}
    kubeconfig = shipped_kubeconfig(cluster, {"leaderElection": election})
    expected = {
        ("watch", "", "persistentvolumes"): True,
        ("get", "", "nodes"): True,
        ("create", "", "pods/eviction", "shop"): True,
        ("create", "events.k8s.io", "events", "shop"): True,
        ("patch", "events.k8s.io", "events", "shop"): False,
        ("patch", "reconciler.descheduler.io", "deschedulingpolicies/status", "shop"): True,
        ("watch", LEASES, "leases", "default", "mover"): True,
        ("update", "", "configmaps", "default", "mover-ledger"): True,
        ("update", LEASES, "leases", "default", "kube-scheduler"): False,
        ("create", LEASES, "leases", "kube-system"): False,
        ("get", "", "configmaps", "default", "other"): False,
        ("delete", "", "pods", "shop"): False,
        ("patch", "", "nodes"): False,
        ("patch", "reconciler.descheduler.io", "deschedulingpolicies", "shop"): False,
        ("list", "metrics.k8s.io", "nodes"): False,
        ("get", "", "secrets", "default", "token"): False,
    }
    assert {asked: may(cluster, kubeconfig, *asked) for asked in expected} == expected


def test_usage_providers_bring_their_permissions(cluster):
    kubeconfig = shipped_kubeconfig(cluster, {"deschedulerPolicy": {"metricsProviders": PROVIDERS}})
    assert may(cluster, kubeconfig, "list", "metrics.k8s.io", "pods")
    assert may(cluster, kubeconfig, "get", "", "secrets", "default", "token")
    assert not may(cluster, kubeconfig, "get", "", "secrets", "default", "other")


def test_upstreams_account_can_evict_but_not_keep_the_ledger(cluster):
    kubeconfig = upstream_kubeconfig(cluster)
    assert may(cluster, kubeconfig, "create", "", "pods/eviction", "shop")
    assert not may(cluster, kubeconfig, "create", "", "configmaps", "kube-system")
    assert not may(cluster, kubeconfig, "list", "", "persistentvolumes")
