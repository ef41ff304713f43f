"""Sections that allow no unknown key, and errors that point at one place inside a section."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar

from pydantic import ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from reconciler.settings.section import Section

UNKNOWN_KEY = "unknown_key"


class ExactSection(Section):
    """A section in which every unknown key is an error."""

    misplaced: ClassVar[Mapping[str, str]] = {}  # It says what to do about keys that belong elsewhere.

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias for field in cls.model_fields.values()]
        unknown = [key for key in data if key not in known]
        for key in unknown:
            if key in cls.misplaced:
                raise mistake_at((key,), cls.misplaced[key])
        if unknown:
            error = PydanticCustomError(UNKNOWN_KEY, "unknown key", {"known": known})
            details = [InitErrorDetails(type=error, loc=(key,), input=key) for key in unknown]
            raise ValidationError.from_exception_data(cls.__name__, details)
        return data


def mistake_at(path: tuple[str | int, ...], text: str) -> ValidationError:
    """Return the error that a validator raises for a mistake at this path below its section."""
    details = InitErrorDetails(type="value_error", loc=path, input=None, ctx={"error": ValueError(text)})
    return ValidationError.from_exception_data("Section", [details])


def refuse_repeats(key: str, entries: Iterable[Hashable], what: str) -> None:
    """Raise an error at the first entry of the list under `key` that repeats an earlier one."""
    seen = set()
    for index, entry in enumerate(entries):
        if entry in seen:
            raise mistake_at((key, index), f"an earlier entry has the same {what}; keep one")
        seen.add(entry)
