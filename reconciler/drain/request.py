"""What a user has asked a drain to do."""

from dataclasses import dataclass

from reconciler.model.marks import TEMPLATE_HASH
from reconciler.model.pods import Pod
from reconciler.model.selectors import EVERYTHING, Selector
from reconciler.model.workloads import occupies_node


@dataclass(frozen=True, kw_only=True)
class DrainRequest:
    """The command's arguments. The nodes are given by `names` or by `selector`."""

    names: tuple[str, ...] = ()
    selector: Selector | None = None
    pod_selector: Selector = EVERYTHING
    force: bool = False
    delete_emptydir_data: bool = False
    ignore_daemonsets: bool = True
    grace_seconds: int | None = None
    skip_wait_after: float = 0.0  # A pod that has been terminating for this long counts as gone. 0 is never.
    timeout: float = 0.0  # 0 is none.
    dry_run: bool = False
    one_by_one: bool = False
    lease_namespace: str = "kube-system"  # Its annotations can pause the drain.

    def covers(self, pod: Pod) -> bool:
        """Whether the drain is over only once this pod has left its node."""
        template = pod.template
        labels = (
            {**template.labels, TEMPLATE_HASH: template.revision}
            if template.marks.released
            else template.labels
        )
        return occupies_node(pod) and self.pod_selector.matches(labels)
