"""The `spareCapacity` section of a policy: room to keep free, as for pods that may arrive."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from reconciler.model.quantities import Resources, read_resources, thousandths
from reconciler.model.selectors import Requirement, Selector, check_syntax, selector_of
from reconciler.settings.exact import ExactSection, mistake_at
from reconciler.settings.section import Count, Integer

MAX_ENTRIES = 16
MAX_COUNT = 100
_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_BUILT_IN_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-[0-9]+[A-Za-z]{0,2}")
_PREFIXED_RESOURCE = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}/[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")


def _positive_quantity(value: Any) -> str:
    if type(value) not in (str, int, float):
        raise ValueError("expected a quantity, like 8, 500m or 64Gi")
    text = str(value)
    try:
        amount = thousandths(text.removeprefix("-"))
    except ValueError:
        raise ValueError(f"{text!a:.40} is not a quantity; write it like 8, 500m or 64Gi") from None
    if not amount or text.startswith("-"):
        raise ValueError("it must be more than zero")
    return text


Quantity = Annotated[str, BeforeValidator(_positive_quantity), WithJsonSchema({"type": ["string", "number"]})]


class SpareToleration(ExactSection):
    """A toleration, as a pod writes it."""

    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Count | None = None  # The scheduler does not read it.

    @model_validator(mode="after")
    def _valid(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise mistake_at(("value",), "operator: Exists takes no value; remove one of the two")
        if self.key:
            check_syntax(Selector((Requirement(self.key, "In", (self.value,)),)))
        elif self.operator != "Exists":
            raise ValueError("it needs a key, or operator: Exists to tolerate every taint")
        return self


class SpareEntry(ExactSection):
    """One entry of `spareCapacity`: room for `count` pods with these requests and rules."""

    misplaced: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("resources", "limits"), "write the amounts directly under the entry's requests"
    )

    name: str
    requests: dict[str, Quantity] = Field(min_length=1, max_length=16)
    count: Integer = 1
    node_selector: dict[str, str] = Field(default={}, max_length=32)
    tolerations: list[SpareToleration] = Field(default=[], max_length=32)

    @cached_property
    def amounts(self) -> Resources:
        return read_resources(self.requests)

    @cached_property
    def selector(self) -> Selector:
        return _selector(self.node_selector)

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("write a name of up to 63 letters, digits and dashes, like training")
        return name

    @field_validator("requests")
    @classmethod
    def _as_in_a_pod(cls, requests: dict[str, str]) -> dict[str, str]:
        for name, amount in requests.items():
            if _BUILT_IN_RESOURCE.fullmatch(name):
                continue
            if not _PREFIXED_RESOURCE.fullmatch(name):
                known = "cpu, memory, ephemeral-storage, hugepages-SIZE, or a name like nvidia.com/gpu"
                raise mistake_at((name,), f"a pod cannot request this; write {known}")
            if thousandths(amount) % 1000:
                raise mistake_at((name,), "a pod cannot request a fraction of a device; write a whole number")
        return requests

    @field_validator("count")
    @classmethod
    def _within_bounds(cls, count: int) -> int:
        if not 1 <= count <= MAX_COUNT:
            raise ValueError(f"it must be from 1 to {MAX_COUNT}")
        return count

    @field_validator("node_selector")
    @classmethod
    def _labels(cls, labels: dict[str, str]) -> dict[str, str]:
        check_syntax(_selector(labels))
        return labels


def _selector(labels: Mapping[str, str]) -> Selector:
    return selector_of(Requirement(key, "In", (value,)) for key, value in labels.items())
