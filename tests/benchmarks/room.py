"""How many queued jobs start in seeded GPU fleets under the real scheduler, and with how many moves."""

import math
import shutil
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial

import click

from reconciler.sandbox import Follower, Sandbox, path_of
from reconciler.sandbox.objects import is_ready
from reconciler.testing.objects import policy
from tests.benchmarks import optimum
from tests.benchmarks.devices import in_parallel
from tests.benchmarks.subject import PATIENCE, Subject
from tests.support import devices, fleets
from tests.support.cluster import Cluster
from tests.support.controller import RUN
from tests.support.moves import written
from tests.support.wait import wait_until

MODES = {"resource": False, "claim": True}
# Rest is this many seconds without a change. The longer wait applies while something is unfinished, and
# outlasts the longest backoff of the scheduler and the first of a Job.
QUIET, LONG_QUIET = 3, 15
LONGEST_RUN = 180
MOST_UNAVAILABLE = 0.25  # This is the default of guards.maxUnavailable.

PEER_CYCLES = 5
PEER_CYCLE_ENDED = "Number of evictions/requests"
# The peer empties the nodes on which at most half of the GPUs are taken. It cannot count claimed GPUs, so
# for those it gets the share of CPU that picks the same nodes.
PEER_THRESHOLDS = {"resource": {fleets.GPU: 55}, "claim": {"cpu": 35}}

WORST_OF = "worst_pdb_breach", "worst_availability_breach"  # The other figures add up over the fleets.


def measure(seeds, programs, release=None, keep_logs=None):
    """Yield (name, each seed's figures) for each program and mode. `programs` maps names to peers' paths."""
    subjects = {name: (peer, RUN) for name, peer in programs.items()}
    subjects |= {"release": (None, (release, "run"))} if release else {}
    with Sandbox() as sandbox:
        for name, (peer, ours) in subjects.items():
            for mode in MODES:
                runs = {}
                for seed in seeds:
                    log = keep_logs and keep_logs / f"{name}-{mode}-{seed}.log"
                    runs[seed] = _run(sandbox, fleets.generate(seed), mode, peer, ours, log)
                    click.echo(f"{name} by {mode}, seed {seed}: {runs[seed]}", err=True)
                yield f"{name} by {mode}", runs


def totals(runs):
    """The figures of all fleets together, and their ratios to both optima."""
    figures = {
        figure: (max if figure in WORST_OF else sum)(run[figure] for run in runs.values())
        for figure in next(iter(runs.values()))
    }
    anyway = figures["jobs_with_no_move"]
    for best in ("any_jobs", "in_order"):
        jobs, moves = figures[f"{best}_jobs"], figures[f"{best}_moves"]
        figures[f"share_of_{best}"] = _ratio(figures["jobs"], jobs)
        figures[f"share_of_{best}_that_need_moves"] = _ratio(figures["jobs"] - anyway, jobs - anyway)
        figures[f"moves_over_{best}"] = _ratio(figures["moves"], moves)
    figures["moves_over_fewest_for_same_jobs"] = _ratio(figures["moves"], figures["fewest_for_same_jobs"])
    return {"fleets": len(runs)} | figures


def row(run):
    """One fleet's figures, short enough for a line. A pair is the jobs started and the moves."""
    return {
        "free GPUs": run["free_gpus"],
        "queued jobs": run["queued_jobs"],
        "any jobs": f"{run['any_jobs_jobs']}/{run['any_jobs_moves']}",
        "in order": f"{run['in_order_jobs']}/{run['in_order_moves']}",
        "no move": run["jobs_with_no_move"],
        "result": f"{run['jobs']}/{run['moves']}",
        "Jobs stopped": run["running_jobs_stopped"],
        "half gangs": run["half_gangs_on_cleared_nodes"],
        "breach": max(run[figure] for figure in WORST_OF),
        "pods down": run["pods_left_down"],
        "taints": run["taints_left"],
        "seconds": run["seconds"],
    }


def _ratio(part, whole):
    return part / whole if whole else ""


def _run(sandbox, fleet, mode, peer, ours, log):
    with ExitStack() as stack:
        cluster = Cluster(sandbox)
        stack.callback(cluster.reset)
        seen = Observer(stack, cluster.api, fleet)
        _build(cluster, seen, fleet, MODES[mode])
        _enqueue(cluster, seen, fleet, MODES[mode])
        figures = _optima(fleet) | {"jobs_with_no_move": len(seen.started())}
        seen.most_down.clear()
        rules = policy({"HighNodeUtilization": {"thresholds": PEER_THRESHOLDS[mode]}})
        flags = ("--descheduling-interval=1s", "--v=1") if peer else ()
        with Subject(sandbox, peer, rules if peer else fleets.MAKE_ROOM, *flags, ours=ours) as subject:
            if log:
                stack.callback(shutil.copy, subject.log_file, log)
            rest = _wait_for_peer(subject, seen) if peer else _wait_for_ours(subject, seen)
            return figures | _outcome(cluster, seen, fleet) | rest


def _optima(fleet):
    figures = {"free_gpus": fleet.free_gpus, "queued_jobs": len(fleet.queue)}
    for solve in (optimum.any_jobs, optimum.in_order):
        best = solve(fleet)
        figures |= {f"{solve.__name__}_jobs": best.jobs, f"{solve.__name__}_moves": best.moves}
    return figures


def _wait_for_ours(subject, seen):
    subject.until(lambda: subject.logs("Synced"), "the controller's first lists", interval=0.05)
    return _wait_for_rest(subject.until, seen, time.monotonic())


def _wait_for_peer(subject, seen):
    def has_run():
        return subject.output.count(PEER_CYCLE_ENDED) >= PEER_CYCLES

    subject.until(has_run, f"{PEER_CYCLES} cycles", interval=0.05, patience=LONGEST_RUN)
    subject.process.kill()
    return _wait_for_rest(partial(wait_until, timeout=PATIENCE), seen, subject.started)


def _wait_for_rest(until, seen, began):
    """Wait for rest, and return the seconds from `began` to the last change."""

    def is_at_rest():
        quiet = time.monotonic() - max(began, seen.changed_at)
        # A controller rests after a long review, so its first move can come late on a slow machine.
        return quiet > (LONG_QUIET if seen.is_unfinished() or seen.changed_at < began else QUIET)

    until(lambda: is_at_rest() or time.monotonic() > began + LONGEST_RUN, "rest", interval=0.1)
    return {"seconds": max(0.0, seen.changed_at - began), "came_to_rest": int(is_at_rest())}


def _outcome(cluster, seen, fleet):
    evictions, started = cluster.recorder.evictions, seen.started()
    cleared, moved = {each.node for each in evictions}, Counter(each.labels["app"] for each in evictions)
    halves = [nodes[0] for each in fleet.queue if 0 < len(nodes := seen.nodes_of(each.name)) < each.members]
    over_pdb = (seen.most_down[each.name] - 1 for each in fleet.models if each.has_pdb)
    over_share = (
        seen.most_down[each.name] - math.ceil(MOST_UNAVAILABLE * len(each.nodes)) for each in fleet.models
    )
    return {
        "jobs": len(started),
        "moves": len(evictions),
        # A program that has left pods down may have started jobs that the solver cannot.
        "fewest_for_same_jobs": optimum.fewest_moves(fleet, sum(each.members for each in started)) or 0,
        "moves_of_lone_replicas": sum(moved[each.name] for each in fleet.models if len(each.nodes) == 1),
        "running_jobs_stopped": sum(each.name in moved for each in (*fleet.jobs, *fleet.queue)),
        "half_gangs": len(halves),
        "half_gangs_on_cleared_nodes": len(cleared.intersection(halves)),
        "worst_pdb_breach": max([0, *over_pdb]),
        "worst_availability_breach": max([0, *over_share]),
        "pods_left_down": seen.pods_down(),
        "taints_left": len(seen.tainted | set(written(cluster))),
    }


def _build(cluster, seen, fleet, by_claim):
    """Start the fleet's pods where it has them. They are bound here, before the scheduler has any nodes."""
    api = cluster.api
    in_parallel(api.add, fleets.claim_templates() if by_claim else ())
    in_parallel(api.add, fleets.owners(fleet, by_claim))

    def made(workload):
        pods = seen.pods_of(workload.name)
        have_claims = not by_claim or all(each["status"].get("resourceClaimStatuses") for each in pods)
        return len(pods) == len(workload.nodes) and have_claims

    def bind(place):
        workload, index, node, gpus = place
        pod = seen.pods_of(workload.name)[index]
        if by_claim:
            _allocate(api, pod, node, gpus)
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": node}}
        api.create(f"{path_of(pod)}/binding", binding)

    def budgets_are_open():
        budgets = api.list("/apis/policy/v1/poddisruptionbudgets")
        return all(each["status"]["disruptionsAllowed"] for each in budgets)

    wait_until(lambda: all(map(made, fleet.workloads)), "the fleet's pods", 120, interval=0.05)
    in_parallel(bind, fleets.places(fleet))
    wait_until(lambda: not seen.pods_down() and budgets_are_open(), "the fleet to be ready", 120, 0.05)
    in_parallel(api.add, fleets.nodes(by_claim))


def _allocate(api, pod, node, gpus):
    """Give the pod's claim these devices, as the scheduler would."""
    [made] = pod["status"]["resourceClaimStatuses"]
    path = path_of(devices.resource_claim(made["resourceClaimName"]))
    # The control plane frees the devices of a pod that has gone only if the claim has this finalizer.
    api.patch(path, {"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}})
    api.patch(f"{path}/status", devices.allocated({}, node, gpus, pod))


def _enqueue(cluster, seen, fleet, by_claim):
    """Create the queue's Jobs one at a time, so that the scheduler tries them in order."""

    def was_tried(queued):
        conditions = [each["status"].get("conditions", ()) for each in seen.pods_of(queued.name)]
        return len(conditions) == queued.members and all(conditions)

    for queued in fleet.queue:
        cluster.api.add(fleets.queued_job(queued, by_claim))
        wait_until(lambda queued=queued: was_tried(queued), f"the scheduler to try {queued.name}", 60)
    wait_until(lambda: not seen.is_unfinished(), "the jobs that need no move to start", 60)


class Observer:
    """Follows a fleet's pods and nodes on watches of its own, so that no figure rests on a program's word."""

    def __init__(self, stack, api, fleet):
        self._fleet, self._lock = fleet, threading.RLock()
        self._sizes = {each.name: len(each.nodes) for each in fleet.workloads}
        self._pods = defaultdict(dict)  # They are kept by workload, and then by name.
        self.most_down = Counter()  # This has the most pods that each workload has lacked at one time.
        self.tainted = frozenset()
        self.changed_at = 0.0
        stack.callback(Follower(api, "/api/v1/pods", self._note_pod).stop)
        stack.callback(Follower(api, "/api/v1/nodes", self._note_node).stop)

    def pods_of(self, workload):
        with self._lock:
            return [pod for _, pod in sorted(self._pods[workload].items())]

    def nodes_of(self, workload):
        """The nodes of a workload's pods that are bound and not terminating."""
        return [node for node, _, leaving in map(_state, self.pods_of(workload)) if node and not leaving]

    def started(self):
        """The queued jobs of which every member is bound."""
        return [each for each in self._fleet.queue if len(self.nodes_of(each.name)) == each.members]

    def pods_down(self):
        return sum(map(self._down, self._sizes))

    def is_unfinished(self):
        """Whether a node is tainted, a pod is down or terminating, or a job waits beside an empty node."""
        with self._lock:
            states = [_state(pod) for pods in self._pods.values() for pod in pods.values()]
        nodes = {node for node, _, _ in states}
        is_changing = any(node and not ready for node, ready, _ in states)
        could_start = None in nodes and not nodes.issuperset(fleets.NODES)
        return bool(self.tainted or self.pods_down() or is_changing or could_start)

    def _down(self, workload):
        return max(0, self._sizes.get(workload, 0) - sum(map(is_ready, self.pods_of(workload))))

    def _note_pod(self, change, pod):
        workload, name = pod["metadata"]["labels"]["app"], pod["metadata"]["name"]
        with self._lock:
            pods = self._pods[workload]
            if change == "DELETED" or name not in pods or _state(pods[name]) != _state(pod):
                self.changed_at = time.monotonic()
            pods[name] = {"apiVersion": "v1", "kind": "Pod"} | pod
            if change == "DELETED":
                del pods[name]
            self.most_down[workload] = max(self.most_down[workload], self._down(workload))

    def _note_node(self, _, node):
        name = node["metadata"]["name"]
        if bool(node["spec"].get("taints")) != (name in self.tainted):
            self.tainted, self.changed_at = self.tainted ^ {name}, time.monotonic()


def _state(pod):
    """The pod's node, whether it is ready, and whether it is terminating."""
    return pod["spec"].get("nodeName"), is_ready(pod), "deletionTimestamp" in pod["metadata"]
