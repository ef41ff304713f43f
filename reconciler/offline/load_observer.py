"""Sees each object of a reading go by: counts it for the spinner, and records it if asked to."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from reconciler.offline.saved_snapshot import Recording

TELL_EVERY = 250


class LoadObserver:
    def __init__(self, progress: Callable[[str], None], recording: Recording | None) -> None:
        self._progress, self.recording = progress, recording
        self._seen: Counter[str] = Counter()

    def begin(self, kind: str) -> None:
        """A list starts, or starts over."""
        self._seen[kind] = 0
        self._progress(f"Loading {kind} objects")
        if self.recording:
            self.recording.restart(kind)

    def saw(self, kind: str, raw: Mapping[str, Any]) -> None:
        self._seen[kind] += 1
        if self._seen[kind] % TELL_EVERY == 0:
            self._progress(f"Loading {kind} objects: {self._seen[kind]:,}")
        if self.recording:
            self.recording.add(kind, raw)
