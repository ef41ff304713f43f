"""Reports commands without carrying them out, and pretends that they were."""

import math
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from reconciler.cluster.overlay import Victim
from reconciler.cluster.wakeups import Always, PeersChanged, PodChanged, WakeCondition
from reconciler.commands.command import Command, CommandObserver
from reconciler.commands.disruptions import Disruptions
from reconciler.commands.instance import ScopeKey, StrategyInstance
from reconciler.commands.reservation import Reservation
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.pods import Pod
from reconciler.placement.search import NoFit
from reconciler.strategies.base import Review, Scope, Strategy, Verdict

MOVE_SECONDS = 1.0  # How long a pretended move takes, from its report until its replacement is ready.

_NOTED = Verdict(Hold("dryRun", "it is only being noted", "nothing", (Always.STRATEGY_TRIGGER,)))


class _Violation(Enum):
    """Whether the real cluster shows the violation for which a pod was reported."""

    UNCHECKED = auto()
    REAL = auto()
    PRETENDED = auto()  # It follows from other pretended moves.


@dataclass(slots=True)
class _Move:
    """A reported pod."""

    reservation: Reservation
    ends: float | None  # None once it has.
    violation: _Violation = _Violation.UNCHECKED


class _Probe:
    """A review that only notes which pods the strategy proposes."""

    def __init__(self, review: Review) -> None:
        self.proposed: set[str] = set()
        self._review = review

    @property
    def now(self) -> float:
        return self._review.now

    def propose(self, proposal: Proposal, *together: Proposal) -> Verdict:
        self.proposed.update(each.pod.uid for each in (proposal, *together))
        return _NOTED

    def protected(self, pod: Pod) -> bool:
        return self._review.protected(pod)

    def since(self, token: Hashable, gap: float = 0) -> float:
        return self.now

    def source_cooldown_ends(self, node: str) -> float | None:
        return None

    def look_again(self, at: float) -> None:
        self._review.look_again(at)

    def wait_for(self, *conditions: WakeCondition) -> None:
        self._review.wait_for(*conditions)


class DryRun:
    """The stand-in for the tracker where nothing may be evicted.

    A reported pod is leaving, with room booked, as in a real run. After MOVE_SECONDS it counts as
    replaced, if some node would take it, so that the evictions which waited for it are reported too.
    One pass never gets that far, which makes it equal to a plan.

    The pretence ends when the real cluster stops showing the violation. Since only a real change can
    end it, no pod is reported over and over.
    """

    def __init__(self, disruptions: Disruptions, observer: CommandObserver) -> None:
        self._disruptions, self._observer = disruptions, observer
        self._moves: dict[ScopeKey, dict[str, _Move]] = {}
        self._real_violations = 0

    def start(self, command: Command) -> None:
        for reservation in command.pending:
            reservation.settle(command.decided_at)
            move = _Move(reservation, command.decided_at + MOVE_SECONDS)
            self._moves.setdefault(command.key, {})[reservation.step.pod.uid] = move
            self._observer.evicted(command, reservation.step)

    def review(self, key: ScopeKey, review: Review) -> Iterator[None]:
        """Run the strategy's review of a scope, and bring the scope's reported pods up to date."""
        real = key.instance.real_strategy
        if real and key in self._moves:
            yield from self._check(key, real, review)
            yield from self._complete(key, review)
        yield from key.instance.strategy.review(key.scope, review)
        new = [move for move in self._moves.get(key, {}).values() if move.violation is _Violation.UNCHECKED]
        if real and new:
            review.look_again(min(move.ends or math.inf for move in new))
            yield from self._check(key, real, review)

    def scopes(self, instance: StrategyInstance) -> list[Scope]:
        """The instance's scopes that have a reported pod."""
        return [key.scope for key in self._moves if key.instance is instance]

    def hand_over(self, successors: Mapping[StrategyInstance, StrategyInstance]) -> None:
        """Give instances' reported pods to their edited versions, so that an edit reports none again."""
        self._moves = {
            ScopeKey(successors.get(key.instance, key.instance), key.scope): moves
            for key, moves in self._moves.items()
        }

    def forget(self, instances: Container[StrategyInstance]) -> None:
        """End the pretence for all that these instances have reported."""
        self._end(
            [(key, uid) for key, moves in self._moves.items() if key.instance in instances for uid in moves]
        )

    def _check(self, key: ScopeKey, real: Strategy[Any], review: Review) -> Iterator[None]:
        """Review the scope as the real cluster has it, and end the moves whose violation is over."""
        review.wait_for(*map(PodChanged, self._moves[key]))
        probe = _Probe(review)
        yield from real.review(key.scope, probe)
        over = []
        for uid, move in self._moves.get(key, {}).items():
            pod, was_real = real.cluster.pod(uid), move.violation is _Violation.REAL
            if pod is None or pod.leaving or (was_real and uid not in probe.proposed):
                over.append((key, uid))
            elif not was_real:
                move.violation = _Violation.REAL if uid in probe.proposed else _Violation.PRETENDED
                self._real_violations += uid in probe.proposed
        self._end(over)

    def _complete(self, key: ScopeKey, review: Review) -> Iterator[None]:
        """Pretend that each pod whose time is up has exited, and that its replacement is ready."""
        overlay = self._disruptions.overlay
        for uid in list(self._moves.get(key, {})):
            move, pod = self._moves.get(key, {}).get(uid), self._disruptions.cluster.pod(uid)
            if not move or not pod or move.ends is None:
                continue
            if review.now < move.ends:
                review.look_again(move.ends)
                continue
            booking = overlay.bookings.get(uid)
            landing = booking and (booking.node or self._landing(pod))
            if isinstance(landing, NoFit):
                review.wait_for(*landing.wakes, PeersChanged(pod.namespace))
            else:
                with self._disruptions.changes.batch():
                    if landing:
                        overlay.book(pod, landing)
                    overlay.set_victim(uid, Victim.GONE)
                    move.reservation.release_replica()
                    move.ends = None
            yield

    def _landing(self, pod: Pod) -> str | NoFit:
        """A node for a replacement that had none predicted. Once the pod has exited, its own may do."""
        cluster, placement = self._disruptions.cluster, self._disruptions.placement
        found = placement.search(pod)
        if not isinstance(found, NoFit) or not (own := cluster.nodes.get(pod.node)):
            return found
        with cluster.draft() as draft:
            draft.remove(pod)
            return found if placement.fit(pod).refusal(own) else own.name

    def _end(self, ended: list[tuple[ScopeKey, str]]) -> None:
        """Drop these moves. Those that followed from pretended ones go with the last real violation."""
        had_real = self._real_violations > 0
        with self._disruptions.changes.batch():
            for key, uid in ended:
                move = self._moves[key].pop(uid)
                if not self._moves[key]:
                    del self._moves[key]
                self._real_violations -= move.violation is _Violation.REAL
                move.reservation.release(refund=False)
        if had_real and not self._real_violations:
            everything = (
                (key, uid, move) for key, moves in self._moves.items() for uid, move in moves.items()
            )
            self._end([(key, uid) for key, uid, move in everything if move.violation is _Violation.PRETENDED])
