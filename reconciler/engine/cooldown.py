"""Bounds the share of a core that repeated work can take."""

from typing import NamedTuple


class Cooldown(NamedTuple):
    """A pause after some work, in proportion to how long the work took."""

    factor: float
    longest: float
    free_up_to: float = 0.0  # Work that takes no longer than this earns no pause.

    def after(self, seconds: float) -> float:
        """The length of the pause."""
        return min(self.longest, seconds * self.factor) if seconds > self.free_up_to else 0.0
