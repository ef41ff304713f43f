"""The bound on a selector's work. It is checked before the selector runs, since nothing can stop it then.

A unit is about what it takes to handle one character.
"""

import math
import re

from reconciler.placement.selectors.errors import SelectorError

MOST_CHARACTERS = 10 * 1024  # The API server has the same limit.
MOST_NODES = 1000
MOST_WORK = 1_000_000
# These are the costs of a node of the syntax tree, of a call into Python, and of an item in a list.
NODE, PYTHON_CALL, ITEM = 200, 3000, 20
TOO_MUCH_WORK = "it could take too much work"


def of_match(pattern: str, text_size: int) -> int:
    """The work of compiling a regular expression and searching a text with it."""
    # The library takes over half a second to compile `\pL{400}`, and Go lacks `\C`.
    if escape := re.search(r"\\[pPCQ]", pattern):
        raise SelectorError(f"{escape[0]} in a regular expression is not supported")
    repeats = [
        1 + max(int(low), int(high or 0)) for low, high in re.findall(r"\{(\d{1,4}),?(\d{0,4})", pattern)
    ]
    # A count copies what it follows, which is one character or class unless it follows a group.
    if "){" in pattern:
        length = len(pattern) * math.prod(repeats)
    else:
        length = len(pattern) + sum(repeats) * (1 + max(map(len, pattern.split("{"))) // 16)
    return length * (1000 + 10 * text_size)
