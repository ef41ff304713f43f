"""Turns the engine's decisions into log lines, Events, metrics and traces."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import structlog

from reconciler.engine.findings import Held
from reconciler.engine.flights import Eviction, Stage
from reconciler.engine.report import Report
from reconciler.engine.worker import Worker
from reconciler.guards.marks import BAD_WINDOW
from reconciler.kube.events import EventWriter
from reconciler.model.pods import Pod
from reconciler.policy.policy import Policy
from reconciler.server.metrics import Metrics
from reconciler.server.tracing import Tracer

log = structlog.get_logger()

RECENT = 100
# Upstream's words for each limit: in the metric, and in the Event.
LIMITS = {
    "maxNoOfPodsToEvictPerNode": ("node", "node"),
    "maxNoOfPodsToEvictPerNamespace": ("namespace", "namespace"),
    "maxNoOfPodsToEvictTotal": ("a descheduling cycle", "total"),
}


def _who(pod: Pod, worker: Worker) -> dict[str, Any]:
    where = {"namespace": pod.namespace, "pod": pod.name, "node": pod.node}
    return {**where, "profile": worker.profile, "strategy": worker.name, "id": worker.id}


class Telemetry(Report):
    def __init__(
        self, metrics: Metrics, tracer: Tracer, events: EventWriter | None, now: Callable[[], float]
    ):
        """Without an EventWriter it is a dry run."""
        self._metrics, self._tracer, self._events, self._now = metrics, tracer, events, now
        self._verbose = log.is_enabled_for(logging.DEBUG)
        self.policy = Policy()
        self.recent: deque[dict[str, Any]] = deque(maxlen=RECENT)

    def reviewed(self, worker: Worker, trigger: str, seconds: float) -> None:
        self._metrics.review(worker.name, worker.profile, worker.id, seconds)
        attributes = {
            "strategy": worker.name,
            "profile": worker.profile,
            "id": worker.id,
            "trigger": str(trigger),
        }
        self._tracer.span("review", seconds, attributes)

    def held(self, held: Held) -> None:
        hold = held.hold
        if self._verbose or not held.quiet:  # One review can bring 15,000 quiet holds.
            fields = {**_who(held.pod, held.worker), "reason": held.reason, "trigger": str(held.trigger)}
            (log.debug if held.quiet else log.info)("Holding pod", **fields, heldBy=hold.guard, why=hold.why)
        if hold.guard in LIMITS:
            per, word = LIMITS[hold.guard]
            settings = self.policy.settings
            limit = {"node": settings.max_per_node, "namespace": settings.max_per_namespace}.get(
                word, settings.max_total
            )
            self._count(f"maximum number of evicted pods per {per} reached", held.pod, held.worker)
            self._failure_event(held.pod, held.worker, f"{word} eviction limit exceeded ({limit})")

    def lasting(self, held: Held) -> None:
        hold = held.hold
        note = (
            f"{held.worker.rule.name} wants this pod gone: {held.reason}. Held by {hold.guard}: {hold.why}."
        )
        kind, reason = (
            ("Warning", "UnreadableWindow") if hold.guard == BAD_WINDOW else ("Normal", "EvictionHeld")
        )
        self._emit(held.pod, kind, reason, f"{note} Lifted by {hold.lifted_by}.", action="Held")

    def evicted(self, eviction: Eviction) -> None:
        pod, worker, now = eviction.pod, eviction.worker, self._now()
        seconds = max(0.0, now - eviction.cause.at)
        fields = {
            **_who(pod, worker),
            "reason": eviction.proposal.reason,
            "trigger": str(eviction.cause.trigger),
            "destination": eviction.destination or "",
            "reactionMs": round(seconds * 1000, 1),
        }
        log.info("Evicted pod" if self._events else "Would evict pod", **fields)
        self.recent.append({**fields, "at": now})
        self._count("success", pod, worker)
        self._metrics.reaction(worker.name, seconds)
        self._tracer.span("eviction", seconds, fields)
        if eviction.stage is not Stage.BACKGROUND:
            self._emit(pod, "Normal", worker.name, self._note(pod, worker))

    def began_in_background(self, eviction: Eviction) -> None:
        log.info(
            "Evicting in the background",
            **_who(eviction.pod, eviction.worker),
            reason=eviction.proposal.reason,
        )
        self._count("background", eviction.pod, eviction.worker)

    def failed(self, eviction: Eviction, why: str) -> None:
        log.warning("Eviction failed", **_who(eviction.pod, eviction.worker), error=why)
        self._count("error", eviction.pod, eviction.worker)
        self._failure_event(eviction.pod, eviction.worker, why)

    def cannot_act(self, worker: Worker, why: str | None) -> None:
        who = {"profile": worker.profile, "strategy": worker.name, "id": worker.id}
        if why:
            log.warning("Strategy cannot act", **who, why=why)
        else:
            log.info("Strategy can act again", **who)

    def retired(self, worker: Worker) -> None:
        """An instance whose arguments changed keeps its series."""
        present = ((each.strategy.name, each.profile.name, each.id) for each in self.policy.instances)
        if (worker.name, worker.profile, worker.id) not in present:
            self._metrics.forget_instance(worker.name, worker.profile, worker.id)

    def _count(self, result: str, pod: Pod, worker: Worker) -> None:
        self._metrics.eviction(result, worker.name, worker.profile, worker.id, pod.namespace, pod.node)

    def _note(self, pod: Pod, worker: Worker) -> str:
        """Upstream's words, and the instance where the strategy's name does not settle which."""
        note = f"pod eviction from {pod.node} node by sigs.k8s.io/descheduler"
        namesakes = sum(each.strategy is worker.instance.strategy for each in self.policy.instances)
        plain = namesakes == 1 and not worker.id and worker.rule.profile.team is None
        return note if plain else f"{note} ({worker.rule.name})"

    def _failure_event(self, pod: Pod, worker: Worker, why: str) -> None:
        if self.policy.failure_events:
            self._emit(pod, "Warning", "EvictionFailed", f"{self._note(pod, worker)} failed: {why}")

    def _emit(self, pod: Pod, kind: str, reason: str, note: str, action: str = "Descheduled") -> None:
        if self._events:
            self._events.emit(
                namespace=pod.namespace,
                name=pod.name,
                uid=pod.uid,
                type=kind,
                reason=reason,
                action=action,
                note=note,
            )
