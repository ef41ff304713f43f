"""The kinds that are listed and watched."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resource:
    kind: str
    group: str
    plural: str
    path: str
    optional: bool  # the program works without it

    @property
    def rule(self) -> str:
        """The RBAC rule that lets it be cached."""
        return f'{{apiGroups: ["{self.group}"], resources: ["{self.plural}"], verbs: ["list", "watch"]}}'


def _resource(kind: str, group: str, plural: str, *, version: str = "v1", optional: bool) -> Resource:
    root = f"/apis/{group}" if group else "/api"
    return Resource(kind, group, plural, f"{root}/{version}/{plural}", optional)


PODS = _resource("Pod", "", "pods", optional=False)
NODES = _resource("Node", "", "nodes", optional=False)
NAMESPACES = _resource("Namespace", "", "namespaces", optional=False)
BUDGETS = _resource("PodDisruptionBudget", "policy", "poddisruptionbudgets", optional=True)
CLAIMS = _resource("PersistentVolumeClaim", "", "persistentvolumeclaims", optional=True)
VOLUMES = _resource("PersistentVolume", "", "persistentvolumes", optional=True)
PRIORITY_CLASSES = _resource("PriorityClass", "scheduling.k8s.io", "priorityclasses", optional=True)
POLICIES = _resource(
    "DeschedulingPolicy",
    "reconciler.descheduler.io",
    "deschedulingpolicies",
    version="v1alpha1",
    optional=True,
)
