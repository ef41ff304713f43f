"""A cluster in which nothing keeps its name: each round has nodes, a namespace and workloads of its own."""

from reconciler.sandbox.objects import node_affinity, taint
from reconciler.testing import objects
from tests.benchmarks import templates
from tests.benchmarks.world import ZONES, policy

NODES = 10
OPT_OUT = {"descheduler.alpha.kubernetes.io/evict": "false"}
GUARDS = {"settle": "1s", "backoff": {"initial": "5s", "max": "20s"}}


def turnover_policy():
    """The default policy, with a lifetime for its timers and a limit for its windows."""
    made = policy(guards=GUARDS, maxNoOfPodsToEvictPerNode=5)
    profile = made["profiles"][0]
    profile["pluginConfig"].append({"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 10**9}})
    profile["plugins"]["deschedule"]["enabled"].append("PodLifeTime")
    return made


def round_of(number, workloads):
    """(namespace, nodes, pods). The first node is tainted, so its pods are evicted or held."""
    name = f"round-{number}"
    nodes = [templates.node(f"{name}-{index}", f"zone-{index % ZONES}") for index in range(NODES)]
    nodes[0]["spec"]["taints"] = [taint(f"{name}/drain")]
    pods = []
    for workload in range(workloads):
        app = f"{name}-app-{workload}"
        rules = [
            {"topologySpreadConstraints": [objects.spread(app)]},
            {"affinity": objects.anti_affinity(app)},
            {"affinity": node_affinity("pool", "general", app)},
            {},
        ][workload % 4]
        for index in range(NODES):
            pod = templates.pod(f"{app}-{index}", name, app, f"{name}-{index}", cpu=10 + workload, **rules)
            if workload % 3 == 0:
                pod["metadata"]["annotations"] |= OPT_OUT
            pods.append(pod)
    return objects.namespace(name), nodes, pods


def returned(pod):
    """An evicted pod's replacement on the same node, which earns its workload a back-off."""
    metadata = pod["metadata"]
    return pod | {"metadata": metadata | {"name": f"{metadata['name']}-again", "uid": f"{metadata['uid']}-2"}}
