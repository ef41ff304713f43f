"""Holds pods while a maintenance window is shut."""

from collections.abc import Iterable, Iterator

from reconciler.cluster.wakeups import Always, NamespaceChanged, Until, Wake
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold
from reconciler.guards.stalls import lasting
from reconciler.model.durations import show_time
from reconciler.model.marks import WINDOW
from reconciler.model.pods import Pod
from reconciler.settings.windows import Window, apart_until, next_opening, read_annotation

BAD_WINDOW = "unreadableWindow"
DAY = 86400
LEAST_APART = 7 * DAY  # Windows that were compared for less than this may yet meet on another weekday.


def window_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """A hold for each of the policy, profile, namespace and pod that has windows, and none open."""
    pod, now = request.pod, request.now
    if hold := _never_together(context, pod, now):
        yield hold
    yield from _shut("the policy", context.settings.windows, now, Always.POLICY_CHANGE)
    yield from _shut("the profile", context.profile.windows, now, Always.POLICY_CHANGE)
    namespace = context.cluster.namespaces.get(pod.namespace)
    if namespace and namespace.window is not None:
        yield from _annotated("its namespace", namespace.window, now, NamespaceChanged(pod.namespace))
    yield from pod_window_holds(pod, now)


def _never_together(context: GuardContext, pod: Pod, now: float) -> Hold | None:
    """The hold on a pod whose windows each open, but not at one time, as far ahead as we have looked."""
    lists = {"the policy": context.settings.windows, "the profile": context.profile.windows}
    namespace = context.cluster.namespaces.get(pod.namespace)
    annotations = {"its namespace": namespace and namespace.window, "the pod": pod.template.marks.window}
    for whose, source in annotations.items():
        if source and not isinstance(windows := read_annotation(source), str):
            lists[whose] = windows
    if len(lists := {whose: windows for whose, windows in lists.items() if windows}) < 2:
        return None
    until = apart_until(tuple(lists.values()), now // DAY * DAY)
    if until < now + LEAST_APART or not any(next_opening(each, until) for each in lists.values()):
        return None
    why = f"the windows of {' and '.join(lists)} are not open together before {show_time(until)}"
    for_all = lists.keys().isdisjoint(annotations)
    hold = Hold("window", why, "", (Until(until), NamespaceChanged(pod.namespace)), for_all)
    return lasting(hold, "windows that overlap")


def pod_window_holds(pod: Pod, now: float) -> Iterator[Hold]:
    if pod.template.marks.window is not None:
        yield from _annotated("the pod", pod.template.marks.window, now, Always.POD_CHANGE)


def is_open(annotation: str | None, now: float) -> bool:
    """Whether a window annotation, which may be absent, allows an eviction now."""
    return annotation is None or not any(_annotated("", annotation, now, Always.POD_CHANGE))


def _annotated(whose: str, source: str, now: float, edited: Wake) -> Iterator[Hold]:
    windows = read_annotation(source)
    if isinstance(windows, str):
        why = f"the window of {whose} cannot be read, so it stays shut: {windows}"
        yield Hold(BAD_WINDOW, why, f"mending {WINDOW}", (edited,))
    else:
        yield from _shut(whose, windows, now, edited)


def _shut(whose: str, windows: Iterable[Window], now: float, edited: Wake) -> Iterator[Hold]:
    if opening := next_opening(windows, now):
        why, lifted_by = f"the window of {whose} is shut", f"its opening at {show_time(opening)}"
        for_all = edited is Always.POLICY_CHANGE
        yield Hold("window", why, lifted_by, (Until(opening), edited), applies_to_all_pods=for_all)
