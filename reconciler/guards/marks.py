"""What owners of pods, namespaces and nodes have asked for: opt-outs, profiles and windows."""

from collections.abc import Iterable, Iterator

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.marks import EVICT, PROFILE, WINDOW
from reconciler.model.pods import Pod
from reconciler.settings.profile import Profile, Settings
from reconciler.settings.windows import Window, next_opening, read_annotation

GUARD = "mark"
BAD_WINDOW = "unreadableWindow"


def _opt_out(who: str, *wakes: Topic) -> Hold:
    return Hold(GUARD, f'{who} is marked {EVICT}: "false"', "removing the mark", wakes=wakes)


def mark_holds(pod: Pod, store: Store, profile: Profile, settings: Settings) -> Iterator[Hold]:
    marks = pod.template.marks
    if pod.template.unreadable:
        yield Hold("unreadable", f"it cannot be understood: {pod.template.unreadable}", "a change to the pod")
    if marks.opted_out:
        yield _opt_out("the pod")
    namespace, changes = store.namespaces.get(pod.namespace), topics.about("namespace", pod.namespace)
    if namespace is None:
        yield Hold("namespace", "its namespace has not been seen", "seeing the namespace", wakes=(changes,))
    elif namespace.opted_out:
        yield _opt_out("its namespace", changes)
    elif namespace.terminating:
        yield Hold("namespace", "its namespace is being deleted", "nothing", wakes=(changes,))
    if (node := store.nodes.get(pod.node)) and node.opted_out:
        yield _opt_out("its node", topics.about("node", pod.node))
    if marks.autoscaler and settings.guards.honor_autoscaler_marks and not pod.status.finished:
        yield Hold(GUARD, f"it is marked {marks.autoscaler}", "removing the mark")
    if marks.profile is not None and not _names(marks.profile.strip(), profile):
        yield Hold(GUARD, f"it is left to the profile {marks.profile[:100]!r}", f"changing {PROFILE}")


def _names(name: str, profile: Profile) -> bool:
    return profile.name == name or (profile.team is not None and profile.name == f"{profile.team}/{name}")


def window_holds(pod: Pod, store: Store, profile: Profile, settings: Settings, now: float) -> Iterator[Hold]:
    """Every level that has windows must have one open."""
    yield from _shut("the policy", settings.windows, now, blanket=True)
    yield from _shut("the profile", profile.windows, now, blanket=True)
    namespace = store.namespaces.get(pod.namespace)
    if namespace and namespace.window is not None:
        yield from _annotated(
            "its namespace", namespace.window, now, topics.about("namespace", pod.namespace)
        )
    if pod.template.marks.window is not None:
        yield from _annotated("the pod", pod.template.marks.window, now)


def _annotated(whose: str, source: str, now: float, *wakes: Topic) -> Iterator[Hold]:
    windows = read_annotation(source)
    if isinstance(windows, str):
        why = f"the window of {whose} cannot be read, so it stays shut: {windows}"
        yield Hold(BAD_WINDOW, why, f"mending {WINDOW}", wakes=wakes)
    else:
        yield from _shut(whose, windows, now, *wakes)


def _shut(
    whose: str, windows: Iterable[Window], now: float, *wakes: Topic, blanket: bool = False
) -> Iterator[Hold]:
    if opening := next_opening(windows, now):
        lifted_by = f"its opening at {show_time(opening)}"
        yield Hold("window", f"the window of {whose} is shut", lifted_by, opening, wakes, blanket)
