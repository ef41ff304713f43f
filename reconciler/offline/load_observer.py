"""Shows progress while a cluster loads, and records it if asked to."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from reconciler.offline.saved_snapshot import Recording
from reconciler.wire.kinds import AnyKind

TELL_EVERY = 250


class LoadObserver:
    """A listener for the objects of one reading, which counts them and may record them."""

    def __init__(self, progress: Callable[[str], None], recording: Recording | None) -> None:
        self._progress, self.recording = progress, recording
        self._seen: Counter[AnyKind] = Counter()

    def begin(self, kind: AnyKind) -> None:
        """Note that the list of a kind starts, or starts over."""
        self._seen[kind] = 0
        self._progress(f"Loading {kind.name} objects")
        if self.recording:
            self.recording.restart(kind)

    def saw(self, kind: AnyKind, raw: Mapping[str, Any]) -> None:
        self._seen[kind] += 1
        if self._seen[kind] % TELL_EVERY == 0:
            self._progress(f"Loading {kind.name} objects: {self._seen[kind]:,}")
        if self.recording:
            self.recording.add(kind, raw)
