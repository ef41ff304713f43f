"""A compiled selector, and a device as it sees it."""

from collections.abc import Callable, Iterable
from typing import Any

from reconciler.model.device_traits import Traits, Version
from reconciler.placement.selectors import syntax, values, work
from reconciler.placement.selectors.errors import SelectorError
from reconciler.placement.selectors.library import ENVIRONMENT
from reconciler.placement.selectors.review import Name, Review, is_simple_text


class Program:
    """A selector that has passed its review, ready to run on any device."""

    def __init__(self, expression: str) -> None:
        if len(expression) > work.MOST_CHARACTERS:
            raise SelectorError(work.TOO_MUCH_WORK)
        try:
            # The API server has checked the types, and the library's checker has no bound on its work.
            parsed = ENVIRONMENT.compile(expression.encode().decode(), disable_check=True)
        except (RuntimeError, UnicodeError) as error:
            raise SelectorError(f"it cannot be parsed: {_summary(error)}") from None
        tree = syntax.decode(parsed.serialize())
        self._review = Review(tree.parsed.root)
        self._program = ENVIRONMENT.deserialize(tree.SerializeToString())
        names = self._review.names
        self.names = None if None in names else frozenset(name for name in names if name is not None)

    def selects(self, device: Traits) -> bool:
        try:
            seen = {
                "driver": device.driver,
                "allowMultipleAllocations": device.shareable,
                "attributes": self._by_domain(device.attributes, self._attribute),
                "capacity": self._by_domain(device.capacity, self._capacity),
            }
            result = self._program.eval(data={"device": seen})
        except (RuntimeError, ValueError) as error:
            raise SelectorError(f"it fails: {_summary(error)}") from None
        if result.type().name() == "ERROR":
            raise SelectorError(f"it fails: {_summary(result.value())}")
        if result.type().name() != "BOOL":
            raise SelectorError("its result is not true or false")
        return bool(result.value())

    def _by_domain(
        self, entries: Iterable[tuple[str, Any]], convert: Callable[[Name, Any], object]
    ) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {}
        for qualified, value in entries:
            domain, _, name = qualified.partition("/")
            if self.names is None or name in self.names:
                domains.setdefault(domain, {})[name] = convert(Name(domain, name), value)
        return domains

    def _attribute(self, name: Name, value: bool | int | str | Version) -> object:
        spellings = {name, Name(name.domain, None), Name(None, name.name), Name()}
        if isinstance(value, Version):
            if spellings & self._review.used_as_plain:
                raise SelectorError(f"{name.name} is a version, and it is used as another type")
            return values.version(value.text)
        if spellings & self._review.used_as_version:
            raise SelectorError(f"{name.name} is not a version, and it is used as one")
        if isinstance(value, str) and not is_simple_text(value):
            raise SelectorError(f"{name.name} has text other than printable ASCII, which is not supported")
        return value if isinstance(value, str) else values.checked_int(value)

    def _capacity(self, name: Name, amount: int) -> int:
        if self._review.does_arithmetic and not values.is_small_and_whole(amount):
            raise SelectorError(f"arithmetic on {name.name} is supported only if it is whole and below 64Ti")
        return values.checked_int(amount)


def _summary(error: object) -> str:
    """The start of an error's text, without the library's status code."""
    line = str(error)[:200].partition("\n")[0]
    code, _, rest = line.partition(": ")
    return rest if code.isupper() else line
