"""Device selectors, in Kubernetes' dialect of CEL.

cel-expr-python parses and evaluates them, and is loaded with the first one. It has no bound on its work, and
differs in places from the scheduler's cel-go, so `review.py` lets through only what is cheap and means the
same in both.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

from reconciler.model.device_traits import Traits
from reconciler.placement.selectors.errors import SelectorError

if TYPE_CHECKING:
    from reconciler.placement.selectors.program import Program

__all__ = ["SelectorError", "names_read", "selects"]


def selects(expression: str, device: Traits) -> bool:
    """Whether the selector accepts the device.

    Raises SelectorError if it fails on this device, uses what we do not support, or takes too much work.
    """
    program = _compiled(expression)
    if isinstance(program, str):
        raise SelectorError(program)
    return program.selects(device)


def names_read(expression: str) -> frozenset[str] | None:
    """The attributes and capacities on which the answer can depend, without their domains.

    None means any of them. The answer can also depend on the driver, and on whether the device is shareable.
    """
    program = _compiled(expression)
    return frozenset() if isinstance(program, str) else program.names


@lru_cache(maxsize=256)
def _compiled(expression: str) -> "Program | str":
    """The selector's program, or the reason why it has none."""
    from reconciler.placement.selectors.program import Program

    try:
        return Program(expression)
    except SelectorError as error:
        return str(error)
