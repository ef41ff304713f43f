"""The real cluster-autoscaler with its kwok provider."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from reconciler.sandbox import free_port
from reconciler.sandbox.objects import HOSTNAME
from tests.support.autoscaler import GROUP_LABEL, config_map
from tests.support.jobs import ZONES

ANNOTATIONS = "cluster-autoscaler.kwok.nodegroup"


def nodes_of(groups):
    """The groups' first nodes, which take the zones in turn."""
    return [
        _node(group, name, ZONES[index % len(ZONES)])
        for group in groups
        for index, name in enumerate(group.node_names)
    ]


@contextmanager
def running(cluster, path, groups, *flags):
    """Run the autoscaler on these groups. Gives its process and its log file."""
    templates = {"apiVersion": "v1", "kind": "List", "items": [*map(_template, _managed(groups))]}
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "configmap": {"name": "kwok-provider-templates"},
        "nodegroups": {"fromNodeLabelKey": GROUP_LABEL},
        "nodes": {"skipTaint": True},
    }
    cluster.create(
        config_map("kwok-provider-config", config=yaml.safe_dump(config)),
        config_map("kwok-provider-templates", templates=yaml.safe_dump(templates)),
    )
    command = [
        path,
        "--cloud-provider=kwok",
        f"--kubeconfig={cluster.kubeconfig}",
        f"--address=127.0.0.1:{free_port()}",
        "--leader-elect=false",
        "--v=2",
        *flags,
    ]
    # The provider ignores --kubeconfig and deletes nodes, so it gets no other environment than this.
    env = {
        "KWOK_PROVIDER_MODE": "local",
        "KUBECONFIG": str(cluster.kubeconfig),
        "POD_NAMESPACE": "kube-system",
        "GOMAXPROCS": "1",
    }
    log = Path(tempfile.mkdtemp(dir=cluster.sandbox.directory)) / "autoscaler.log"
    process = cluster.sandbox.spawn(command, log, env)
    try:
        yield process, log
    finally:
        process.kill()  # On SIGTERM the provider would delete all of its nodes.
        process.wait()


def _managed(groups):
    return [group for group in groups if group.minimum is not None]


def _node(group, name, zone):
    node = group.node(name, zone)
    if group.minimum is not None:
        node["metadata"]["annotations"] = {"kwok.x-k8s.io/node": "fake", f"{ANNOTATIONS}/name": group.name}
        node["spec"]["providerID"] = f"kwok:{name}"
    return node


def _template(group):
    node = _node(group, group.name, ZONES[0])
    del node["metadata"]["labels"][HOSTNAME]  # The provider would give every new node the same one.
    sizes = {"min": group.minimum, "max": group.maximum, "desired": group.size}
    node["metadata"]["annotations"] |= {f"{ANNOTATIONS}/{key}-count": str(n) for key, n in sizes.items()}
    return node
