"""Parses YAML into nodes that know their line, refusing what would take long to read."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from reconciler.policy.errors import PolicyError
from reconciler.policy.text import MAX_BYTES

MAX_DEPTH = 32
MAX_VALUES = 50_000

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


@dataclass(slots=True)
class YamlNode:
    """A YAML value that knows its line and its size."""

    line: int
    event: yaml.ScalarEvent | yaml.CollectionStartEvent
    children: list["YamlNode"] = field(default_factory=list)  # Of a mapping: key, value, key, value.
    shared: bool = False  # An alias uses it.
    # With every alias written out:
    values: int = 1
    characters: int = 0
    height: int = 1

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def text(self) -> str | None:
        return self.event.value if isinstance(self.event, yaml.ScalarEvent) else None

    def pairs(self) -> Iterator[tuple["YamlNode", "YamlNode"]]:
        return zip(self.children[::2], self.children[1::2], strict=True) if self.is_mapping else iter(())

    def get(self, key: str) -> "YamlNode | None":
        return {name.text: value for name, value in self.pairs()}.get(key)


def parse(text: str, source: str, lines_before: int = 0) -> list[YamlNode]:
    """The documents of a stream. PyYAML's own composer recurses in C, and has no limits."""
    composer = _Composer(source, lines_before)
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            composer.take(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source, lines_before) from None
    except yaml.YAMLError as error:
        raise PolicyError(f"{source}: this is not YAML or JSON: {str(error).splitlines()[0]}") from None
    return composer.documents


class _Composer:
    """A builder of nodes from the parser's events, which stops at the limits on size and depth."""

    def __init__(self, source: str, lines_before: int) -> None:
        self.documents: list[YamlNode] = []
        self._source, self._lines_before = source, lines_before
        self._open: list[YamlNode] = []
        self._anchors: dict[str, YamlNode] = {}
        self._line = self._values = self._characters = 0

    def take(self, event: yaml.Event) -> None:
        if event.start_mark:
            self._line = self._lines_before + event.start_mark.line + 1
        if isinstance(event, yaml.DocumentStartEvent):
            self._anchors.clear()
        elif isinstance(event, yaml.AliasEvent):
            if not (node := self._anchors.get(event.anchor or "")):
                raise self._refusal(
                    f"the alias *{event.anchor!s:.60} names no finished anchor; define it above, or quote it"
                )
            node.shared = True
            self._finish(self._counted(node))
        elif isinstance(event, yaml.ScalarEvent):
            self._finish(
                self._counted(YamlNode(self._line, event, characters=len(event.value))), event.anchor
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            self._open.append(self._counted(YamlNode(self._line, event)))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            self._finish(node, node.event.anchor)

    def _counted(self, node: YamlNode) -> YamlNode:
        self._values += node.values
        self._characters += node.characters
        if len(self._open) + node.height > MAX_DEPTH:
            raise self._refusal(_TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise self._refusal(f"it holds over {MAX_VALUES:,} values or 1 MiB, with its aliases written out")
        return node

    def _finish(self, node: YamlNode, anchor: str | None = None) -> None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            self.documents.append(node)
            return
        parent = self._open[-1]
        parent.children.append(node)
        parent.values += node.values
        parent.characters += node.characters
        parent.height = max(parent.height, node.height + 1)

    def _refusal(self, text: str) -> PolicyError:
        return PolicyError(f"{self._source}:{self._line}: {text}")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str, lines_before: int) -> PolicyError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    place = f"{source}:{lines_before + index + 1}"
    if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and can meet its own limit first.
        return PolicyError(f"{place}: {_TOO_DEEP}")
    near = lines[max(0, index - 1) : index + 1]
    if "\t" in lines[index].removesuffix(lines[index].lstrip()):
        fix = "indent with spaces, not tabs"
    elif lines[index].lstrip().startswith("```"):
        fix = "remove the Markdown fence"
    elif any("\xa0" in line for line in near):
        fix = "replace the no-break space on this line or the one above with a plain one"
    elif any(line.lstrip().startswith(("//", "/*")) for line in [*near, lines[0]]):
        fix = "a comment starts with #"
    elif error.context_mark and error.context_mark.line != index:
        start = lines_before + error.context_mark.line + 1
        fix = f"check the indentation, quotes and brackets from line {start} on"
    else:
        fix = "check the indentation, quotes and brackets"
    return PolicyError(f"{place}: this is not YAML or JSON: {error.problem}; {fix}")
