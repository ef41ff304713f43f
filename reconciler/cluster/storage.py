"""The tables of volumes and of their attachments, with their indexes."""

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import Field
from reconciler.cluster.indexes import Groups
from reconciler.cluster.table import Table
from reconciler.model.objects import Volume
from reconciler.model.storage import Attachment


class VolumeTable(Table[str, Volume]):
    """The PersistentVolumes by name, with an index of those that a claim could still be bound to."""

    def __init__(self, changes: ChangeQueue) -> None:
        super().__init__(changes, Field.VOLUME)
        self._offered: Groups[str, str] = Groups()

    def offered_in(self, storage_class: str) -> list[Volume]:
        return [self[name] for name in self._offered[storage_class]]

    def _reindex(self, key: str, old: Volume | None, new: Volume | None) -> None:
        self._offered.move(key, old.offered_in if old else None, new.offered_in if new else None)


class AttachmentTable(Table[int, Attachment]):
    """The VolumeAttachments, with an index by node."""

    def __init__(self, changes: ChangeQueue) -> None:
        super().__init__(changes, Field.ATTACHMENT)
        self._on_node: Groups[str, int] = Groups()

    def on_node(self, node: str) -> list[Attachment]:
        return [self[key] for key in self._on_node[node]]

    def count_on(self, node: str) -> int:
        return len(self._on_node[node])

    def _reindex(self, key: int, old: Attachment | None, new: Attachment | None) -> None:
        self._on_node.move(key, old.node if old else None, new.node if new else None)
