"""Finds the nodes that need our soft taint for a while, so that a pod lands on one that does no harm."""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MOST_BARRED = 10


class Steering(NamedTuple):
    """The nodes that stay and have our soft taint for one pod's sake, and which others may get it."""

    barred: frozenset[str] = frozenset()
    may_taint: Callable[[str], bool] = lambda node: False

    def settle(
        self, predict: Callable[[frozenset[str]], tuple[T, str | None]]
    ) -> Generator[None, None, tuple[T, "Steering"]]:
        """Bar one harmful winner after another. Returns the last prediction, and the steering for it.

        `predict` takes the barred nodes. With its result it gives None if the landing is harmless, and else
        the node that would win, if there is one. Those that are barred already stay so if they can.
        """
        for barred in dict.fromkeys([self.barred, frozenset[str]()]):
            while True:
                yield
                result, winner = predict(barred)
                if winner is None:
                    return result, self._replace(barred=barred)
                if winner in barred or len(barred) == MOST_BARRED or not self.may_taint(winner):
                    break
                barred |= {winner}
        return result, self


NO_STEERING = Steering()
