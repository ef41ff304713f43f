"""Finds how our soft taints must change for a while, so that a pod lands on a node that does no harm."""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MOST_BARRED = 10


class TaintChange(NamedTuple):
    """How the nodes with our soft taint differ from the usual ones, for one pod's sake."""

    barred: frozenset[str] = frozenset()  # These stay, and have the taint.
    lifted: frozenset[str] = frozenset()  # These are to be emptied, and have only the autoscaler's taint.

    def applied_to(self, tainted: frozenset[str]) -> frozenset[str]:
        return (tainted - self.lifted) | self.barred if self.barred or self.lifted else tainted


NO_CHANGE = TaintChange()


class Steering(NamedTuple):
    """The change that is in force, and those that may be made."""

    change: TaintChange = NO_CHANGE
    may_taint: Callable[[str], bool] = lambda node: False
    # The scheduler scores a node's soft taints against the most that any node has. So while some deletion
    # candidate has ours too, ours counts only half on all other nodes.
    candidates: frozenset[str] = frozenset()

    def settle(
        self, predict: Callable[[TaintChange], tuple[T, str | None]]
    ) -> Generator[None, None, tuple[T, "Steering"]]:
        """Bar one harmful winner after another. Returns the last prediction, and the steering for it.

        With its result, `predict` gives None if the landing is harmless, and else the node that would win,
        if there is one. Taints are lifted only if nothing else helps, as the autoscaler's may go at any time.
        """
        starts = TaintChange(self.change.barred), NO_CHANGE, TaintChange(lifted=self.candidates)
        for change in dict.fromkeys(starts):
            while True:
                yield
                result, winner = predict(change)
                if winner is None:
                    return result, self._replace(change=change)
                if winner in change.barred or len(change.barred) == MOST_BARRED or not self.may_taint(winner):
                    break
                change = change._replace(barred=change.barred | {winner})
            if not winner and change is NO_CHANGE:
                break
        return result, self


NO_STEERING = Steering()
