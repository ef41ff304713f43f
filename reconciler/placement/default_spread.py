"""What a scheduler's default spread constraints count, for a pod that has no constraints of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import ANY_NODE
from reconciler.model.owners import Owner
from reconciler.model.pods import SchedulingSpec, Template, Topology
from reconciler.model.schedulers import DefaultSpread
from reconciler.model.selectors import Selector, selector_of


class DefaultSelector(NamedTuple):
    """The pods that a pod's Services and owner all select. An owner is taken to select its own."""

    namespace: str
    services: Selector
    owner: Owner | None

    @classmethod
    def of(cls, cluster: ClusterView, template: Template) -> "DefaultSelector | None":
        """None if the default constraints do not apply to such a pod."""
        services = selector_of(
            each for service in cluster.services_of(template) for each in service.selector.requirements
        )
        owner = spreading_owner(template)
        return cls(template.namespace, services, owner) if owner or services.requirements else None

    def selects(self, template: Template) -> bool:
        if self.owner and (self.owner not in template.owners or template.marks.released is not None):
            return False
        return template.namespace == self.namespace and self.services.matches(template.labels)

    def templates(self, cluster: ClusterView) -> list[Template]:
        if self.owner:
            return list(filter(self.selects, cluster.templates.by_owner[self.owner]))
        return list(cluster.templates.selected(self.namespace, self.services))


def spreading_owner(template: Template) -> Owner | None:
    """Its controller, if the scheduler reads the selector of that kind."""
    controller = template.controller
    return controller if controller and controller.system.spread_by_default else None


def listed_topology(
    spread: DefaultSpread, together: Sequence[DefaultSpread], needs: SchedulingSpec
) -> Topology:
    """The nodes that a listed constraint counts. They need the keys of all that apply `together`."""
    return Topology(
        spread.key,
        tuple(sorted(each.key for each in together)),
        needs.choice if spread.honors_affinity else ANY_NODE,
        needs.tolerations if spread.honors_taints else None,
    )
