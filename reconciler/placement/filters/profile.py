"""What the profile of a pod's scheduler does to the hard rules."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import AnyNodeChanged, WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.schedulers import (
    DEVICES,
    POD_AFFINITY,
    SPREAD,
    VOLUME_BINDING,
    VOLUME_RESTRICTIONS,
    VOLUME_ZONE,
)
from reconciler.placement.filters.base import Filter, Incoming, SpecFilter, cannot_be_judged
from reconciler.placement.filters.volumes import UsableVolumes
from reconciler.placement.room import Room

# Only the scheduler enforces these, so a pod that breaks one still starts.
_OPTIONAL = {SPREAD, POD_AFFINITY}
# These also provision what the pod claims, so without them it may start nowhere.
_PROVISIONING = {VOLUME_BINDING, DEVICES}


def follow_profile(incoming: Incoming) -> list[Filter]:
    """The pod's filters, less those that its scheduler lacks, and with the doubts that its profile raises."""
    doubts: list[Filter] = [UnmodelledProfile(incoming)] if incoming.scheduler.unmodelled else []
    cluster, pod, disabled = incoming.cluster, incoming.pod, incoming.scheduler.disabled_filters
    for rule in incoming.rules if disabled else ():
        if rule.applies_to(cluster, pod) and (missing := disabled.intersection(_plugins(rule, cluster, pod))):
            incoming.rules = [each for each in incoming.rules if each is not rule]
            if not (missing <= _OPTIONAL or incoming.scheduler.unmodelled):
                doubts.append(UncheckedRule(rule(incoming), missing))
    return [*incoming.filters(), *doubts]


def _plugins(rule: type[Filter], cluster: ClusterView, pod: Pod) -> Sequence[str]:
    """The scheduler's plugins that enforce the rule for this pod."""
    if rule is not UsableVolumes:
        return rule.plugins
    claims = [each for name in pod.template.claims if (each := cluster.claims.get((pod.namespace, name)))]
    plugins = [VOLUME_BINDING]
    if any((volume := cluster.volumes.get(each.volume)) and volume.zones for each in claims):
        plugins.append(VOLUME_ZONE)
    if any(each.one_pod for each in claims):
        plugins.append(VOLUME_RESTRICTIONS)
    return plugins


class ProfileDoubt(SpecFilter):
    """Something in a profile that may leave a pod with no destination that we can be sure of."""

    def refusal(self, node: Node, room: Room | None) -> str | None:
        return cannot_be_judged(why) if (why := self.unjudgeable()) else None


class UnmodelledProfile(ProfileDoubt):
    """The profile asks for something that is not modelled."""

    remedy = "leaving that out of the profile under schedulers, if it does not change where pods land"

    def unjudgeable(self) -> str:
        return f"its scheduler's profile {self.incoming.scheduler.unmodelled[0]}, which is not modelled"

    def wakes(self) -> tuple[()]:
        return ()  # A change to the policy reviews everything.


class UncheckedRule(ProfileDoubt):
    """The scheduler lacks a rule that the pod must meet to start, so it may pick a node that breaks it."""

    remedy = "enabling that filter in the scheduler, and in its profile under schedulers"

    def __init__(self, rule: Filter, missing: frozenset[str]) -> None:
        super().__init__(rule.incoming)
        self._rule, self._missing = rule, missing

    def unjudgeable(self) -> str | None:
        if not self._matters:
            return None
        return f"its scheduler's profile disables {min(self._missing)}, so it may land where it cannot start"

    def wakes(self) -> Iterable[WakeCondition]:
        return AnyNodeChanged(), *self._rule.wakes()

    @cached_property
    def _matters(self) -> bool:
        nodes = self.cluster.nodes.values()
        return bool(self._missing & _PROVISIONING) or any(self._rule.refusal(each, None) for each in nodes)
