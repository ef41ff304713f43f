"""Merges the pods' list and watch with direct reads of some pods, which may be ahead of them."""

from collections.abc import Iterator

from reconciler.cluster.store import Store
from reconciler.kube.listing import Part
from reconciler.model.pods import Pod
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from reconciler.wire.values import MALFORMED, Raw, metadata_of, version_in


class PodOrder:
    """The sink of the pods' list and watch. No pod goes back in time, and none is lost or kept for ever.

    It notes the version at which each pod, and each whole namespace, was read directly. The list and the
    watch skip what is no newer than that. A read that they have overtaken is dropped.
    """

    def __init__(self, store: Store, intake: Intake[str, Pod]) -> None:
        self._store, self._intake = store, intake
        self.position = 0  # The list or the watch has brought pods of this version.
        self.newest_read = 0  # It is zero while there are no notes.
        self._pods: dict[str, int] = {}  # The key is the UID. A pod that was found missing is here too.
        self._namespaces: dict[str, int] = {}

    def expect_list(self) -> None:
        """Take note that a list is about to be asked for, which will be no older than any read so far."""
        self.position = max(self.position, self.newest_read)
        self._forget_reads()

    def list_is_at(self, version: str) -> None:
        """Take the version of the list that begins. It is lower than before after a restore of etcd."""
        self.position = number(version)

    def watch_is_at(self, version: str) -> None:
        self.position = number(version)
        if 0 < self.newest_read <= self.position:
            self._forget_reads()

    def begin_list(self) -> None:
        self._intake.begin_list()

    def put(self, *raws: Raw) -> None:
        if not self.newest_read:
            self._intake.put(*raws)
            return
        for raw in raws:
            if self._is_outdated(raw):
                self._intake.spare(_uid(raw))
            else:
                self._intake.put(raw)

    def remove(self, raw: Raw) -> None:
        if not (self.newest_read and self._is_outdated(raw)):
            self._intake.remove(raw)

    def end_list(self) -> Iterator[None]:
        for uid, version in self._pods.items():
            if version > self.position:
                self._intake.spare(uid)
        yield from self._intake.end_list()

    def put_read(self, raw: Raw, version: int) -> str:
        """Store a pod that a direct read has brought, unless we have a later state of it. Returns its UID."""
        uid = _uid(raw)
        if version >= self.position and version > self._read_at(uid, _namespace(raw)):
            self._note(uid, version)
            self._intake.put(raw)
        return uid

    def end_read(self, part: Part, found: set[str], version: int) -> Iterator[None]:
        """Delete the part's pods that a direct read lacked, a step at a time."""
        # The list or the watch can bring another such pod between two steps.
        while version >= self.position and (
            missing := [pod for pod in self._stored(part) if self._is_missing(pod, found, version)]
        ):
            for pod in missing:
                if version >= self.position and self._is_missing(pod, found, version):
                    self._note(pod.uid, version)
                    self._intake.table.put(pod.uid, None)
                yield
        # This note stops a pod that has come and gone. A node gets none, since a pod starts out on no node.
        if part.namespace and version >= self.position:
            self._namespaces[part.namespace] = max(version, self._namespaces.get(part.namespace, 0))
            self.newest_read = max(self.newest_read, version)

    def _stored(self, part: Part) -> list[Pod]:
        pods = self._store.pods
        if part.node:
            return list(pods.on_node.get(part.node, {}).values())
        templates = self._store.templates.by_namespace[part.namespace]
        return [pod for template in templates for pod in pods.by_template[template]]

    def _is_missing(self, pod: Pod, found: set[str], version: int) -> bool:
        return pod.uid not in found and version >= self._read_at(pod.uid, pod.namespace)

    def _is_outdated(self, raw: Raw) -> bool:
        return 0 < number(version_in(metadata_of(raw))) <= self._read_at(_uid(raw), _namespace(raw))

    def _read_at(self, uid: str, namespace: str) -> int:
        return max(self._pods.get(uid, 0), self._namespaces.get(namespace, 0))

    def _note(self, uid: str, version: int) -> None:
        self._pods[uid] = version
        self.newest_read = max(self.newest_read, version)

    def _forget_reads(self) -> None:
        self._pods, self._namespaces, self.newest_read = {}, {}, 0


class DirectRead:
    """The sink of one list of a namespace's or a node's pods."""

    def __init__(self, order: PodOrder, part: Part) -> None:
        self._order, self._part = order, part
        self.version = 0
        self._found: set[str] = set()

    @property
    def is_overtaken(self) -> bool:
        """Whether the list or the watch has brought something newer, so that this read must be repeated."""
        return self.version < self._order.position

    def list_is_at(self, version: str) -> None:
        self.version = number(version)

    def begin_list(self) -> None:
        self._found = set()

    def put(self, *raws: Raw) -> None:
        self._found.update(self._order.put_read(raw, self.version) for raw in raws)

    def end_list(self) -> Iterator[None]:
        return self._order.end_read(self._part, self._found, self.version)


def number(version: str) -> int:
    """A resourceVersion as a number, or zero if it is none."""
    return int(version) if version.isdecimal() else 0


def _uid(raw: Raw) -> str:
    try:
        return PODS.key(raw)
    except MALFORMED:
        return ""  # The intake skips such a pod, and says so.


def _namespace(raw: Raw) -> str:
    return str(metadata_of(raw).get("namespace", ""))
