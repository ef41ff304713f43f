"""The bound on a selector's work. It is checked before the selector runs, since nothing can stop it then.

A unit is about what it takes to handle one character.
"""

import re

from reconciler.placement.selectors.errors import SelectorError

MOST_CHARACTERS = 10 * 1024  # The API server has the same limit.
MOST_NODES = 1000
MOST_WORK = 1_000_000
# These are the costs of a node of the syntax tree, of a call into Python, and of an item in a list.
NODE, PYTHON_CALL, ITEM = 200, 3000, 20
TOO_MUCH_WORK = "it could take too much work"


def of_search(text_size: int, part_size: int) -> int:
    """The work of finding one string in another, at worst. Characters are compared many at a time."""
    return text_size * part_size // 16


def of_match(pattern: str, text_size: int) -> int:
    """The work of compiling a regular expression and searching a text with it."""
    # The library takes over half a second to compile `\pL{400}`, and Go lacks `\C`.
    if escape := re.search(r"\\[pPCQ]", pattern):
        raise SelectorError(f"{escape[0]} in a regular expression is not supported")
    # This estimates the pattern's length with each count, such as {2,5}, written out.
    length = end = 0
    for count in re.finditer(r"\{(\d{1,4}),?(\d{0,4})\}", pattern):
        before, end = pattern[end : count.start()], count.end()
        times = 1 + max(int(count[1]), int(count[2] or 0))
        length += len(before)
        # A group may hold all that came before. Anything else is one character, or a class that may be long.
        length += times * (length if before.endswith(")") else 1 + len(before) // 32)
    return (1 + length + len(pattern[end:])) * (2500 + 20 * text_size)
