"""What the engine tells the outside. The base class ignores it all."""

from typing import TYPE_CHECKING

from reconciler.engine.findings import Held
from reconciler.engine.worker import Worker

if TYPE_CHECKING:
    from reconciler.engine.flights import Eviction


class Report:
    def reviewed(self, worker: Worker, trigger: str, seconds: float) -> None: ...

    def held(self, held: Held) -> None: ...

    def evicted(self, eviction: "Eviction") -> None: ...

    def began_in_background(self, eviction: "Eviction") -> None: ...

    def failed(self, eviction: "Eviction", why: str) -> None: ...

    def cannot_act(self, worker: Worker, why: str | None) -> None:
        """None when it can again."""

    def retired(self, worker: Worker) -> None: ...
