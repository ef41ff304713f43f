"""The profiles that the policy in force gives its schedulers, for every view of one store."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from reconciler.cluster.templates import Templates
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import SchedulingSpec
from reconciler.model.schedulers import DEFAULT_PROFILE, SchedulerProfile
from reconciler.settings.profile import Settings
from reconciler.settings.schedulers import DEFAULT_SCHEDULER

# All views and forks of a store share its index of templates, so that stands for the store.
_LISTED: WeakKeyDictionary[Templates, Mapping[str, SchedulerProfile]] = WeakKeyDictionary()


def set_schedulers(cluster: ClusterView, settings: Settings) -> None:
    _LISTED[cluster.templates] = {each.name: each.model for each in settings.schedulers}


def listed_schedulers(cluster: ClusterView) -> Mapping[str, SchedulerProfile]:
    return _LISTED.get(cluster.templates, {})


def scheduler_of(cluster: ClusterView, needs: SchedulingSpec) -> SchedulerProfile:
    """The profile whose hard rules apply to such a pod. An unlisted scheduler has the default ones."""
    return listed_schedulers(cluster).get(needs.other_scheduler or DEFAULT_SCHEDULER, DEFAULT_PROFILE)
