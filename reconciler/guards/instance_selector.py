"""The pods that one strategy instance may touch at all."""

import re
from collections.abc import Iterator

from reconciler.cluster.changes import Field, PodField
from reconciler.model.nodes import Node
from reconciler.model.owners import kind_of, system_of
from reconciler.model.pods import Pod, Template
from reconciler.model.selectors import EVERYTHING, parse_selector
from reconciler.model.systems import JOB
from reconciler.settings.args import CommonArgs
from reconciler.settings.profile import Profile, Settings

# A CronJob names each Job after itself and the time, in minutes since the epoch.
_OF_CRON_JOB = re.compile(r".+-\d{8,}")


def _owner_kinds(template: Template) -> Iterator[str]:
    """The kinds of all that owns such a pod, each with and without its API group."""
    for owner in template.owners:
        yield from (owner.kind, f"{owner.kind}.{owner.group}")
        if owner.system is JOB and _OF_CRON_JOB.fullmatch(owner.name):
            yield from ("CronJob", "CronJob.batch")
    for key in template.owner_keys:
        yield from (kind_of(key), f"{kind_of(key)}.{system_of(key).group}")


class InstanceSelector:
    """The namespaces, labels, priority classes, owners and nodes to which a policy confines an instance."""

    def __init__(self, args: CommonArgs, profile: Profile, settings: Settings) -> None:
        self.team = profile.team
        self.labels = args.label_selector.selector if args.label_selector else EVERYTHING
        self._namespaces, self._classes = args.namespace_filter(), args.priority_class_names
        self._excluded_kinds = frozenset(map(str.lower, args.exclude_owner_kinds))
        self._pool, self._sources = settings.pool, parse_selector(args.node_selector)
        self.unscheduled, self.unready = (
            args.takes_unscheduled_pods(),
            args.takes_pending_pods_on_unready_nodes() or args.takes_all_pods(),
        )
        self._takes_all = args.takes_all_pods()

    @property
    def picks_nodes(self) -> bool:
        return bool(self._sources.requirements or self._pool.requirements)

    @property
    def pod_fields(self) -> list[PodField]:
        """The changes that can make a pod selected, or no longer selected."""
        if self._excluded_kinds:  # A label can name an owner too.
            return [Field.POD_LABELS, Field.POD_OWNERS]
        return [Field.POD_LABELS] if self.labels.requirements else []

    def in_pool(self, node: Node) -> bool:
        return node.ready and self._pool.matches(node.labels)

    def is_source(self, node: Node) -> bool:
        return self.in_pool(node) and self._sources.matches(node.labels)

    def covers(self, node: Node) -> bool:
        """Whether it may touch any pod on the node, which may be NO_NODE."""
        if not node.name:
            return self.unscheduled
        readable = node.ready or (self.unready and not node.unreadable)
        return readable and self._pool.matches(node.labels) and self._sources.matches(node.labels)

    def namespace_selected(self, namespace: str) -> bool:
        return (self.team is None or self.team == namespace) and self._namespaces.admits(namespace)

    def excludes_owner(self, pod: Pod) -> bool:
        return bool(self._excluded_kinds) and any(
            kind.lower() in self._excluded_kinds for kind in _owner_kinds(pod.template)
        )

    def exclusion_reason(self, pod: Pod) -> str | None:
        """The setting that leaves the pod out, wherever it runs."""
        template = pod.template
        if not self.namespace_selected(template.namespace):
            return "its namespace is not selected"
        if not self.labels.matches(template.labels):
            return "it does not match the labelSelector"
        if self._classes and template.priority_class not in self._classes:
            return "its priority class is not among priorityClassNames"
        if self.excludes_owner(pod):
            return "its owner's kind is among excludeOwnerKinds"
        return None

    def node_exclusion_reason(self, pod: Pod, node: Node | None) -> str | None:
        """What leaves the pod out because of its node, which may be NO_NODE."""
        if node is None:
            return "its node is not known"
        if self.covers(node) and (
            node.ready or not node.name or self._takes_all or pod.status.phase == "Pending"
        ):
            return None
        if not node.name:
            return "it has no node yet"
        return "its node is not selected" if node.ready else "its node is not ready"
