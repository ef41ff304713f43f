"""The pydantic base and field types that policy settings are made of."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from reconciler.model.durations import parse_duration
from reconciler.model.selectors import Selector, check_syntax, parse_selector, requirement, selector_of


class Section(BaseModel):
    """A part of a policy: camelCase keys, exact types, no unknown keys. Null means left out."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


def _seconds(value: Any) -> float:
    if type(value) is int and value == 0:
        return 0.0
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not a duration; write it with a unit, like 90s, 5m or 1h30m")
    if (seconds := parse_duration(value)) < 0:
        raise ValueError("a duration cannot be negative")
    return seconds


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _selector_text(value: str) -> str:
    parse_selector(value)
    return value


Duration = Annotated[float, BeforeValidator(_seconds), WithJsonSchema({"type": "string"})]
Integer = Annotated[int, Field(ge=-(2**31), lt=2**31), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_whole)]
SelectorText = Annotated[str, AfterValidator(_selector_text)]


class Expression(Section):
    """One entry of a label selector's `matchExpressions`."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class LabelSelector(Section):
    """A label selector, as a policy writes it."""

    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []

    @cached_property
    def selector(self) -> Selector:
        equalities = [requirement(key, "In", [value]) for key, value in self.match_labels.items()]
        expressions = [requirement(each.key, each.operator, each.values) for each in self.match_expressions]
        return selector_of(equalities + expressions)

    @model_validator(mode="after")
    def _valid(self) -> Self:
        check_syntax(self.selector)
        return self


class NameFilter(Section):
    """A list of names to include, or of names to exclude."""

    include: list[str] = []
    exclude: list[str] = []

    @model_validator(mode="after")
    def _one_side(self) -> Self:
        if self.include and self.exclude:
            raise ValueError("set only one of include and exclude")
        return self

    def admits(self, *names: str) -> bool:
        if self.include:
            return any(name in self.include for name in names)
        return not self.exclude or not any(name in self.exclude for name in names)
