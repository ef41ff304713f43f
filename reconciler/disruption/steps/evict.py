"""The last step of every move."""

from reconciler.disruption.steps.base import Step
from reconciler.guards.holds import Route
from reconciler.model.pods import Pod


class Evict(Step):
    """The request to the Eviction API."""

    name = "evict"
    while_sending = "evicting it"

    @staticmethod
    def is_needed(pod: Pod, route: Route) -> bool:
        return True
