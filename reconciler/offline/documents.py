"""Parses the JSON or YAML documents of a snapshot file."""

import json
import re
from typing import Any

import orjson
import yaml

from reconciler.wire.json import loads, simplified

MAX_YAML_DEPTH = 64

_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_NOT_SPACE = re.compile(r"\S")


class _Loader(yaml.CSafeLoader):
    """A YAML loader that leaves times as text, as they are in JSON, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise ValueError(
                        f"line {key.start_mark.line + 1} repeats the key {key.value!r}; "
                        "between joined files, put a line with ---"
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_documents(data: bytes) -> list[Any]:
    """Raises ValueError, RecursionError or YAMLError."""
    text = data.decode(json.detect_encoding(data))
    try:
        return [orjson.loads(text)]
    except orjson.JSONDecodeError:
        if _JSON_START.match(text):
            try:
                return _joined_json(text)
            except RecursionError:
                return _joined_json(simplified(text.encode()).decode())
    _check_shape(text)
    return [document for document in yaml.load_all(text, _Loader) if document is not None]


def _joined_json(text: str) -> list[Any]:
    """The output of several kubectl commands in one file."""
    documents, decoder, end = [], json.JSONDecoder(), 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        try:
            _, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
        try:
            documents.append(loads(text[start:end].encode()))  # Stricter: no NaN, no lone surrogate.
        except ValueError as error:
            line = text.count("\n", 0, start) + 1
            raise ValueError(f"it is not valid JSON: in the object at line {line}, {error}") from None
    return documents


def _check_shape(text: str) -> None:
    """Refuse what would overflow the parser's stack, or expand without end."""
    sizes: dict[str, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    size = 0
    for event in yaml.parse(text, _Loader):
        size += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            if anchor:
                sizes[anchor] = size - start
        if len(open_nodes) > MAX_YAML_DEPTH or size > 1_000_000 + 20 * len(text):
            raise ValueError("it nests too deeply, or its aliases expand too far")
