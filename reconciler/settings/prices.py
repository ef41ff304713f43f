"""The `prices` section of a policy: what nodes cost."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from reconciler.model.selectors import Selector, parse_selector
from reconciler.settings.exact import ExactSection
from reconciler.settings.section import SelectorText


class NodePrice(ExactSection):
    """The price of an hour of each node that a selector matches."""

    node_selector: SelectorText = ""
    hourly: Annotated[float, Field(ge=0, allow_inf_nan=False)]

    @cached_property
    def selector(self) -> Selector:
        return parse_selector(self.node_selector)


class Prices(ExactSection):
    """The prices of nodes. The first entry that matches counts, and `query` gives those of the rest."""

    currency: str = "USD"
    nodes: list[NodePrice] = []
    query: str = ""
