"""Seeded fleets of GPU nodes whose free GPUs are scattered, each with a queue of jobs that need whole nodes.

A `Fleet` is plain data. `as_objects` gives it as API objects with statuses, for the simulation. The other
builders give what a real control plane needs to make the same cluster.
"""

import random
from collections import Counter
from typing import NamedTuple

from reconciler.sandbox import objects as sandbox_objects
from reconciler.testing import objects
from reconciler.testing.objects import START, policy, running, unschedulable
from tests.support import devices
from tests.support.objects import job
from tests.support.simulation import replica

GPU = "nvidia.com/gpu"
JOB_SET = "jobset.sigs.k8s.io/jobset-name"
NODES = tuple(f"gpu-{number:02}" for number in range(16))
GPUS_A_NODE = 8
SIZES = 1, 2, 4
# A node has more than eight times these, so that only its GPUs can run out.
CORES_A_GPU, GIB_A_GPU = 8, 64
MAKE_ROOM = policy({"MakeRoomForPendingPods": {"maxMoves": 12, "for": "0s"}}, moves={"steer": True})


class Workload(NamedTuple):
    """A Deployment or a running Job."""

    name: str
    gpus: int  # Each pod takes this many.
    nodes: tuple[str, ...]  # There is one entry for each pod.
    has_pdb: bool = False


class Queued(NamedTuple):
    """A Job that waits. Each member needs a whole node, and two members are a gang."""

    name: str
    members: int


class Fleet(NamedTuple):
    seed: int
    models: tuple[Workload, ...]
    jobs: tuple[Workload, ...]
    queue: tuple[Queued, ...]  # The oldest comes first, and the names sort in the same order.

    @property
    def workloads(self):
        return *self.models, *self.jobs

    @property
    def free_gpus(self):
        return len(NODES) * GPUS_A_NODE - sum(each.gpus * len(each.nodes) for each in self.workloads)

    @property
    def empty_nodes(self):
        return sorted(set(NODES).difference(*(each.nodes for each in self.workloads)))


def generate(seed):
    """A fleet that is 50% to 80% full. Its queue asks for the nodes that its free GPUs add up to.

    A third of the queues ask for one node more.
    """
    chance = random.Random(seed)
    total = len(NODES) * GPUS_A_NODE
    used = chance.randint(total // 2, total * 4 // 5)
    jobs = [Workload(f"running-{i}", chance.choice(SIZES), ("",)) for i in range(chance.randint(2, 5))]
    models = _models(chance, used - sum(each.gpus for each in jobs))
    while not (placed := _scattered(chance, [*models, *jobs])):
        pass
    queue = _queue(chance, (total - used) // GPUS_A_NODE + (chance.random() < 1 / 3))
    return Fleet(seed, placed[: len(models)], placed[len(models) :], queue)


def _models(chance, gpus):
    """Deployments that take this many GPUs in all. Their pods have no nodes yet."""
    models = []
    while gpus:
        size = chance.choice([each for each in (1, 1, 2, 2, 4) if each <= gpus])
        replicas = 1 if chance.random() < 0.15 else chance.randint(2, 4 if size == 4 else 8)
        replicas = min(replicas, gpus // size)
        has_pdb = replicas > 1 and chance.random() < 0.6
        models.append(Workload(f"model-{len(models):02}", size, ("",) * replicas, has_pdb))
        gpus -= size * replicas
    return models


def _scattered(chance, workloads):
    """The workloads with nodes, or None if a pod found no room.

    The pods arrive in any order. A node's chance grows with its free GPUs, as the default scheduler
    prefers the emptier nodes.
    """
    free, nodes = dict.fromkeys(NODES, GPUS_A_NODE), {each.name: [] for each in workloads}
    pods = [each for each in workloads for _ in each.nodes]
    for pod in chance.sample(pods, len(pods)):
        if not (fitting := [name for name in NODES if free[name] >= pod.gpus]):
            return None
        [node] = chance.choices(fitting, [free[name] for name in fitting])
        free[node] -= pod.gpus
        nodes[pod.name].append(node)
    return tuple(each._replace(nodes=tuple(sorted(nodes[each.name]))) for each in workloads)


def _queue(chance, nodes):
    sizes = []
    while left := nodes - sum(sizes):
        sizes.append(2 if left > 1 and chance.random() < 1 / 3 else 1)
    chance.shuffle(sizes)
    return tuple(Queued(f"queued-{place}", members) for place, members in enumerate(sizes))


def places(fleet):
    """Yield (workload, the pod's index, its node, the names of its devices) for each running pod."""
    taken = Counter()
    for workload in fleet.workloads:
        for index, node in enumerate(workload.nodes):
            yield workload, index, node, [f"gpu-{taken[node] + each}" for each in range(workload.gpus)]
            taken[node] += workload.gpus


def nodes(by_claim):
    """The nodes, with their GPUs as an extended resource or in ResourceSlices."""
    found = [sandbox_objects.node(name, cpu="96", memory="768Gi") for name in NODES]
    if by_claim:
        return [*(devices.resource_slice(name, GPUS_A_NODE) for name in NODES), *found]
    for node in found:
        for amounts in ("capacity", "allocatable"):
            node["status"][amounts][GPU] = str(GPUS_A_NODE)
    return found


def claim_templates():
    """The class of the GPUs, and a template for each size of pod."""
    sizes = *SIZES, GPUS_A_NODE
    return [devices.device_class(), *(devices.claim_template(f"gpus-{n}", _claim_spec(n)) for n in sizes)]


def owners(fleet, by_claim):
    """The Deployments, their PDBs and the running Jobs. No template names a node."""
    return [
        *(
            sandbox_objects.deployment(each.name, len(each.nodes), **pod_spec(each.gpus, by_claim))
            for each in fleet.models
        ),
        *(objects.pdb(each.name, maxUnavailable=1) for each in fleet.models if each.has_pdb),
        *(job(each.name, **pod_spec(each.gpus, by_claim)) for each in fleet.jobs),
    ]


def queued_job(queued, by_claim):
    """The Job of one entry of the queue. A gang is an Indexed Job whose pods have a JobSet's label."""
    made = job(queued.name, **pod_spec(GPUS_A_NODE, by_claim))
    if queued.members > 1:
        made["spec"] |= dict.fromkeys(("completions", "parallelism"), queued.members)
        made["spec"]["completionMode"] = "Indexed"
        made["spec"]["template"]["metadata"]["labels"][JOB_SET] = queued.name
    return made


def pod_spec(gpus, by_claim):
    """The fields of the spec of a pod that takes this many GPUs."""
    resources = {"requests": {"cpu": str(CORES_A_GPU * gpus), "memory": f"{GIB_A_GPU * gpus}Gi"}}
    spec = {"containers": [{"name": "app", "image": "app", "resources": resources}]}
    if by_claim:
        resources["claims"] = [{"name": "gpu"}]
        return spec | {"resourceClaims": devices.from_template(f"gpus-{gpus}")}
    resources["requests"][GPU] = str(gpus)
    resources["limits"] = {GPU: str(gpus)}
    return spec


def as_objects(fleet, by_claim=False):
    """The fleet and its unschedulable queue, for `Simulation(*as_objects(fleet))`.

    Each pod is named after its workload and its index, and has the workload's name as its label `app`.
    """
    found = [*nodes(by_claim), *(claim_templates() if by_claim else ())]
    sizes = {each.name: len(each.nodes) for each in fleet.workloads}
    found += [_with_status(each, sizes[each["metadata"]["name"]]) for each in owners(fleet, by_claim)]
    for workload, index, node, gpus in places(fleet):
        name, spec = f"{workload.name}-{index}", pod_spec(workload.gpus, by_claim)
        if workload in fleet.jobs:
            pod = running(_job_pod(name, node, workload.name, {"app": workload.name}, spec))
        else:
            pod = replica(name, node, workload.name, **spec)
        found.append(pod)
        if by_claim:
            found.append(devices.allocated(devices.made_for(pod, _claim_spec(len(gpus))), node, gpus, pod))
    for place, queued in enumerate(fleet.queue):
        owner = _with_status(queued_job(queued, by_claim), queued.members)
        found.append(owner)
        for index in range(queued.members):
            labels, spec = owner["spec"]["template"]["metadata"]["labels"], pod_spec(GPUS_A_NODE, by_claim)
            pod = _job_pod(f"{queued.name}-{index}", None, queued.name, labels, spec)
            found.append(unschedulable(pod, START - 600 + place))
            if by_claim:
                found.append(devices.made_for(pod, _claim_spec(GPUS_A_NODE)))
    return found


def _job_pod(name, node, owner, labels, spec):
    return objects.pod(
        name, node, owner=owner, owner_kind="Job", labels=labels, restartPolicy="Never", **spec
    )


def _claim_spec(gpus):
    return devices.claim_spec(devices.asking(gpus))


def _with_status(owner, pods):
    healthy = {"expectedPods": pods, "currentHealthy": pods, "desiredHealthy": pods - 1}
    statuses = {
        "Deployment": dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas"), pods),
        "PodDisruptionBudget": healthy | {"disruptionsAllowed": 1},
        "Job": {"active": pods},
    }
    return owner | {"status": statuses[owner["kind"]]}
