"""Works out which pod a ReplicaSet would delete if a released one were put back.

A ReplicaSet with a pod too many deletes one past PDBs and marks. It takes first a pod that has no node, then
one that has not started, then an unready one, and only then goes by deletion cost. A put-back must cost no
third pod, so the victim has to be the released pod, or one that was created after the release.
"""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.disruption.steps.release import short_name
from reconciler.disruption.steps.victim_mark import LOWEST_COST
from reconciler.model.marks import SIBLINGS
from reconciler.model.pods import TERMINATING, Pod
from reconciler.wire.pods import read_pod
from reconciler.wire.values import Raw, controller_of

_PHASES = {"Unknown": 1, "Running": 2}


class Surplus(NamedTuple):
    """What putting one pod back would lead to."""

    victim: Pod | None  # This pod is to get the lowest deletion cost first. It may be the released one.
    needs_mark: bool = False  # Without that cost, the ReplicaSet might take an older pod.
    third: Pod | None = None  # The ReplicaSet would delete this older pod, whatever the cost.
    has_stand_in: bool = False  # A new pod is ready, so the released one could be evicted instead.


def members(replica_set: Raw, pods: Iterable[Raw]) -> list[Pod]:
    """Those of the pods with its hash that the ReplicaSet counts, or is about to adopt."""
    name, uid = replica_set["metadata"]["name"], replica_set["metadata"]["uid"]

    def belongs(raw: Raw) -> bool:
        if controller := controller_of(raw):
            return bool(controller["uid"] == uid)
        return bool(raw["metadata"].get("generateName") == f"{name}-")

    own = map(read_pod, filter(belongs, pods))
    return [pod for pod in own if pod.presence is not TERMINATING and not pod.status.finished]


def surplus_after_put_back(raw: Raw, others: list[Pod], replicas: int) -> Surplus:
    """`raw` is the released pod. Its ReplicaSet has the members `others`, and wants `replicas`."""
    released = read_pod(raw)
    new = _created_since(raw, released, others)
    old = [pod for pod in others if pod not in new]
    if len(others) < replicas or not new:
        # A replacement may be on its way, or the ReplicaSet was scaled down and owes one of its older pods.
        return Surplus(None if wants_to_stay(released) else released)
    victim = min(new, key=lambda pod: (_progress(pod), wants_to_stay(pod), pod.created))
    if wants_to_stay(victim) and not wants_to_stay(released) and _progress(released) <= _progress(victim):
        victim = released
    first = min(_progress(victim), _progress(released))
    has_stand_in = all(pod.status.ready for pod in new)
    for pod in old:
        is_as_cheap = pod.template.marks.deletion_cost == LOWEST_COST
        if _progress(pod) < first or (_progress(pod) == first and (is_as_cheap or first < _progress(victim))):
            return Surplus(None, third=pod, has_stand_in=has_stand_in)
    return Surplus(victim, needs_mark=any(_progress(pod) == first for pod in old))


def wants_to_stay(pod: Pod) -> bool:
    marks = pod.template.marks
    return marks.opted_out or bool(marks.autoscaler)


def _created_since(raw: Raw, released: Pod, others: list[Pod]) -> list[Pod]:
    if (siblings := (raw["metadata"].get("annotations") or {}).get(SIBLINGS)) is not None:
        older = set(siblings.split())
        return [pod for pod in others if short_name(pod.name) not in older]
    # The first format of the undo record does not list the siblings.
    newest = max(others, key=lambda pod: (pod.created, not pod.status.ready), default=None)
    return [newest] if newest and newest.created >= released.created else []


def _progress(pod: Pod) -> tuple[bool, int, bool]:
    """How far the pod has got in starting. A ReplicaSet deletes the one that is furthest behind."""
    return bool(pod.node), _PHASES.get(pod.status.phase, 0), pod.status.ready
