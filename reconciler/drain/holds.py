"""Tells why a pod of a drain waits, and whether that will end."""

import re
from collections.abc import Collection

from reconciler.cluster.view import ClusterView
from reconciler.guards import backoff, last_replica, pdbs
from reconciler.guards.holds import Hold
from reconciler.guards.replicas import why_broken
from reconciler.guards.stalls import failure_of
from reconciler.model.pods import Pod

# These guards let a surge be tried again in time, but it would most likely fail again.
_AFTER_A_FAILED_SURGE = backoff.GUARD, last_replica.GUARD, pdbs.GUARD
_SETTING = re.compile(r"guards\.|moves\.")


def ends_by_itself(hold: Hold) -> bool:
    """Whether a drain waits for it. It also waits for a stalled workload, which a person may yet mend."""
    return hold.awaits_workload or (hold.until is not None and hold.guard not in _AFTER_A_FAILED_SURGE)


def remedy(hold: Hold) -> str:
    """What lifts the hold, without the settings of a policy, since a drain has none."""
    if hold.guard == last_replica.GUARD:
        return "a second ready replica, or --force"
    if not _SETTING.search(hold.lifted_by):
        return hold.lifted_by
    parts = re.split(r"[,;] (?:or )?", hold.lifted_by)
    return ", or ".join(part for part in parts if not _SETTING.search(part))


def broken_replica(cluster: ClusterView, pod: Pod, drained: Collection[str]) -> str | None:
    """Words for an unready pod of its workload or PDB, itself included, if none shows a sign of starting.

    Another pod that is only down with a drained node does not count, since the drain moves it.
    """
    found, templates = None, list(cluster.templates.by_workload[pod.template.workload])
    for pdb in cluster.pdbs_of(pod.template):
        templates += cluster.templates.selected(pdb.namespace, pdb.selector)
    for other in cluster.pods_of(dict.fromkeys(templates)):
        if other.status.ready or other.status.finished or other.leaving:
            continue
        is_moved = other.uid != pod.uid and other.node in drained and not failure_of(other)
        if not (why := why_broken(cluster, other)) or (is_moved and pod.status.ready):
            return None
        found = found or f"{other.name} {why}"
    return found


def why_terminating(cluster: ClusterView, pod: Pod) -> str:
    if pod.status.finished:
        return "it has exited, and a finalizer may be keeping it"
    if (node := cluster.nodes.get(pod.node)) and node.ready:
        return "it is terminating"
    return "it is terminating on a node that is not ready; see --skip-wait-for-delete-timeout"


def moved_by_another(pod: Pod) -> str:
    """The words for a pod that is leaving, though not by our doing."""
    record = pod.template.marks.released
    return f"{record.by or 'a descheduler'} has released it" if record else "its operator is moving it"
