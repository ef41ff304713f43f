"""Checks data against a section's model, and puts pydantic's findings in a policy author's words."""

import re
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reconciler.policy.errors import Path, Problems
from reconciler.policy.known_keys import suggest
from reconciler.settings.exact import UNKNOWN_KEY
from reconciler.settings.section import Section

S = TypeVar("S", bound=Section)

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}


def validate(model: type[S], data: Any, path: Path, problems: Problems) -> S | None:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        for problem in error.errors(include_url=False):
            problems.error((*path, *problem["loc"]), _explain(problem))
        return None
    except Exception as error:  # A validator of another package's strategy may raise anything.
        problems.error(path, f"it cannot be checked: {type(error).__name__}: {' '.join(str(error).split())}")
        return None


def _explain(problem: ErrorDetails) -> str:
    kind, value = problem["type"], problem["input"]
    if kind == "missing":
        return "it is required; add it"
    if kind == UNKNOWN_KEY:
        return f"unknown key; {suggest(str(value), problem['ctx']['known'])}"
    if kind == "literal_error":
        options = filter(None, re.findall(r"'([\w./]*)'", problem["ctx"]["expected"]))
        return f"{_describe(value)} is not allowed; {suggest(str(value), options)}"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, found {_describe(value)}{_fix(kind, value, problem['loc'])}"
    if kind in ("too_short", "string_too_short"):
        return "it cannot be empty"
    if kind == "too_long":
        return f"it can have at most {problem['ctx']['max_length']} entries"
    return re.sub(r"^(Input|String) should", "it must", problem["msg"].removeprefix("Value error, "))


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a mapping"
    if value is None:
        return "nothing"
    return str(value).lower() if isinstance(value, bool) else f"{value!a:.60}"


def _fix(kind: str, value: Any, where: Path) -> str:
    if value is None:
        return "; fill it in or remove it"
    if kind == "string_type":
        if isinstance(value, dict) and where[-1] == "nodeSelector":
            return "; write it like pool=spot,zone=a"
        if isinstance(value, bool):
            return "; put it in quotes, as YAML reads yes, no, on, off, y and n as true or false"
        return "; put it in quotes" if isinstance(value, int | float) else ""
    if kind == "list_type":
        return "; start each entry with a dash, or put them in [brackets]"
    if isinstance(value, str) and kind == "bool_type":
        return "; write true or false, with no quotes"
    if isinstance(value, str) and kind in ("int_type", "float_type"):
        return "; write it with no quotes, unit or separator"
    return ""
