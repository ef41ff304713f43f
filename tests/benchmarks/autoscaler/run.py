"""One run of the autoscaler on one cluster, alone or beside our controller."""

import shutil
import time
from contextlib import ExitStack
from typing import NamedTuple

from reconciler.sandbox import SandboxError, path_of
from reconciler.sandbox.objects import deployment
from tests.benchmarks.autoscaler import program
from tests.benchmarks.autoscaler.cases import PLACEHOLDER
from tests.benchmarks.autoscaler.clock import MIN_NODE_AGE, MOVE_TIMEOUT, RECHECK, UNNEEDED
from tests.benchmarks.autoscaler.observer import Observer
from tests.benchmarks.subject import Subject
from tests.support.autoscaler import STATUS, config_map, start_apps
from tests.support.cluster import Cluster, ignoring
from tests.support.wait import wait_until

LONGEST_RUN = 200  # These are the clock's minutes, from the last change of the load.
MARGIN = 5  # These are real seconds.


class Arm(NamedTuple):
    """The autoscaler's extra flags, and the policy of our controller if that runs beside it."""

    flags: tuple[str, ...] = ()
    policy: dict | None = None


def schedule(sandbox, case):
    """Let the real scheduler place the apps, one after another. Returns the nodes of each app's pods."""
    with ExitStack() as stack:
        cluster = Cluster(sandbox)
        stack.callback(cluster.reset)
        cluster.create(PLACEHOLDER, *program.nodes_of(case.groups))
        return {app.name: _schedule_app(cluster, app) for app in case.apps}


def measure(sandbox, path, case, placement, arm, clock, logs=None):
    """Start from this placement, and return the figures at rest. `logs` begins the names of kept logs."""
    with ExitStack() as stack:
        cluster = Cluster(sandbox)
        stack.callback(cluster.reset)
        cluster.create(PLACEHOLDER)
        start_apps(cluster, case.apps, placement)
        cluster.create(*program.nodes_of(case.groups))
        programs = {}
        if arm.policy:
            time.sleep(clock.seconds(MIN_NODE_AGE))  # Otherwise only the autoscaler could act at first.
        seen = Observer(stack, cluster, case.apps)
        flags = *clock.autoscaler_flags(), *arm.flags
        programs["autoscaler"] = stack.enter_context(program.running(cluster, path, case.groups, *flags))
        wait_until(lambda: _has_reported(cluster), "the autoscaler's first status", 120, interval=0.1)
        if arm.policy:
            ours = stack.enter_context(
                Subject(sandbox, None, clock.policy(arm.policy), ours=clock.controller())
            )
            programs["ours"] = ours.process, ours.log_file
            ours.until(lambda: ours.logs("Synced"), "the controller's first lists", interval=0.1)
        if logs:
            for name, (_, log) in programs.items():
                stack.callback(shutil.copy, log, f"{logs}-{name}.log")
        _change_load(cluster, seen, case, clock)
        rest = _wait_for_rest(seen, programs, clock, MOVE_TIMEOUT if arm.policy else RECHECK)
        return (
            _what_is_left(cluster)
            | seen.figures()
            | {
                "came_to_rest": int(rest),
                "our_cpu_seconds": round(ours.cpu_seconds()) if arm.policy else 0,
            }
        )


def _deployment(app):
    return deployment(app.name, app.replicas, **app.template())


def _schedule_app(cluster, app):
    cluster.create(_deployment(app))

    def was_tried():
        pods = cluster.pods(app.name)
        return sum(bool(pod["status"].get("conditions")) for pod in pods) == app.replicas and pods

    pods = wait_until(was_tried, f"the scheduler to try {app.name}", 120, interval=0.05)
    return sorted(pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"])


def _has_reported(cluster):
    with ignoring(404):
        return "nodeGroups" in cluster.api.get(path_of(config_map(STATUS))).get("data", {}).get("status", "")


def _change_load(cluster, seen, case, clock):
    apps, before = [app for app in case.apps if app.replicas > 1], 1
    for after, factor in case.changes:
        time.sleep(clock.seconds(after))
        seen.expect({app.name: app.replicas * (factor - before) for app in apps})
        for app in apps:
            cluster.api.patch(path_of(_deployment(app)), {"spec": {"replicas": app.replicas * factor}})
        before = factor


def _wait_for_rest(seen, programs, clock, quiet):
    """Wait until no pod, node or taint has come or gone for `quiet` minutes, and say if that happened."""
    began = time.monotonic()
    while time.monotonic() < began + clock.seconds(LONGEST_RUN):
        for name, (process, log) in programs.items():
            if process.poll() is not None:
                raise SandboxError(f"{name} exited. Its log ends:\n{log.read_text()[-3000:]}")
        needed = MARGIN + clock.seconds(quiet + UNNEEDED if seen.has_candidates() else quiet)
        if time.monotonic() > max(began, seen.changed_at) + needed:
            return True
        time.sleep(0.5)
    return False


def _what_is_left(cluster):
    nodes, pods = cluster.api.list("/api/v1/nodes"), cluster.pods()
    names = {node["metadata"]["name"] for node in nodes}
    return {
        "nodes": len(nodes),
        "cores": sum(int(node["status"]["capacity"]["cpu"]) for node in nodes),
        "empty": len(names - {pod["spec"].get("nodeName") for pod in pods}),
        # A pod that is bound to a removed node does not run either.
        "pending": sum(pod["spec"].get("nodeName") not in names for pod in pods),
    }
