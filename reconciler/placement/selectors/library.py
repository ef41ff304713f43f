"""The CEL library, with the functions that Kubernetes adds to it."""

import operator
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel

from reconciler.placement.selectors import values

# These extensions are built in. Importing them from `cel_expr_python.ext` would load 8 MiB more.
_EXTENSIONS = "extensions: [{name: bindings}, {name: optional}, {name: strings, version: 2}]"
_BOOL, _INT, _DOUBLE, _STRING = cel.Type.BOOL, cel.Type.INT, cel.Type.DOUBLE, cel.Type.STRING
_QUANTITY, _VERSION = cel.Type.INT, cel.Type.BYTES

# Each row has a name, the types of the parameters, the type of the result, and the implementation.
_Row = tuple[str, list[cel.Type], cel.Type, Callable[..., Any]]


def _compare(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


_FUNCTIONS: list[_Row] = [
    ("strictInt", [_STRING], _INT, values.integer),
    ("strictInt", [_INT], _INT, int),
    ("quantity", [_STRING], _QUANTITY, values.quantity),
    ("isQuantity", [_STRING], _BOOL, lambda text: values.quantity(text) >= 0),
    ("sign", [_QUANTITY], _INT, lambda amount: _compare(amount, 0)),
    ("semver", [_STRING], _VERSION, values.version),
    ("semver", [_STRING, _BOOL], _VERSION, values.version),
    ("isSemver", [_STRING], _BOOL, values.is_version),
    ("isSemver", [_STRING, _BOOL], _BOOL, values.is_version),
]
_METHODS: list[_Row] = [
    ("compareTo", [_QUANTITY, _QUANTITY], _INT, _compare),
    ("compareTo", [_VERSION, _VERSION], _INT, _compare),
    ("isGreaterThan", [_QUANTITY, _QUANTITY], _BOOL, operator.gt),
    ("isGreaterThan", [_VERSION, _VERSION], _BOOL, operator.gt),
    ("isLessThan", [_QUANTITY, _QUANTITY], _BOOL, operator.lt),
    ("isLessThan", [_VERSION, _VERSION], _BOOL, operator.lt),
    ("major", [_VERSION], _INT, lambda version: values.version_part(version, 0)),
    ("minor", [_VERSION], _INT, lambda version: values.version_part(version, 1)),
    ("patch", [_VERSION], _INT, lambda version: values.version_part(version, 2)),
    # Only small, whole quantities reach the rest.
    ("add", [_QUANTITY, _QUANTITY], _QUANTITY, lambda left, right: values.checked_int(left + right)),
    ("sub", [_QUANTITY, _QUANTITY], _QUANTITY, lambda left, right: values.checked_int(left - right)),
    ("isInteger", [_QUANTITY], _BOOL, lambda amount: amount % 1000 == 0),
    ("asInteger", [_QUANTITY], _INT, lambda amount: amount // 1000),
    ("asApproximateFloat", [_QUANTITY], _DOUBLE, lambda amount: amount / 1000),
]


def _declarations() -> list[cel.FunctionDecl]:
    overloads: dict[str, list[cel.Overload]] = {}
    for rows, is_method in ((_FUNCTIONS, False), (_METHODS, True)):
        for index, (name, parameters, result, function) in enumerate(rows):
            overload = cel.Overload(f"{name}_{index}", result, parameters, is_method, function)
            overloads.setdefault(name, []).append(overload)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


ENVIRONMENT = cel.NewEnv(
    config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
    variables={"device": cel.Type.DYN},
    functions=_declarations(),
)
