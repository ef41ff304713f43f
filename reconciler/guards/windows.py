"""Holds pods while a maintenance window is shut."""

from collections.abc import Iterable, Iterator

from reconciler.cluster.wakeups import Always, NamespaceChanged, Until, Wake
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.marks import WINDOW
from reconciler.model.pods import Pod
from reconciler.settings.windows import Window, next_opening, read_annotation

BAD_WINDOW = "unreadableWindow"


def window_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """A hold for each of the policy, profile, namespace and pod that has windows, and none open."""
    pod, now = request.pod, request.now
    yield from _shut("the policy", context.settings.windows, now, Always.POLICY_CHANGE)
    yield from _shut("the profile", context.profile.windows, now, Always.POLICY_CHANGE)
    namespace = context.cluster.namespaces.get(pod.namespace)
    if namespace and namespace.window is not None:
        yield from _annotated("its namespace", namespace.window, now, NamespaceChanged(pod.namespace))
    yield from pod_window_holds(pod, now)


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
