"""The profiles that the policy in force gives its schedulers."""

from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import SchedulingSpec
from reconciler.model.schedulers import DEFAULT_PROFILE, SchedulerProfile
from reconciler.settings.profile import Settings
from reconciler.settings.schedulers import DEFAULT_SCHEDULER


def set_schedulers(store: Store, settings: Settings) -> None:
    """Give every view and fork of the store the profiles of this policy."""
    profiles = {each.name: each.model for each in settings.schedulers}
    for name in store.schedulers.keys() | profiles.keys():
        store.schedulers.put(name, profiles.get(name))


def scheduler_of(cluster: ClusterView, needs: SchedulingSpec) -> SchedulerProfile:
    """The profile whose hard rules apply to such a pod. An unlisted scheduler has the default ones."""
    return cluster.schedulers.get(needs.other_scheduler or DEFAULT_SCHEDULER, DEFAULT_PROFILE)
