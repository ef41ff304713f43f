"""What owners of pods, namespaces and nodes have asked for: opt-outs and profiles."""

import math
from collections.abc import Iterator

from reconciler.cluster.wakeups import Always, NamespaceChanged, NodeChanged, Until, Wake
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration
from reconciler.model.marks import DO_NOT_DISRUPT, EVICT, PROFILE
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.settings.profile import Profile

GUARD = "mark"

_ITS_POD = (Always.POD_CHANGE,)


def _opt_out(who: str, wake: Wake) -> Hold:
    return Hold(GUARD, f'{who} is marked {EVICT}: "false"', "removing the mark", (wake,))


def mark_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod, marks = request.pod, request.pod.template.marks
    if pod.template.unreadable:
        why = f"it cannot be understood: {pod.template.unreadable}"
        yield Hold("unreadable", why, "a change to the pod", _ITS_POD)
    namespace, changes = context.cluster.namespaces.get(pod.namespace), NamespaceChanged(pod.namespace)
    if namespace is None:
        yield Hold("namespace", "its namespace has not been seen", "seeing the namespace", (changes,))
    elif namespace.opted_out:
        yield _opt_out("its namespace", changes)
    elif namespace.terminating:
        yield Hold("namespace", "its namespace is being deleted", "nothing", (changes,))
    yield from opt_out_holds(context, pod, request.now)
    if context.args.takes_all_pods():
        return
    if marks.profile is not None and not _is_name_of(marks.profile.strip(), context.profile):
        yield Hold(
            GUARD, f"it is left to the profile {marks.profile[:100]!r}", f"changing {PROFILE}", _ITS_POD
        )


def opt_out_holds(context: GuardContext, pod: Pod, now: float) -> Iterator[Hold]:
    """The marks on the pod and its node that ask for it not to be disturbed."""
    if pod.template.marks.opted_out:
        yield _opt_out("the pod", Always.POD_CHANGE)
    if (node := context.cluster.nodes.get(pod.node)) and node.opted_out:
        yield _opt_out("its node", NodeChanged(pod.node))
    if context.settings.guards.honor_autoscaler_marks and not pod.status.finished:
        yield from _autoscaler_holds(pod, node, now)


def _autoscaler_holds(pod: Pod, node: Node | None, now: float) -> Iterator[Hold]:
    marks = pod.template.marks
    if marks.autoscaler:
        yield Hold(GUARD, f"it is marked {marks.autoscaler}", "removing the mark", _ITS_POD)
    if marks.undisrupted_for > 0:
        until = math.inf if pod.started is None else pod.started + marks.undisrupted_for
        if now < until:
            why = f"it is marked {DO_NOT_DISRUPT} for {show_duration(marks.undisrupted_for)} from its start"
            lifted_by = "its start and then time, or removing the mark" if pod.started is None else "time"
            yield Hold(GUARD, why, lifted_by, (Until(until),))
    if node and node.keep_mark == DO_NOT_DISRUPT:
        yield Hold(
            GUARD, f"its node is marked {DO_NOT_DISRUPT}", "removing the mark", (NodeChanged(node.name),)
        )


def _is_name_of(name: str, profile: Profile) -> bool:
    return profile.name == name or (profile.team is not None and profile.name == f"{profile.team}/{name}")
