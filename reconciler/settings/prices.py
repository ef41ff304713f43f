"""The `prices` section of a policy: what nodes cost."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from reconciler.model.selectors import Selector, parse_selector
from reconciler.settings.exact import ExactSection, mistake_at, refuse_repeats
from reconciler.settings.section import SelectorText

MAX_PRICES = 1000
MOST_HOURLY = 1e12  # This is far above any node's price in any currency, and keeps sums finite.


def _price(value: Any) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{value!a:.40} is not a number; write it like 0.19, with no quotes or currency")
    if value < 0:
        raise ValueError("a price cannot be negative")
    if not value <= MOST_HOURLY:
        raise ValueError(f"it must be a number up to {MOST_HOURLY:g}")
    return float(value)


Price = Annotated[
    float, BeforeValidator(_price), WithJsonSchema({"type": "number", "minimum": 0, "maximum": MOST_HOURLY})
]


class NodePrice(ExactSection):
    """The price of an hour of each node that a selector matches."""

    misplaced: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("price", "cost", "monthly"), "write the price of one hour under hourly"),
        "currency": "all prices have one currency; set it directly under prices",
    }

    node_selector: SelectorText = ""
    hourly: Price

    @cached_property
    def selector(self) -> Selector:
        return parse_selector(self.node_selector)


class Prices(ExactSection):
    """The prices of nodes. The first entry that matches counts, and `query` gives those of the rest."""

    currency: str = "USD"
    nodes: list[NodePrice] = Field(default=[], max_length=MAX_PRICES)
    query: str = Field(default="", max_length=10_000)

    @field_validator("currency")
    @classmethod
    def _short_word(cls, currency: str) -> str:
        if not (0 < len(currency) <= 12 and currency.isprintable() and " " not in currency):
            raise ValueError("write a code or a sign of up to 12 characters, with no space, like EUR")
        return currency

    @field_validator("query")
    @classmethod
    def _trimmed(cls, query: str) -> str:
        return query.strip()

    @model_validator(mode="after")
    def _each_can_match(self) -> Self:
        for index, entry in enumerate(self.nodes[:-1]):
            if not entry.selector.requirements:
                raise mistake_at(
                    ("nodes", index), "with no nodeSelector it hides the later entries; put it last"
                )
        refuse_repeats("nodes", (each.selector for each in self.nodes), "nodeSelector")
        return self
