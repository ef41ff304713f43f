"""Tells a ReplicaSet which pod to delete when it gets a released one back."""

from collections.abc import Iterator

from reconciler.cluster.store import Store
from reconciler.disruption.steps.base import Target, Undoable
from reconciler.disruption.steps.json_patch import Patch, Raw, metadata_path, remove, require, set_annotations
from reconciler.model.marks import COST_BEFORE, DELETION_COST, UndoRecord

LOWEST_COST = -(2**31)


class VictimMark(Undoable):
    """The lowest deletion cost on one pod. It is no step of a move, but is undone like one."""

    name, resource = "mark", "pods"
    log_undone = "Restored a pod's deletion cost"
    undo_words = "restore the deletion cost of", "Restored the deletion cost of"

    @staticmethod
    def operations(raw: Raw) -> Patch | None:
        annotations = raw["metadata"].get("annotations") or {}
        if raw["metadata"].get("deletionTimestamp"):
            return None
        if COST_BEFORE in annotations:
            return []
        cost = annotations.get(DELETION_COST)
        return [
            require("/metadata/uid", raw["metadata"]["uid"]),
            require(metadata_path("annotations", DELETION_COST), cost),
            *set_annotations({DELETION_COST: str(LOWEST_COST), COST_BEFORE: cost or ""}),
        ]

    @staticmethod
    def undo_operations(raw: Raw) -> Patch | None:
        annotations = raw["metadata"].get("annotations") or {}
        if COST_BEFORE not in annotations or raw["metadata"].get("deletionTimestamp"):
            return None
        patch = remove(raw, "annotations", COST_BEFORE)
        if annotations.get(DELETION_COST) == str(LOWEST_COST):  # Any other cost was set by someone else.
            patch += remove(raw, "annotations", DELETION_COST)
            if before := annotations[COST_BEFORE]:
                patch += set_annotations({DELETION_COST: before})
        return patch

    @classmethod
    def written(cls, store: Store) -> Iterator[tuple[Target, UndoRecord]]:
        """The marks that have outlived their put-back."""
        released = store.pods.released
        for pod in (store.pods[uid] for uid in released.marked):
            workload, record = pod.template.workload, pod.template.marks.named_victim
            if record and not (workload and released.of_workload[workload]):
                yield Target(cls, pod.name, pod.namespace, pod.uid), record
