"""Asks the API server, by dry-run evictions, whether it would let pods go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reconciler.cluster.changes import Change
from reconciler.cluster.overlay import Overlay
from reconciler.cluster.wakeups import keyed
from reconciler.guards.holds import DRY_RUN_PENDING, Hold
from reconciler.guards.retries import Retries
from reconciler.model.pods import Pod

ACCEPTED_FOR = 60.0  # After this long, the server is asked again.


@dataclass
class EvictionChecked(Change):
    """A dry-run eviction of this pod having ended."""

    uid: str


_Checked = keyed(EvictionChecked, lambda change: [change.uid])


class EvictionChecks:
    """The dry-run evictions that are to be sent, and those that were accepted.

    A refusal holds the pod as that of a real eviction does.
    """

    def __init__(self, overlay: Overlay, retries: Retries) -> None:
        self._changes, self._retries = overlay.store.changes, retries
        self.outbox: list[Pod] = []
        self.on_asked: Callable[[], None] = lambda: None  # Whoever sends the requests sets this.
        self._unanswered: set[str] = set()
        self._accepted_at: dict[str, float] = {}

    def hold(self, pods: Sequence[Pod], now: float) -> Hold | None:
        """The hold until the server has accepted a dry run for each of these pods. It queues the requests."""
        for pod in pods:
            if refused := self._retries.hold(pod, now):
                return refused._replace(why=f"the API server would not evict {pod}: {refused.why}")
        self.prune(now)
        if not (unknown := [pod for pod in pods if pod.uid not in self._accepted_at]):
            return None
        self.outbox += [pod for pod in unknown if pod.uid not in self._unanswered]
        self._unanswered.update(pod.uid for pod in unknown)
        self.on_asked()
        why = f"the API server has yet to say whether it would evict {unknown[0]}"
        return Hold(DRY_RUN_PENDING, why, "its answer", (_Checked(unknown[0].uid),), transient=True)

    def accepted(self, pod: Pod, now: float) -> None:
        self._accepted_at[pod.uid] = now
        self._answered(pod)

    def refused(self, pod: Pod, why: str, now: float, retry_after: float | None = None) -> None:
        self._retries.record(pod, "refused", why, now, retry_after)
        self._answered(pod)

    def forget(self, uid: str) -> None:
        """Take note that the pod's real eviction is being tried, whose answer is the better one."""
        self._accepted_at.pop(uid, None)

    def prune(self, now: float) -> None:
        self._accepted_at = {uid: at for uid, at in self._accepted_at.items() if now < at + ACCEPTED_FOR}

    def _answered(self, pod: Pod) -> None:
        self._unanswered.discard(pod.uid)
        self._changes.publish(EvictionChecked(pod.uid))
