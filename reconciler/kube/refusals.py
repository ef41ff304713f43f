"""Tells a missing permission from an API server that is starting."""

import math
import time

DOUBT_FOR = 3.0


class Refusals:
    """The refusals in a row of one kind of request.

    A server that is starting answers 403 and 404 until it has read its roles and CRDs. So the first answer
    counts at once, but later refusals only after they have gone on for DOUBT_FOR.
    """

    def __init__(self, has_answer: bool = False) -> None:
        self.has_answer = has_answer
        self._since = math.inf

    def allowed(self) -> None:
        self.has_answer, self._since = True, math.inf

    def interrupted(self) -> None:
        """Note another kind of failure, after which the server may be starting anew."""
        self._since = math.inf

    def refused(self) -> bool:
        """Note a refusal, and return whether it counts."""
        now = time.monotonic()
        self._since = min(self._since, now)
        is_first, self.has_answer = not self.has_answer, True
        return is_first or now >= self._since + DOUBT_FOR
