"""The arguments that every strategy takes."""

from pydantic import Field

from reconciler.settings.section import Duration, LabelSelector, NameFilter, Section, SelectorText


class CommonArgs(Section):
    """The arguments that every strategy takes."""

    node_selector: SelectorText = ""
    priority_class_names: list[str] = []
    exclude_owner_kinds: list[str] = []
    label_selector: LabelSelector | None = None
    prefer_label_selector: LabelSelector | None = None
    for_: Duration | None = Field(default=None, alias="for")

    def namespace_filter(self) -> NameFilter:
        return NameFilter()

    def max_per_node(self) -> int | None:
        return None

    def takes_unscheduled_pods(self) -> bool:
        return False

    def takes_all_pods(self) -> bool:
        """Whether it takes the pods of unready nodes too, and those that are left to another profile."""
        return False

    def trusts_pods_on(self, node: str, is_cordoned: bool) -> bool:
        """Whether a ready pod on this node can be counted on to stay while a sibling is evicted."""
        return True

    def gives_up_on(self, workload: str) -> bool:
        """Whether it does not wait for this workload's replicas that are unschedulable, or fail to start."""
        return False

    def takes_pending_pods_on_unready_nodes(self) -> bool:
        return False


class NamespacedArgs(CommonArgs):
    """The common arguments, with `namespaces`."""

    namespaces: NameFilter = NameFilter()

    def namespace_filter(self) -> NameFilter:
        return self.namespaces
