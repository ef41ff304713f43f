"""From a file's bytes to text that the YAML parser reads as its author meant."""

import json
import re

import orjson

from reconciler.policy.errors import PolicyError

MAX_BYTES = 1 << 20

# The last three end a line in YAML but not in editors, so a comment could hide a setting.
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff\u2028\u2029]")
_ODD_INDENT = re.compile("^[ -]*([\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff])", re.MULTILINE)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def decode(data: bytes, source: str) -> str:
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{source}: the file is larger than 1 MiB, the most that a policy can be")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding.removesuffix("-sig").upper()
        raise PolicyError(
            f"{source}:{line}: byte 0x{error.object[error.start]:02x} is not {name} text; "
            "save the file as UTF-8"
        ) from None
    text = re.sub(r"\r\n?", "\n", text)
    if found := _FORBIDDEN.search(text) or _ODD_INDENT.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise PolicyError(
            f"{source}:{line}: the invisible character U+{ord(found[0][-1]):04X} cannot stand here; "
            "remove it, or replace it with a plain space"
        )
    return text


def json_as_yaml(text: str) -> str | None:
    """None unless the text is JSON. YAML lacks only its tabs and its surrogate pairs."""
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return _JSON_STRING.sub(lambda found: orjson.dumps(orjson.loads(found[0])).decode(), text).replace(
        "\t", " "
    )
