"""Which pods lead others or belong to a gang, by the known systems' signs and the policy's."""

from collections.abc import Collection

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Template
from reconciler.model.roles import Gang
from reconciler.model.selectors import Requirement, Selector
from reconciler.settings.profile import Settings


def is_exempt(template: Template) -> bool:
    """Whether such a pod may be moved for any reason, though it runs once, leads, or is in a gang."""
    return template.marks.expendable or template.marks.request_only or template.system.migrates


def leads(settings: Settings, template: Template) -> bool:
    selectors = settings.workloads.leader_selectors
    if not settings.guards.leaders or not (template.role.leads or selectors) or is_exempt(template):
        return False
    return template.role.leads or any(each.selector.matches(template.labels) for each in selectors)


def gang_of(cluster: ClusterView, settings: Settings, template: Template) -> Gang | None:
    """The gang that such a pod's eviction would take down."""
    gang = named_gang(settings, template)
    if not gang or not settings.guards.gangs:
        return None
    # The evict annotation permits a restart, but does not keep the operator from restarting the others too.
    if is_exempt(template) and not (template.marks.expendable and gang.restarts_whole):
        return None
    if gang != template.role.gang or (gang.restarts_whole and not template.role.gang_size):
        return gang
    if template.role.gang_size:
        return gang if template.role.gang_size > 1 else None
    # Some schedulers give each lone pod a group of its own.
    members = cluster.replicas_of(cluster.templates.by_gang[gang])
    return gang if next(members, None) and next(members, None) else None


def named_gang(settings: Settings, template: Template) -> Gang | None:
    """The gang that such a pod's labels or annotations name. The policy's labels come first."""
    for key in settings.workloads.gang_labels:
        if key in template.labels:
            return Gang(template.namespace, key, template.labels[key], restarts_whole=True)
    return template.role.gang


def templates_of(cluster: ClusterView, settings: Settings, gang: Gang) -> Collection[Template]:
    if gang.keys not in settings.workloads.gang_labels:
        return cluster.templates.by_gang[gang]
    selector = Selector((Requirement(gang.keys, "In", (gang.name,)),))
    return list(cluster.templates.selected(gang.namespace, selector))
