"""Takes everything that the move of one admitted pod uses, and gives it back."""

from reconciler.cluster.changes import PdbReleased, ReplacementExcused
from reconciler.cluster.overlay import Victim
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.instance import StrategyInstance
from reconciler.disruption.moves import Move
from reconciler.disruption.replacements import REPLACEMENT_TIMEOUT
from reconciler.guards.limits import Charge, ChargeRefunded
from reconciler.guards.replicas import expects_replacement


class Reservation:
    """One pod's place in the limits, the rate and its PDB, its leaving, and its replacement's room.

    `take` takes them all. Call its methods inside a batch of changes, so that no handler sees a part.
    """

    __slots__ = ("_accounting", "_earlier", "_is_taken", "eviction", "move", "owner")

    def __init__(self, owner: StrategyInstance, eviction: Eviction) -> None:
        self.eviction, self.owner, self._accounting = eviction, owner, owner.accounting
        self.move: Move | None = None
        self._earlier: Charge | None = None
        self._is_taken = False

    def take(self, now: float) -> None:
        """If this raises, `release` gives back the part that was taken."""
        owner, eviction, self._is_taken = self.owner, self.eviction, True
        pod, state, overlay = eviction.pod, self._accounting.state, self._accounting.overlay
        team = owner.selector.team is not None
        # An earlier request for this pod may yet take effect, so its charge returns if ours is refunded.
        self._earlier = state.quota.limits.charges.get(pod.uid)
        state.quota.limits.charge(Charge(pod.uid, pod.node, pod.namespace, owner.full_name, team))
        state.quota.rate.take()
        if team:
            state.quota.team_rate.take()
        state.pdbs.charge(pod)
        self._accounting.eviction_checks.forget(pod.uid)
        overlay.set_victim(pod.uid, Victim.LEAVING)
        if expects_replacement(owner.guards.context, pod):
            overlay.book(
                owner.guards.context.replacement(pod), eviction.destination or "", eviction.route.steer
            )
            self.move = Move(
                uid=pod.uid,
                name=pod.name,
                workload=pod.template.workload,
                instance=owner.full_name,
                strategy=owner.name,
                motive=eviction.motive,
                at=now,
                source=pod.node,
                domain=eviction.domain,
                deadline=now + REPLACEMENT_TIMEOUT,
                predicted=eviction.destination or "",
                scored=eviction.route.scored,
                unsent=not eviction.route.surge,
                surging=eviction.route.surge,
                awaits_purpose=owner.spec.strategy.judges_its_moves,
            )
            self._accounting.replacements.add(self.move)

    def settle(self, now: float) -> None:
        """Let the charge start to age: the request has ended, and has or may have had its effect."""
        self._accounting.state.quota.limits.settle(self.eviction.pod.uid, now)

    def release_pdb(self) -> None:
        if self._accounting.state.pdbs.release(self.eviction.pod.uid):
            self._accounting.overlay.publish(
                PdbReleased(self.eviction.pod.namespace, self._accounting.overlay)
            )

    def release_replica(self) -> None:
        """Stop counting the pod as down, in its PDB and in its workload."""
        self.release_pdb()
        if self.move:
            self._accounting.replacements.discard(self.move)
            self._accounting.overlay.publish(ReplacementExcused(self.move.workload, self._accounting.overlay))
            self.move = None

    def release(self, refund: bool = True) -> None:
        """Give everything back. Without `refund`, the limits and the rate stay used."""
        if not self._is_taken:
            return
        self._is_taken = False
        uid, quota = self.eviction.pod.uid, self._accounting.state.quota
        if refund and (charge := quota.limits.refund(uid)):
            quota.rate.take(-1)
            if charge.team:
                quota.team_rate.take(-1)
            if self._earlier:
                quota.limits.charge(self._earlier)
            self._accounting.overlay.publish(ChargeRefunded(charge))
        self.release_replica()
        self._accounting.overlay.unbook(uid)
        self._accounting.overlay.set_victim(uid, None)
