"""The owners of pods, and the keys of the workloads that they make."""

from typing import NamedTuple

from reconciler.model.selectors import Labels
from reconciler.model.systems import REPLICA_SET, SYSTEMS, System

UNKNOWN = System()

# The first row with a kind keeps the plain name, so the built-in kinds do.
_PLAIN = {each.kind: each for each in reversed(SYSTEMS) if each.kind}
_WITH_REVISIONS = [each for each in SYSTEMS if each.revision_label]


def kind_name(group: str, kind: str) -> str:
    """Return a kind's name, with its group added where the plain name means another kind."""
    namesake = _PLAIN.get(kind)
    return f"{kind}.{group}" if namesake and namesake.group != group else kind


KNOWN_KINDS = {kind_name(each.group, each.kind): each for each in SYSTEMS if each.kind}


def group_of(api_version: str, kind: str) -> str:
    """An owner reference's API group. One that names none is taken to mean the best known such kind."""
    return api_version.rpartition("/")[0] or _PLAIN.get(kind, UNKNOWN).group


class Owner(NamedTuple):
    """An owner reference, with the namespace that it implies."""

    namespace: str
    kind: str
    name: str
    uid: str
    group: str

    @property
    def system(self) -> System:
        return KNOWN_KINDS.get(kind_name(self.group, self.kind), UNKNOWN)

    @property
    def key(self) -> str:
        return workload_key(self.namespace, kind_name(self.group, self.kind), self.name)


def workload_key(namespace: str, kind: str, name: str) -> str:
    """The key `namespace/Kind/name`. `kind` comes from `kind_name`."""
    return f"{namespace}/{kind}/{name}"


def kind_of(key: str) -> str:
    return key.partition("/")[2].partition("/")[0]


def system_of(key: str) -> System:
    return KNOWN_KINDS.get(kind_of(key), UNKNOWN)


def infer_workload(controller: Owner, labels: Labels) -> tuple[str, str]:
    """The key of a pod's workload, and its revision, as far as its controller and its labels tell them."""
    if controller.system is REPLICA_SET:
        name, _, revision = controller.name.rpartition("-")
        for system in _WITH_REVISIONS:
            if name and labels.get(system.revision_label) == revision:
                kind = kind_name(system.group, system.kind)
                return workload_key(controller.namespace, kind, name), labels[system.revision_label]
    return controller.key, labels.get("controller-revision-hash", "")
