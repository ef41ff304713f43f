"""From a file's bytes to text that the YAML parser reads as its author meant."""

import codecs
import re

import orjson

from reconciler.policy.errors import PolicyError

MAX_BYTES = 1 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ZERO_PATTERNS = {
    rb"\0\0\0[^\0]": "utf-32-be",
    rb"[^\0]\0\0\0": "utf-32-le",
    rb"\0[^\0]": "utf-16-be",
    rb"[^\0]\0": "utf-16-le",
}
# The last three end a line in YAML but not in editors, so a comment could hide a setting.
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff\u2028\u2029]")
_ODD_INDENT = re.compile("^[ -]*([\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff])", re.MULTILINE)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def decode(data: bytes, source: str) -> str:
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{source}: the file is larger than 1 MiB, the most that a policy can be")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise PolicyError(
            f"{source}:{line}: byte 0x{data[error.start]:02x} is not {encoding.upper()} text; "
            "save the file as UTF-8"
        ) from None
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))
    if found := _FORBIDDEN.search(text) or _ODD_INDENT.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise PolicyError(
            f"{source}:{line}: the invisible character U+{ord(found[0][-1]):04X} cannot stand here; "
            "remove it, or replace it with a plain space"
        )
    return text


def _encoding(data: bytes) -> str:
    marked = (name for mark, name in _MARKS.items() if data.startswith(mark))
    unmarked = (name for pattern, name in _ZERO_PATTERNS.items() if re.match(pattern, data))
    return next(marked, None) or next(unmarked, "utf-8")


def json_as_yaml(text: str) -> str | None:
    """None unless the text is JSON. YAML lacks only its tabs and its surrogate pairs."""
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return _JSON_STRING.sub(lambda found: orjson.dumps(orjson.loads(found[0])).decode(), text).replace(
        "\t", " "
    )
