"""A selector's syntax tree, in the messages of CEL's `syntax.proto`."""

from google.protobuf.message import DecodeError

from reconciler.placement.selectors.errors import SelectorError
from reconciler.wire.protobuf.compiler import compile_messages, parse_schema
from reconciler.wire.values import Message

# A field that is not listed here survives decoding and encoding.
_MESSAGES = compile_messages(
    parse_schema(
        {
            "Any": "type=1 parsed=2:Parsed",
            "Parsed": "root=2:Expr",
            "Expr": """
            constant=3:Constant variable=4:Variable select=5:Select call=6:Call list=7:List map=8:Map
            loop=9:Loop""",
            "Constant": "bool=2:bool int=3:int string=6",
            "Variable": "name=1",
            "Select": "operand=1:Expr field=2 is_test=3:bool",
            "Call": "target=1:Expr function=2 arguments=3:*Expr",
            "List": "items=1:*Expr",
            "Map": "",
            "Loop": """
            item=1 range=2:Expr accumulator=3 start=4:Expr condition=5:Expr step=6:Expr result=7:Expr""",
        }
    )
)
Expr = _MESSAGES["Expr"]
# This byte starts a constant's field 5, a double, for which our notation has no type.
_DOUBLE = b"\x29"


def decode(serialized: bytes) -> Message:
    """Read what the library serialized. The tree is at `parsed.root`."""
    try:
        return _MESSAGES["Any"].FromString(serialized)
    except DecodeError:
        raise SelectorError("it is nested too deeply") from None


def is_double(constant: Message) -> bool:
    return bool(constant.SerializeToString().startswith(_DOUBLE))


def text_of(node: Message) -> str | None:
    """The value of a string literal, or None for any other node."""
    return str(node.constant.string) if node.constant.HasField("string") else None


def default_to_empty_map(lookup: Message) -> None:
    """Turn `map[key]` into `map[?key].orValue({})`, and `map[?key]` into `optional.of` that."""
    found = Expr(call={"function": "_[?_]", "arguments": lookup.call.arguments})
    result = Expr(call={"target": found, "function": "orValue", "arguments": [Expr(map={})]})
    if lookup.call.function == "_[?_]":
        optional = Expr(variable={"name": "optional"})
        result = Expr(call={"target": optional, "function": "of", "arguments": [result]})
    lookup.call.CopyFrom(result.call)


def require_string(node: Message) -> None:
    """Turn `key` into `key + ""`, which fails for any other type."""
    node.CopyFrom(Expr(call={"function": "_+_", "arguments": [node, Expr(constant={"string": ""})]}))
