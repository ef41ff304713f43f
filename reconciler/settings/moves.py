"""The `moves` section of a policy."""

from enum import StrEnum

from pydantic import field_validator

from reconciler.settings.section import Duration, Section

LONGEST_TIMEOUT = 24 * 3600.0


class Method(StrEnum):
    """A way to help a move, for which we write on other people's objects."""

    STEER = "steer"
    SURGE = "surge"


class MoveSettings(Section):
    """The methods that moves may use, and how long one move may take."""

    steer: bool = False
    surge: bool = False
    timeout: Duration = 600.0

    @field_validator("timeout")
    @classmethod
    def _bounded(cls, seconds: float) -> float:
        if not 1 <= seconds <= LONGEST_TIMEOUT:
            raise ValueError("it must be from 1s to 24h")
        return seconds

    @property
    def methods(self) -> set[Method]:
        return {method for method in Method if getattr(self, method)}

    def over(self, outer: "MoveSettings") -> "MoveSettings":
        """Return these settings, with those of `outer` where a key is left out."""
        return outer.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})
