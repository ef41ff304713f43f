"""Holds pods while an operator has paused evictions."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import Always, NamespaceChanged, Until, Wakes
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.marks import PAUSED, PAUSED_UNTIL
from reconciler.model.objects import Pause
from reconciler.settings.profile import Profile, Settings

GUARD = "paused"
LONGEST_SHOWN = 256  # An annotation's text is cut to this many characters.


class PauseInForce(NamedTuple):
    """A pause, where it was asked for, and the hold that it puts on pods."""

    source: Literal["annotation", "policy", "profile"]
    profile: Profile | None  # It is None if the pause covers every profile.
    hold: Hold


def pause_holds(context: GuardContext, now: float) -> Iterator[Hold]:
    pauses = pauses_in_force(
        context.cluster, context.lease_namespace, context.settings, [context.profile], now
    )
    return (pause.hold for pause in pauses)


def pauses_in_force(
    cluster: ClusterView, lease_namespace: str, settings: Settings, profiles: Iterable[Profile], now: float
) -> Iterator[PauseInForce]:
    namespace = cluster.namespaces.get(lease_namespace)
    if namespace and (pause := namespace.pause) and pause.in_force(now):
        yield PauseInForce("annotation", None, _annotation_hold(lease_namespace, pause))
    if settings.paused:
        yield PauseInForce("policy", None, _policy_hold("the policy"))
    for profile in profiles:
        if profile.paused:
            yield PauseInForce("profile", profile, _policy_hold(f"the profile {profile.name!r}"))


def _annotation_hold(namespace: str, pause: Pause) -> Hold:
    why = f"evictions are paused by {PAUSED} on the namespace {namespace}: {pause.reason[:LONGEST_SHOWN]!r}"
    if pause.unreadable_until is not None:
        why += (
            f"; {PAUSED_UNTIL} cannot be read, so the pause has no end: "
            f"{pause.unreadable_until[:LONGEST_SHOWN]!r} is not a time like 2030-01-31T12:00:00Z"
        )
    wakes: Wakes = (NamespaceChanged(namespace),)
    lifted_by = "`reconciler resume`"
    if pause.until is not None:
        wakes = NamespaceChanged(namespace), Until(pause.until)
        lifted_by += f", or its end at {show_time(pause.until)}"
    return Hold(GUARD, why, lifted_by, wakes, applies_to_all_pods=True)


def _policy_hold(what: str) -> Hold:
    lifted_by = "taking `paused: true` out of it"
    return Hold(GUARD, f"{what} is paused", lifted_by, (Always.POLICY_CHANGE,), applies_to_all_pods=True)
