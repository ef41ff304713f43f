"""Reads a selector before it runs: what it reads of a device, how much work it takes, and whether the library
is sure to agree with the scheduler.

The library may fail where the scheduler does not. CEL passes over a failure only if no value in its place
would change the answer, so that costs an answer and never gives a wrong one. The reverse must not happen.
"""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from reconciler.placement.selectors import syntax, values, work
from reconciler.placement.selectors.errors import SelectorError
from reconciler.wire.values import Message

# The API server's limits: a device has 32 attributes and capacities, and a name or value 64 characters.
_MOST_NAMES, _LONGEST_TEXT = 32, 64
_SCALAR_SIZE = 20


class Kind(Enum):
    """What a part of a selector evaluates to. An optional value has the kind of its content."""

    PLAIN = "a bool, int, string or list"
    DOUBLE = "a double"
    QUANTITY = "a quantity"
    SUM = "the result of add or sub"
    VERSION = "a version"
    ATTRIBUTE = "an attribute"  # It is plain or a version, as the device has it.
    ATTRIBUTES = "a domain's attributes"
    CAPACITIES = "a domain's capacities"
    ATTRIBUTE_DOMAINS = "device.attributes"
    CAPACITY_DOMAINS = "device.capacity"
    DEVICE = "the device"


class Name(NamedTuple):
    """An attribute's domain and name. None stands for a part that is computed, and so could be any."""

    domain: str | None = None
    name: str | None = None


class Value(NamedTuple):
    """What is known of a value before there is a device."""

    kind: Kind = Kind.PLAIN
    size: int = _SCALAR_SIZE  # It takes at most this much work to copy.
    items: int = 0  # No list or map in it is longer.
    origin: Name = Name()
    is_optional_map: bool = False


_Scope = Mapping[str, Value]
_TEXT = Value(size=_LONGEST_TEXT)
_FIELDS = {
    "driver": _TEXT,
    "allowMultipleAllocations": Value(),
    "attributes": Value(Kind.ATTRIBUTE_DOMAINS, _LONGEST_TEXT, _MOST_NAMES),
    "capacity": Value(Kind.CAPACITY_DOMAINS, _LONGEST_TEXT, _MOST_NAMES),
}
_DOMAINS = {Kind.ATTRIBUTE_DOMAINS: Kind.ATTRIBUTES, Kind.CAPACITY_DOMAINS: Kind.CAPACITIES}
_NAMES = {Kind.ATTRIBUTES: Kind.ATTRIBUTE, Kind.CAPACITIES: Kind.QUANTITY}
_MAPS = {*_DOMAINS, *_NAMES}
_QUANTITIES = {Kind.QUANTITY, Kind.SUM}
_ON_SCALARS = {"_&&_", "_||_", "!_", "-_", "_-_", "_*_", "_/_", "_%_", "@not_strictly_false"}
_IN_PYTHON = {
    *("int", "quantity", "isQuantity", "semver", "isSemver", "major", "minor", "patch"),
    *("compareTo", "isGreaterThan", "isLessThan"),
    *("add", "sub", "sign", "isInteger", "asInteger", "asApproximateFloat"),
}


class Review:
    """What one walk over a syntax tree finds. It raises SelectorError for all that it does not know.

    The walk also rewrites the few nodes that the library would evaluate differently.
    """

    def __init__(self, root: Message) -> None:
        self.names: set[str | None] = set()  # None stands for every name.
        self.used_as_plain: set[Name] = set()
        self.used_as_version: set[Name] = set()
        self.does_arithmetic = False
        self._has_unwieldy_quantity = False
        self._nodes = self._work = 0
        self._runs = 1  # The node in hand is evaluated at most this often.
        self._as_plain(self._visit(root, {"device": Value(Kind.DEVICE)}))
        if self.does_arithmetic and self._has_unwieldy_quantity:
            raise SelectorError("arithmetic is supported only on whole quantities below 64Ti")

    def _visit(self, node: Message, scope: _Scope) -> Value:
        self._nodes += 1
        self._spend(work.NODE)
        if node.HasField("constant"):
            return _constant(node.constant)
        if node.HasField("variable"):
            if node.variable.name not in scope:
                raise SelectorError(f"the name {node.variable.name[:40]} is not supported")
            return scope[node.variable.name]
        if node.HasField("select"):
            owner = self._visit(node.select.operand, scope)
            if node.select.is_test and owner.is_optional_map:
                # The scheduler fails on this in a branch of `?:`.
                raise SelectorError("has() of an optional map is not supported")
            value = self._member(owner, node.select.field)
            return Value() if node.select.is_test else value
        if node.HasField("call"):
            return self._call(node, scope)
        if node.HasField("list"):
            items = [self._as_plain(self._visit(each, scope)) for each in node.list.items]
            longest = max([len(items), *(each.items for each in items)])
            return Value(size=sum(work.ITEM + each.size for each in items), items=longest)
        if node.HasField("loop"):
            return self._loop(node.loop, scope)
        raise SelectorError("a map literal is not supported")

    def _spend(self, amount: int) -> None:
        self._work += amount * self._runs
        if self._work > work.MOST_WORK or self._nodes > work.MOST_NODES:
            raise SelectorError(work.TOO_MUCH_WORK)

    def _member(self, owner: Value, name: str | None) -> Value:
        if owner.kind is Kind.DEVICE and name in _FIELDS:
            return _FIELDS[name]
        if owner.kind not in _NAMES:
            raise SelectorError(f"this field of {owner.kind.value} is not supported")
        self.names.add(name)
        return Value(_NAMES[owner.kind], _LONGEST_TEXT, origin=Name(owner.origin.domain, name))

    def _key(self, key: Value, node: Message) -> str | None:
        """The key of a look-up in a map, or None if it is computed."""
        self._as_plain(key)
        text = syntax.text_of(node)
        if text is None:
            syntax.require_string(node)
        return text

    def _loop(self, loop: Message, scope: _Scope) -> Value:
        """A macro, such as `exists`. `cel.bind` has an empty range, and its variable is the accumulator."""
        for name in (loop.item, loop.accumulator):
            if name == "optional" or (name in scope and not name.startswith(("@", "#"))):
                raise SelectorError(f"a second variable named {name[:40]} is not supported")
        over, total = self._visit(loop.range, scope), self._visit(loop.start, scope)
        if over.kind in _MAPS:
            if loop.start.HasField("list"):
                raise SelectorError("a list of a map's keys has no certain order")
            self.names.add(None)
        else:
            self._as_plain(over)
        if not loop.range.HasField("list") or loop.range.list.items:
            item = Value(size=over.size, items=over.items)
            inner = {**scope, loop.item: item, loop.accumulator: total}
            outer_runs, self._runs = self._runs, self._runs * max(over.items, 1)
            self._visit(loop.condition, inner)
            step = self._as_plain(self._visit(loop.step, inner))
            if loop.start.HasField("list"):
                total = Value(size=over.items * step.size, items=max(over.items, step.items))
                self._spend(over.items * work.ITEM)
            self._runs = outer_runs
        return self._visit(loop.result, {**scope, loop.accumulator: total})

    def _call(self, node: Message, scope: _Scope) -> Value:
        call = node.call
        function, nodes = call.function, list(call.arguments)
        if call.target.variable.name == "optional":
            function = f"optional.{function}"
        elif call.HasField("target"):
            nodes.insert(0, call.target)
        given = [self._visit(each, scope) for each in nodes]
        self._spend(sum(each.size for each in given) + work.PYTHON_CALL * (function in _IN_PYTHON))

        match function, given:
            case "_[_]" | "_[?_]", [owner, key] if owner.kind in _DOMAINS:
                origin = Name(domain=self._key(key, nodes[1]))
                syntax.default_to_empty_map(node)
                return Value(_DOMAINS[owner.kind], owner.size, owner.items, origin, function == "_[?_]")
            case "_[_]" | "_[?_]" | "_?._", [owner, key] if owner.kind in _NAMES:
                return self._member(owner, self._key(key, nodes[1]))
            case "@in", [key, owner] if owner.kind in _MAPS:
                name = self._key(key, nodes[0])
                self.names.add(name if owner.kind in _NAMES else None)
                return Value()
            case "size", [owner] if owner.kind in _MAPS:
                self.names.add(None)
                return Value()
            case "hasValue", [_]:
                return Value()
            case "value", [content]:
                return content
            case "or" | "orValue", [first, second]:
                return self._either(first, second)
            case "_?_:_", [condition, first, second]:
                self._as_plain(condition)
                return self._either(first, second)
            case "_==_" | "_!=_", [left, right] if right.kind is not Kind.SUM:
                # In Kubernetes, nothing can be tested for equality with a sum on its right.
                self._comparable(left, right)
                return Value()
            case "_<_" | "_<=_" | "_>_" | "_>=_", [_, _]:
                for each in given:
                    if each.kind is not Kind.DOUBLE:
                        self._as_plain(each)
                return Value()
            case "int", [_]:
                call.function = "strictInt"
        return self._on_quantities_or_versions(function, given, nodes) or self._on_plain(
            function, given, nodes
        )

    def _on_quantities_or_versions(
        self, function: str, given: list[Value], nodes: list[Message]
    ) -> Value | None:
        match function, given:
            case "quantity", [text]:
                self._as_plain(text)
                if not values.is_written_small_and_whole(syntax.text_of(nodes[0]) or ""):
                    self._has_unwieldy_quantity = True
                return Value(Kind.QUANTITY, _LONGEST_TEXT)
            case "semver" | "isSemver", [text, *_]:
                for each in given:
                    self._as_plain(each)
                self._spend(text.size * work.NODE)
                return Value(Kind.VERSION, 10 * text.size) if function == "semver" else Value()
            case "compareTo" | "isGreaterThan" | "isLessThan", [left, right]:
                if not {left.kind, right.kind} <= _QUANTITIES:
                    self._as_version(left)
                    self._as_version(right)
                return Value()
            case "major" | "minor" | "patch", [version]:
                self._as_version(version)
                return Value()
            case "sign", [amount] if amount.kind in _QUANTITIES:
                return Value()
            case "isInteger" | "asInteger" | "asApproximateFloat", [amount] if amount.kind in _QUANTITIES:
                self.does_arithmetic = True
                return Value(Kind.DOUBLE if function == "asApproximateFloat" else Kind.PLAIN)
            case "add" | "sub", [left, right] if left.kind in _QUANTITIES:
                self.does_arithmetic = True
                constant = nodes[1].constant
                if constant.HasField("int") and values.is_small_and_whole(constant.int * 1000):
                    constant.int *= 1000
                elif right.kind not in _QUANTITIES:
                    return None
                # The size grows with the number of terms, so the bound on work keeps a sum within an int.
                return Value(Kind.SUM, left.size + right.size)
        return None

    def _on_plain(self, function: str, given: list[Value], nodes: list[Message]) -> Value:
        match function, given:
            case _ if function in _ON_SCALARS:
                result = Value()
            case ("size" | "int" | "isQuantity", [_]) | ("optional.none", []):
                result = Value()
            case "@in" | "startsWith" | "endsWith", [_, _]:
                result = Value()
            case "contains" | "indexOf" | "lastIndexOf", [text, part]:
                self._spend(work.of_search(text.size, part.size))
                result = Value()
            case "matches", [text, _] if (pattern := syntax.text_of(nodes[1])) is not None:
                self._spend(work.of_match(pattern, text.size))
                result = Value()
            case "lowerAscii" | "upperAscii" | "trim" | "string" | "dyn" | "optional.of", [first]:
                result = Value(size=max(first.size, _SCALAR_SIZE), items=first.items)
            case "_[_]" | "charAt" | "substring", [first, *_]:
                result = Value(size=first.size, items=first.items)
            case "_+_", [left, right]:
                result = Value(size=left.size + right.size, items=left.items + right.items)
            case "split", [text, separator] if syntax.text_of(nodes[1]):
                # The library and the scheduler disagree on an empty separator.
                self._spend(work.of_search(text.size, separator.size))
                result = Value(size=(text.size + 1) * (work.ITEM + 1), items=text.size + 1)
            case "replace", [text, old, new]:
                self._spend(work.of_search(text.size, old.size))
                result = Value(size=(text.size + 1) * (new.size + 1))
            case "join", [parts, *separator]:
                result = Value(size=parts.size + parts.items * sum(each.size for each in separator))
            case _:
                raise SelectorError(f"this use of {function[:40].strip('_')} is not supported")
        for each in given:
            self._as_plain(each)
        self._spend(result.size)
        return result

    def _comparable(self, left: Value, right: Value) -> None:
        """Refuse to compare a version or a quantity with another type, on which only Kubernetes fails."""
        kinds = {left.kind, right.kind}
        if kinds <= _QUANTITIES:
            return
        for each in (left, right):
            if Kind.VERSION in kinds:
                self._as_version(each)
            elif each.kind is not Kind.DOUBLE:
                self._as_plain(each)

    def _either(self, first: Value, second: Value) -> Value:
        if first.kind is second.kind and first.origin == second.origin:
            kind, origin = first.kind, first.origin
        elif first.kind is second.kind and first.kind is not Kind.ATTRIBUTE:
            kind, origin = first.kind, Name()
        elif Kind.VERSION in (first.kind, second.kind):
            self._as_version(first)
            self._as_version(second)
            kind, origin = Kind.VERSION, Name()
        else:
            self._as_plain(first)
            self._as_plain(second)
            kind, origin = Kind.PLAIN, Name()
        size, items = max(first.size, second.size), max(first.items, second.items)
        return Value(kind, size, items, origin, first.is_optional_map or second.is_optional_map)

    def _as_plain(self, value: Value) -> Value:
        if value.kind is Kind.ATTRIBUTE:
            self.used_as_plain.add(value.origin)
        elif value.kind is not Kind.PLAIN:
            raise SelectorError(f"this use of {value.kind.value} is not supported")
        return value

    def _as_version(self, value: Value) -> None:
        if value.kind is Kind.ATTRIBUTE:
            self.used_as_version.add(value.origin)
        elif value.kind is not Kind.VERSION:
            raise SelectorError(f"it uses {value.kind.value} as a version")


def is_simple_text(text: str) -> bool:
    """Whether the text is printable ASCII, in which no count of bytes can differ from one of characters."""
    return text.isascii() and text.isprintable()


def _constant(constant: Message) -> Value:
    if constant.HasField("string"):
        if not is_simple_text(constant.string):
            raise SelectorError("text other than printable ASCII is not supported")
        return Value(size=len(constant.string))
    if constant.HasField("bool") or constant.HasField("int"):
        return Value()
    if syntax.is_double(constant):
        return Value(Kind.DOUBLE)
    raise SelectorError("null, bytes and unsigned numbers are not supported")
