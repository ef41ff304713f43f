"""Hard shapes of cluster. Each is injected through the proxy, and may return figures of its own.

Counts are those for 5,000 nodes, and shrink with the cluster.
"""

import itertools
import statistics
import threading
import time
from collections import deque
from functools import partial

from reconciler.policy import crd
from reconciler.sandbox import path_of
from reconciler.sandbox.objects import HOSTNAME, taint
from reconciler.testing import objects
from reconciler.testing.objects import unschedulable
from tests.benchmarks import templates, turnover
from tests.benchmarks.rig import background, ticks
from tests.benchmarks.world import COMPONENT, NAME, SLOTS, ZONES, node_name
from tests.e2e.test_team_policies import CRD
from tests.support.protobuf import encoded

STORM_RATE = 2000
STORM_TICK = 0.01
SOAK_RATE = 1_000_000 / 60
MAKING_ROOM = "Making room for pod"
ROOM_PATIENCE = 60
PLANNERS_WAIT = 30  # This is the default of ConsolidateNodes' `for`, and is counted from the policy's load.


def storm(stage):
    """2,000 pod events a second, a fifth of them deletions and creations, while nodes are really tainted."""
    rig, overlay, subject = stage.rig, stage.overlay, stage.subject
    samples, reactions = [], []
    # Made beforehand, as that takes longer than the storm.
    steps = ([overlay.touch] * 8 + [overlay.replace]) * int(STORM_RATE * stage.seconds / 10)
    script = deque((change, encoded(pod)) for step in steps for change, pod in step(overlay.some_place()))

    def replay(stopped):
        for _ in ticks(STORM_TICK, stopped):
            # Whatever is due goes in one batch, so that a late tick costs no rate.
            due = min((time.monotonic() - began) * STORM_RATE - (overlay.sent - sent), STORM_RATE / 10)
            batch = [script.popleft() for _ in range(min(int(due), len(script)))]
            rig.proxy.inject_pods(batch)
            overlay.sent += len(batch)

    def sample(stopped):
        for _ in ticks(1, stopped):
            due = min(time.monotonic() - began, stage.seconds) * STORM_RATE
            metrics = subject.metrics()
            # The rig's own updates are in the count too.
            real = rig.updates - updates
            read = stage.pod_events(metrics) - events - real
            samples.append((metrics.value("descheduler_queue_depth"), max(0, due - read)))

    nodes = rig.world.probe_nodes
    with rig.probes(nodes):
        stage.settle()
        events, updates, sent = stage.pod_events(subject.metrics()), rig.updates, overlay.sent
        began = time.monotonic()
        with background(replay), background(sample):
            for number, _ in zip(nodes, ticks(stage.seconds / len(nodes), threading.Event()), strict=False):
                reactions.append(rig.trial(subject, number, templates.TOLERATED_TAINT, 1)[0] * 1000)
        rate = (overlay.sent - sent) / (time.monotonic() - began)
    rig.proxy.inject_pods(script)
    third = max(1, len(samples) // 3)
    result = {
        "events_a_second": rate,
        "trials": len(reactions),
        "reaction_median_ms": statistics.median(reactions),
        "reaction_p99_ms": statistics.quantiles(reactions, n=100, method="inclusive")[98],
    }
    for name, series in zip(("queue_depth", "events_behind"), zip(*samples, strict=True), strict=True):
        result[f"{name}_first_third"] = statistics.mean(series[:third])
        result[f"{name}_last_third"] = statistics.mean(series[-third:])
    return result


def giant_workload(stage):
    """3,000 replicas with hostname anti-affinity and zone spread, breaking both rules."""
    size = stage.rig.world.size
    replicas = size * 3 // 5
    # One zone is full, and the last few replicas double up.
    numbers = sorted(range(size), key=lambda number: number % ZONES != 0)[: replicas - replicas // 100 - 1]
    numbers += numbers[: replicas - len(numbers)]
    rules = {
        "affinity": objects.anti_affinity("giant"),
        "topologySpreadConstraints": [objects.spread("giant")],
    }
    stage.overlay.add_pods(
        [
            templates.pod(f"giant-{index}", "default", "giant", node_name(number), **rules)
            for index, number in enumerate(numbers)
        ]
    )
    stage.churn(stage.overlay.replace, 50)


def node_joins(stage):
    """An empty node joins while a tenth of the nodes are overused, so it is a destination for many."""
    size = stage.rig.world.size
    stage.overlay.change_nodes(range(0, size, 10), _with_cpu(lambda _: 5000))
    stage.settle()
    stage.overlay.change_nodes([size], lambda number, node: None)
    stage.churn(stage.overlay.replace, 50)


def nodes_unready(stage):
    """A third of the nodes turn unready at once, and are tainted for it."""

    def fail(_, node):
        node["status"]["conditions"][0]["status"] = "Unknown"
        effects = ("NoSchedule", "NoExecute")
        node["spec"]["taints"] = [
            {"key": "node.kubernetes.io/unreachable", "effect": each} for each in effects
        ]

    stage.overlay.change_nodes(range(0, stage.rig.world.size, 3), fail)
    stage.churn(stage.overlay.replace, 50)


def full_cluster(stage):
    """nodeFit is on, no node has room, and 10,000 pods are on tainted nodes. Then room appears bit by bit."""
    world = stage.rig.world
    fill = _with_cpu(lambda number: sum(world.cpu(number, slot) for slot in range(SLOTS)) + 40)

    def fill_and_taint(number, node):
        fill(number, node)
        node["spec"]["taints"] = [taint("bench/drain")]

    stage.use_policy(evictor={"nodeFit": True})
    stage.overlay.change_nodes(range(world.size), fill)
    stage.overlay.change_nodes(range(0, world.size, 15), fill_and_taint)
    stage.settle()
    held = stage.subject.metrics().value("descheduler_held_pods")
    stage.churn(stage.overlay.remove, 10)
    return {"held_before_room_appears": held}


def deviation(stage):
    """Thresholds relative to the mean, which moves with each of 200 replacements a second."""
    margins = dict.fromkeys(("cpu", "memory", "pods"), 10)
    utilization = {"useDeviationThresholds": True, "thresholds": margins, "targetThresholds": margins}
    stage.use_policy(utilization=utilization)

    def enlarge(_, node):
        node["status"]["allocatable"] = {"cpu": "32", "memory": "128Gi", "pods": "440"}

    size = stage.rig.world.size
    stage.overlay.change_nodes(range(1, size, 10), _with_cpu(lambda _: 5000))
    stage.overlay.change_nodes(range(2, size, 10), enlarge)
    stage.churn(stage.overlay.replace, 200)


def planners(stage):
    """Room is sought for 50 large pods, then nodes are emptied, while other nodes are really tainted."""
    rig, world, subject, figures = stage.rig, stage.rig.world, stage.subject, {}
    nodes = iter(world.probe_nodes)

    def reactions(name):
        times, count = [], len(world.probe_nodes) // 4
        with background(churn):
            for _ in itertools.islice(ticks(stage.seconds / count, threading.Event()), count):
                times.append(rig.trial(subject, next(nodes), templates.TOLERATED_TAINT, 1)[0] * 1000)
        figures[f"reaction_median_ms_{name}"] = statistics.median(times)
        figures[f"reaction_p90_ms_{name}"] = statistics.quantiles(times, n=10)[-1]
        figures[f"reaction_worst_ms_{name}"] = max(times)

    def churn(stopped):
        for _ in ticks(0.1, stopped):
            stage.overlay.send("pods", stage.overlay.replace(stage.overlay.some_place()))

    def use(*plugins):
        stage.load_policy(planners_policy(*plugins), settle=False)

    def soft_tainted():
        return any(node["spec"].get("taints") for node in rig.api.list("/api/v1/nodes", resourceVersion=0))

    with rig.probes(world.probe_nodes):
        use()
        stage.settle()
        reactions("at_rest")
        use({"MakeRoomForPendingPods": {"for": "0s"}})
        pods, arrived = large_pods(time.time()), time.time()
        stage.overlay.add_pods(pods)
        reactions("making_room")
        figures["pods_made_room_for"] = len(subject.logs(MAKING_ROOM))
        figures["first_room_after_s"] = _seconds_to_room(subject, arrived)
        stage.overlay.remove_pods("default")
        probed = ",".join(map(node_name, world.probe_nodes))
        use({"ConsolidateNodes": {"nodeSelector": f"{HOSTNAME} notin ({probed})"}})
        began = time.time()
        reactions("consolidating")
        with background(churn):
            subject.until(
                lambda: subject.logs("Holding pod", strategy="ConsolidateNodes"), "a choice", interval=1
            )
        reactions("tainting")
        with background(churn):
            evictions = partial(subject.logs, "Evicted pod", strategy="ConsolidateNodes")
            first = subject.until(evictions, "the first node to be emptied", interval=2)[0]["ts"] / 1000
        chosen = subject.logs("Node is to be emptied")
        figures["search_s"] = chosen[0]["ts"] / 1000 - began
        figures["first_eviction_after_for_s"] = first - began - PLANNERS_WAIT
        figures["nodes_chosen"] = len(chosen)
        use()
        subject.until(lambda: not soft_tainted(), "our taints to go", interval=5)
    return figures


def planners_policy(*plugins):
    # Every node runs a Job's pod, which would keep it from being emptied.
    settings = {"guards": {"settle": f"{PLANNERS_WAIT}s", "jobs": False}, "moves": {"steer": True}}
    return objects.policy("RemovePodsViolatingNodeTaints", *plugins, **settings)


def large_pods(now):
    """50 pods that fit on no node. At 5,000 nodes, five moves or fewer make room for each."""
    pods = (templates.pod(f"large-{i}", "default", f"large-{i}", None, cpu=5800 + i) for i in range(50))
    return [unschedulable(pod, now - 3600) for pod in pods]


def _seconds_to_room(subject, arrived):
    """The seconds until the log first says that room is being made. The search may outlast the taints."""
    deadline = time.monotonic() + ROOM_PATIENCE
    subject.until(lambda: subject.logs(MAKING_ROOM) or time.monotonic() > deadline, "room", interval=1)
    if lines := subject.logs(MAKING_ROOM):
        return lines[0]["ts"] / 1000 - arrived
    return f"over {time.time() - arrived:.0f}"


def team_policies(stage):
    """300 teams have a policy. Then 30 namespaces appear, and nodes are really tainted."""
    rig, subject = stage.rig, stage.subject
    teams, reactions = rig.world.size * 3 // 50, []
    rules = "RemovePodsViolatingInterPodAntiAffinity", "RemovePodsViolatingNodeTaints", "RemoveDuplicates"
    spec = {key: value for key, value in objects.profile(*rules).items() if key != "name"}
    kind = {"apiVersion": f"{crd.GROUP}/v1alpha1", "kind": "DeschedulingPolicy"}
    loads, nodes = len(subject.logs("Policy loaded")), rig.world.probe_nodes[:30]
    rig.api.add(CRD)
    subject.until(lambda: rig.proxy.watching(crd.PLURAL), "the watch on policies")
    for number in range(teams):
        rig.api.add(kind | {"metadata": {"namespace": f"team-{number}", "name": "own"}, "spec": spec})
    subject.until(lambda: len(subject.logs("Policy loaded")) >= loads + teams, "the policies", interval=0.5)
    with rig.probes(nodes):
        stage.settle()
        cpu, namespaces = subject.cpu_seconds(), [objects.namespace(f"new-{each}") for each in nodes]
        for namespace, number in zip(namespaces, nodes, strict=True):
            stage.overlay.send("namespaces", [("ADDED", namespace)])
            reactions.append(rig.trial(subject, number, templates.TOLERATED_TAINT, 1)[0] * 1000)
            time.sleep(0.1)
        stage.settle()
        cpu = subject.cpu_seconds() - cpu
    stage.overlay.send("namespaces", [("DELETED", each) for each in namespaces])
    rig.api.delete(path_of(CRD))
    subject.until(lambda: not rig.proxy.watching(crd.PLURAL), "the policies to go")
    return {
        "cpu_seconds_for_namespaces_and_taints": cpu,
        "reaction_median_ms": statistics.median(reactions),
        "reaction_worst_ms": max(reactions),
    }


def shared_labels(stage):
    """One namespace has 1,000 workloads, whose spread rules' selectors all share a label."""
    pods, size = [], stage.rig.world.size
    for number in range(size // 5 * ZONES):
        app = f"chart-{number // ZONES}"
        labels = {COMPONENT: "server", NAME: app}
        rule = objects.spread(app) | {"labelSelector": {"matchLabels": labels}}
        pod = templates.pod(
            f"{app}-{number}", "default", app, node_name(number), topologySpreadConstraints=[rule]
        )
        pod["metadata"]["labels"] |= labels
        pods.append(pod)
    stage.overlay.add_pods(pods)


def pending_jobs(stage):
    """5,000 Jobs each have a Pending pod, while nodeFit judges the pods of 10 tainted nodes."""
    world = stage.rig.world
    stage.use_policy(evictor={"nodeFit": True})
    jobs = (templates.pod(f"queued-{i}", "default", f"queued-{i}", None, cpu=9000) for i in range(world.size))
    stage.overlay.add_pods([unschedulable(templates.owned_by("Job", pod), time.time()) for pod in jobs])
    drain = [taint("bench/drain")]
    stage.overlay.change_nodes(world.other_nodes[::500], lambda _, node: node["spec"].update(taints=drain))


def held_duplicates(stage):
    """500 workloads of one namespace are doubled up and held. Then 500 other pods appear in it."""
    count, subject = stage.rig.world.size // 10, stage.subject
    pods = [
        templates.pod(f"doubled-{number}-{index}", "default", f"doubled-{number}", node_name(number))
        for number in range(count)
        for index in range(2)
    ]
    budget = objects.pdb("doubled", maxUnavailable=0) | {"status": {"disruptionsAllowed": 0}}
    budget["spec"]["selector"] = {"matchLabels": {"team": "default"}}
    stage.overlay.send("poddisruptionbudgets", [("ADDED", budget)])
    stage.overlay.add_pods(pods)
    subject.until(
        lambda: subject.metrics().value("descheduler_held_pods") >= count, "the holds", interval=0.5
    )
    stage.settle()
    cpu = subject.cpu_seconds()
    for number, _ in zip(range(count), ticks(0.02, threading.Event()), strict=False):
        name = f"other-{number}"
        stage.overlay.add_pods([templates.pod(name, "default", name, node_name(number))])
    stage.settle()
    cpu = subject.cpu_seconds() - cpu
    stage.overlay.remove_pods("default")
    stage.overlay.send("poddisruptionbudgets", [("DELETED", budget)])
    return {"cpu_seconds_for_other_pods": cpu}


def relist(stage):
    """Every watch expires."""
    seconds = stage.rig.relist(stage.subject)
    stage.overlay.forget()
    return {"relist_s": seconds}


def soak(stage):
    """Replaces a million pods for each 60 of --seconds, with their workloads, nodes and namespaces."""
    overlay, subject, memory = stage.overlay, stage.subject, {}
    stage.load_policy(turnover.turnover_policy())
    living, per_round = [], 100 * turnover.NODES
    tenth = max(1, round(SOAK_RATE * stage.seconds / per_round / 10))
    for number in range(1, 10 * tenth + 1):
        namespace, nodes, pods = turnover.round_of(number, workloads=100)
        overlay.send("namespaces", [("ADDED", namespace)])
        overlay.send("nodes", [("ADDED", node) for node in nodes])
        overlay.add_pods(pods)
        living.append((namespace, nodes, pods))
        # Old enough that its evictions have been sent.
        if len(living) > 3:
            overlay.add_pods([turnover.returned(pod) for pod in overlay.gone(living[-3][2])])
            namespace, nodes, _ = living.pop(0)
            overlay.remove_pods(namespace["metadata"]["name"])
            overlay.send("nodes", [("DELETED", node) for node in nodes])
            overlay.send("namespaces", [("DELETED", namespace)])
        if number % tenth == 0:
            memory[f"mib_after_{number * per_round}_pods"] = subject.memory_mib()
    series = len(subject.metrics().series("descheduler_pods_evicted_total"))
    return memory | {"backoffs": len(subject.logs("Backing off")), "eviction_series": series}


def unique_specs(stage):
    """Every pod gets labels, requests and tolerations of its own. Nothing undoes it, so it goes last."""

    def event(index, place):
        pod = stage.overlay.pod(place)
        pod["metadata"]["labels"]["replica"] = str(index)
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = str((256 << 20) + index)
        pod["spec"]["tolerations"].append({"key": f"own-{index}", "operator": "Exists"})
        return "MODIFIED", pod

    stage.overlay.send("pods", (event(*each) for each in enumerate(stage.rig.world.places())))


def _with_cpu(millicores):
    def change(number, node):
        node["status"]["allocatable"]["cpu"] = f"{millicores(number)}m"

    return change


SHAPES = {
    shape.__name__.replace("_", "-"): shape
    for shape in (
        storm,
        giant_workload,
        node_joins,
        nodes_unready,
        full_cluster,
        deviation,
        team_policies,
        shared_labels,
        pending_jobs,
        held_duplicates,
        planners,
        relist,
        soak,
        unique_specs,
    )
}
