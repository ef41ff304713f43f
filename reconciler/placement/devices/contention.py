"""Whether a pod and the others that are on their way to a node all get devices, whoever comes first."""

from collections.abc import Sequence, Set

from reconciler.model.devices import ALL, ClaimSpec, DeviceId
from reconciler.placement.devices.supply import Selection, Supply

Claims = Sequence[ClaimSpec]  # These are the claims of one pod.


class Undecidable(Exception):
    """Another pod's claims, whose effect cannot be worked out. Its text says why."""


class Contention:
    """One pod's claims against those of other pods, on one node. Its methods can raise TooHard."""

    def __init__(self, selection: Selection, supply: Supply, ours: Claims) -> None:
        self._selection, self._supply, self._ours = selection, supply, ours

    def leaves_enough(self, booked: Sequence[Claims], waiting: Sequence[Claims], free: Set[DeviceId]) -> bool:
        """Whether we get devices after all the others, and the booked ones after us. Raises Undecidable.

        The pod's claims must be met by the free devices if it is alone.
        """
        others = [each for each in (*booked, *waiting) if each and not self._selection.missing_class(each)]
        judged = [each for each in others if not self._selection.problem(each)]
        if judged and self._supply.depends_on_order([self._ours, *judged]):
            raise Undecidable("the scheduler goes through the node's slices in no fixed order")
        first = self._supply.allocate(self._ours, free)
        before_us, after_us = set(free), free - first.devices if first else free
        for place, theirs in enumerate((*booked, *waiting)):
            if theirs not in others:
                continue
            if problem := self._selection.problem(theirs):
                self._lose_the_most(theirs, before_us, problem, is_booked=place < len(booked))
            elif taken := self._supply.allocate(theirs, before_us):
                before_us -= taken.devices
                if place < len(booked):
                    if not (taken := self._supply.allocate(theirs, after_us)):
                        return False
                    after_us = after_us - taken.devices
        return self._supply.allocate(self._ours, before_us) is not None

    def _lose_the_most(self, theirs: Claims, free: set[DeviceId], problem: str, is_booked: bool) -> None:
        """Take as many of the devices that we would use as a waiting pod that cannot be judged asks for."""
        amounts = [[each.amount for each in choices] for spec in theirs for choices in spec.requests]
        if is_booked or any(each.unmodelled for each in theirs) or any(ALL in each for each in amounts):
            raise Undecidable(problem)
        for _ in range(sum(map(max, amounts))):
            if not (ours := self._supply.allocate(self._ours, free)) or not ours.devices:
                return
            free.remove(min(ours.devices))
