"""Logs each pause as it begins and ends."""

import structlog

from reconciler.engine.engine import Engine
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.objects import Pause
from reconciler.report.fields import hold_fields

log = structlog.get_logger()


class PauseLog:
    """The pauses that have been logged."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._logged: dict[tuple[str, str], Hold] = {}  # The key is the source and the profile.
        self._annotation: Pause | None = None

    def update(self) -> None:
        engine = self._engine
        namespace = engine.store.namespaces.get(engine.options.lease_namespace)
        annotation = namespace.pause if namespace else None
        holds: dict[tuple[str, str], Hold] = {
            (each.source, each.profile.name if each.profile else ""): each.hold for each in engine.pauses()
        }
        for (source, profile), hold in holds.items():
            if hold != self._logged.get((source, profile)):
                unreadable = source == "annotation" and annotation and annotation.unreadable_until is not None
                write = log.warning if unreadable else log.info
                until = hold_fields(hold)["until"]
                write(
                    "Paused",
                    source=source,
                    profile=profile,
                    why=hold.why,
                    liftedBy=hold.lifted_by,
                    until=until,
                )
        for source, profile in self._logged.keys() - holds.keys():
            log.info("Resumed", source=source, profile=profile)
        if annotation and annotation != self._annotation and ("annotation", "") not in holds:
            why = f"its end is {show_time(max(0, annotation.until or 0))}, which has passed"
            log.warning("Ignoring the pause annotation", why=why, reason=annotation.reason)
        self._logged, self._annotation = holds, annotation
