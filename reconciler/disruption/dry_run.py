"""Reports commands without carrying them out, and simulates them."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from reconciler.cluster.simulator import Simulator
from reconciler.cluster.wakeups import HeldOn, PeersChanged, PodChanged
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.command import Command, CommandObserver
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.disruption.probe import Probe
from reconciler.disruption.reservation import Reservation
from reconciler.guards.holds import Motive
from reconciler.model.pods import Pod
from reconciler.placement.search import NoFit
from reconciler.strategies.base import Review, Scope
from reconciler.strategies.guarded import GuardedStrategy
from reconciler.strategies.pod_rule import STATE_GAP

MOVE_SECONDS = 1.0  # A simulated move takes this long, from its report until its replacement is ready.


class _Violation(Enum):
    """Whether the real cluster shows the violation for which a pod was reported."""

    UNCHECKED = auto()
    REAL = auto()
    SIMULATED = auto()  # It follows from other simulated moves.


@dataclass(slots=True)
class _Move:
    """A reported pod."""

    reservation: Reservation
    exits: float
    store_version: int  # The store had this version when the pod was reported.
    replaced: bool = False
    violation: _Violation = _Violation.UNCHECKED
    ends: float | None = None  # This is set while its real violation is absent.

    def may_follow_from(self, other: "_Move") -> bool:
        """Whether the other move came first, and changed a node or a namespace that this one concerns."""
        mine, its = self.reservation.eviction, other.reservation.eviction
        nodes = {mine.pod.node, mine.destination} & {its.pod.node, its.destination} - {None}
        return other.exits <= self.exits and (bool(nodes) or mine.pod.namespace == its.pod.namespace)


class DryRun:
    """The stand-in for the tracker where nothing may be evicted.

    A reported pod is leaving, with room booked, as in a real run. After MOVE_SECONDS it has exited, and
    counts as replaced once some node would take it. So the evictions which waited for it are reported too.
    One pass never gets that far, which makes it equal to a plan.

    A pod stops counting as evicted when the real cluster stops showing the violation, or it becomes
    protected. A move that only simulated moves called for ends with any that it may follow from. Since only
    a real change can end one, a cluster at rest has no pod reported twice.
    """

    def __init__(self, accounting: Accounting, observer: CommandObserver) -> None:
        self._accounting, self._observer, self._store = accounting, observer, accounting.overlay.store
        self._moves: dict[ScopeKey, dict[str, _Move]] = {}
        self._real_violations = 0
        self._simulated: dict[str, ScopeKey] = {}  # Where the moves with a simulated violation are, by UID.

    def start(self, command: Command) -> None:
        for reservation in command.reservations:
            reservation.settle(command.decided_at)
            move = _Move(reservation, command.decided_at + MOVE_SECONDS, self._store.version)
            self._moves.setdefault(command.key, {})[reservation.eviction.pod.uid] = move
            self._observer.evicted(command, reservation.eviction)

    def review(self, key: ScopeKey, review: Review) -> Iterator[None]:
        """Run the strategy's review of a scope, and bring the scope's reported pods up to date."""
        real = key.instance.real_strategy
        if real and key in self._moves:
            yield from self._check(key, real, review)
            yield from self._complete(key, review)
        yield from key.instance.strategy.review(key.scope, review)
        new = [move for move in self._moves.get(key, {}).values() if move.violation is _Violation.UNCHECKED]
        if real and new:
            review.look_again(min(move.exits for move in new))
            yield from self._check(key, real, review)

    def scopes(self, instance: StrategyInstance) -> list[Scope]:
        """The instance's scopes that have a reported pod."""
        return [key.scope for key in self._moves if key.instance is instance]

    def hand_over(self, successors: Mapping[StrategyInstance, StrategyInstance]) -> None:
        """Give instances' reported pods to their edited versions, so that an edit reports none again."""

        def successor(key: ScopeKey) -> ScopeKey:
            return ScopeKey(successors.get(key.instance, key.instance), key.scope)

        self._moves = {successor(key): moves for key, moves in self._moves.items()}
        self._simulated = {uid: successor(key) for uid, key in self._simulated.items()}

    def forget(self, instances: Container[StrategyInstance]) -> None:
        """Stop counting as evicted all that these instances have reported."""
        self._end(
            [(key, uid) for key, moves in self._moves.items() if key.instance in instances for uid in moves]
        )

    def _check(self, key: ScopeKey, real: GuardedStrategy, review: Review) -> Iterator[None]:
        """Review the scope as the real cluster has it, and end the moves whose violation is over."""
        for uid, move in self._moves[key].items():
            review.wait_for(PodChanged(uid), HeldOn(move.reservation.eviction.pod.node))
        probe = Probe(review, real.inner.cluster)
        yield from real.review(key.scope, probe)
        moves, over = self._moves.get(key, {}), []
        for uid in probe.proposed.intersection(moves):
            if moves[uid].violation is not _Violation.REAL:
                self._real_violations += 1
            moves[uid].violation, moves[uid].ends = _Violation.REAL, None
            self._simulated.pop(uid, None)
        for uid, move in moves.items():
            pod = real.inner.cluster.pod(uid)
            if pod is None or pod.leaving or review.protected(pod):
                over.append((key, uid))
            elif uid in probe.proposed or move.violation is _Violation.SIMULATED:
                continue
            elif move.violation is _Violation.REAL:
                # A crash loop leaves its state for a moment at every retry.
                gap = STATE_GAP if move.reservation.eviction.motive is Motive.FAILURE else 0
                move.ends = move.ends or review.now + gap
                if review.now < move.ends:
                    review.look_again(move.ends)
                else:
                    over.append((key, uid))
            elif not self._real_violations and move.store_version != self._store.version:
                over.append((key, uid))  # It follows from nothing: its violation ended before this check.
            else:
                move.violation, self._simulated[uid] = _Violation.SIMULATED, key
        if over:
            self._end(over)
            review.look_again(review.now)  # The next review stops waiting for those pods.

    def _complete(self, key: ScopeKey, review: Review) -> Iterator[None]:
        """Suppose that each pod whose time is up has exited, and has been replaced if there is room."""
        overlay = self._accounting.overlay
        simulator = Simulator(overlay)
        for uid in list(self._moves.get(key, {})):
            if not (move := self._moves.get(key, {}).get(uid)) or move.replaced:
                continue
            if review.now < move.exits:
                review.look_again(move.exits)
                continue
            pod, booking = move.reservation.eviction.pod, overlay.bookings.get(uid)
            pod = pod._replace(template=booking.template) if booking else pod
            with self._accounting.changes.batch():
                simulator.remove(pod)
                landing = booking and (booking.node or self._landing(pod))
                if not isinstance(landing, NoFit):
                    if landing:
                        simulator.place(pod, landing)
                    simulator.replace(pod)
                    move.reservation.release_replica()
                    move.replaced = True
            if isinstance(landing, NoFit):
                review.wait_for(*landing.wakes, PeersChanged(pod.namespace))
            yield

    def _landing(self, pod: Pod) -> str | NoFit:
        """A node for a replacement that had none predicted. The pod has exited, so its own may do."""
        placement, own = self._accounting.placement, self._accounting.cluster.nodes.get(pod.node)
        found = placement.search(pod)
        return own.name if isinstance(found, NoFit) and own and not placement.fit(pod).refusal(own) else found

    def _end(self, ended: list[tuple[ScopeKey, str]]) -> None:
        """Drop these moves, and those with a simulated violation that may follow from them."""
        with self._accounting.changes.batch():
            while ended:
                dropped = [self._drop(key, uid) for key, uid in ended]
                ended = [
                    (key, uid)
                    for uid, key in self._simulated.items()
                    if not self._real_violations or any(map(self._moves[key][uid].may_follow_from, dropped))
                ]

    def _drop(self, key: ScopeKey, uid: str) -> _Move:
        move = self._moves[key].pop(uid)
        if not self._moves[key]:
            del self._moves[key]
        self._simulated.pop(uid, None)
        if move.violation is _Violation.REAL:
            self._real_violations -= 1
        move.reservation.release(refund=False)
        return move
