"""Follows the objects of one kind from a thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from reconciler.kube.errors import ApiError
from reconciler.sandbox.objects import Object, items_of

if TYPE_CHECKING:
    from reconciler.sandbox.client import Client, Watch


class Follower:
    """A thread that calls `handle(type, object)` for what exists, and then for each change.

    After a broken watch it lists again: survivors come as ADDED, and deletions in the gap are missed.
    """

    def __init__(self, api: Client, path: str, handle: Callable[[str, Object], None], **query: Any) -> None:
        self._api, self._path, self._handle, self._query = api, path, handle, query
        self._stopped = threading.Event()
        self._watch = self._open()
        self._thread = threading.Thread(target=self._run, name=f"follow {path}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        while self._thread.is_alive():
            self._watch.stop()
            self._thread.join(0.05)

    def _open(self) -> Watch:
        listing = self._api.get(self._path, **self._query)
        for item in items_of(listing):
            self._handle("ADDED", item)
        return self._api.watch(self._path, listing["metadata"]["resourceVersion"], **self._query)

    def _run(self) -> None:
        while True:
            with suppress(ApiError):
                for change, obj in self._watch.events:
                    self._handle(change, obj)
            self._watch.stop()
            if self._stopped.wait(0.1):
                return
            with suppress(ApiError, ConnectionError):
                self._watch = self._open()
