"""Gives YAML nodes the values that Kubernetes' YAML 1.1 gives them, and notes the line of each."""

import re
from collections import Counter
from typing import Any

import yaml

from reconciler.policy.errors import Path, Problems
from reconciler.policy.tree import YamlNode

REPEAT = "#"  # A v1alpha1 strategy's second entry is kept under the key "Name#2".

_WORDS = {
    spelling: value
    for value, words in [(True, "y yes true on"), (False, "n no false off"), (None, "~ null")]
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|0|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STANDARD = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 64


def read_values(node: YamlNode, problems: Problems, *, from_json: bool) -> Any:
    problems.lines[()] = node.line
    return _Reader(problems, from_json).value(node, ())


def is_plain_text(text: str) -> bool:
    """Whether it is still text when written without quotes."""
    digits = text.replace("_", "")
    return text not in _WORDS and not _INTEGER.fullmatch(digits) and not _FLOAT.fullmatch(digits)


class _Reader:
    """A converter of YAML nodes into plain values."""

    def __init__(self, problems: Problems, from_json: bool) -> None:
        self._report, self._from_json = problems, from_json

    def value(self, node: YamlNode, path: Path) -> Any:
        if node.shared:
            node.shared = False  # Later visits come through its aliases.
            self._report.shared.add(path)
        tag = (node.event.tag or "").removeprefix(_STANDARD)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "map", "seq"):
            raise self._report.fatal(path, f"the YAML tag {tag[:60]!a} is not supported; quote the value")
        if isinstance(node.event, yaml.ScalarEvent):
            as_text = tag in ("str", "!") or (node.event.style and not tag)
            return node.event.value if as_text else self._plain(node.event.value, path)
        if node.is_mapping:
            return {
                key: self._child(*entry, (*path, key)) for key, entry in self._entries(node, path).items()
            }
        return [self._child(item.line, item, (*path, index)) for index, item in enumerate(node.children)]

    def _child(self, line: int, node: YamlNode, path: Path) -> Any:
        self._report.lines[path] = line
        return self.value(node, path)

    def _plain(self, text: str, path: Path) -> Any:
        if text in _WORDS:
            return _WORDS[text]
        if len(text) > _LONGEST_NUMBER or text.startswith("_"):
            return text
        digits = text.replace("_", "")
        if _INTEGER.fullmatch(digits):
            return int(digits, 0)
        if _OCTAL.fullmatch(digits):
            if (number := int(digits, 8)) != int(digits):
                self._report.warn(path, f"YAML reads {text} as octal, so it is {number}; drop the leading 0")
            return number
        return float(digits) if _FLOAT.fullmatch(digits) else text

    def _entries(self, node: YamlNode, path: Path) -> dict[str, tuple[int, YamlNode]]:
        merged: dict[str, tuple[int, YamlNode]] = {}
        own: dict[str, tuple[int, YamlNode]] = {}
        seen: Counter[str] = Counter()
        for name, value in node.pairs():
            if (key := name.text) is None:
                self._report.lines[path] = name.line
                raise self._report.fatal(path, "a key must be text; is this a template, not yet rendered?")
            if key == "<<" and not self._from_json:
                merged = self._merged(value, path) | merged
                continue
            seen[key] += 1
            if key in own and path == ("strategies",):
                key = f"{key}{REPEAT}{seen[key]}"
            elif key in own:
                self._report.lines[*path, key] = name.line
                self._repeated((*path, key), own[key][0])
            own[key] = name.line, value
        return merged | own

    def _merged(self, node: YamlNode, path: Path) -> dict[str, tuple[int, YamlNode]]:
        entries: dict[str, tuple[int, YamlNode]] = {}
        for source in node.children if node.text is None and not node.is_mapping else [node]:
            if not source.is_mapping:
                raise self._report.fatal(path, "<< merges only mappings; write it like <<: *defaults")
            entries = self._entries(source, path) | entries
        return entries

    def _repeated(self, path: Path, earlier_line: int) -> None:
        if self._from_json and "args" in path[:-1]:
            self._report.error(path, f"it is also set on line {earlier_line}; keep one")
        else:
            self._report.warn(path, f"it is also set on line {earlier_line}; only this last value counts")
