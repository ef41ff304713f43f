"""Reads the spec of one DeschedulingPolicy, and refuses what a team may not do."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from reconciler.policy.errors import Path, PolicyError, Problems
from reconciler.policy.known_keys import keys_of
from reconciler.policy.profiles import EnabledStrategy, read_profile
from reconciler.policy.schema import Document, OldDocument, ProfileSpec
from reconciler.policy.unknown_keys import UnknownKeys
from reconciler.policy.validate import validate
from reconciler.settings.evictor import EvictorArgs
from reconciler.strategies.node_taints import DRAIN_TAINTS, NodeTaintsArgs
from reconciler.strategies.registry import STRATEGIES

MAX_SPEC_BYTES = 16 * 1024
MAX_INSTANCES = 10

_SPEC: Path = ("spec",)
_OBJECT_KEYS = {"apiVersion", "kind", "metadata", "spec", "status"}
_LIFTS = "a team can add protections, but not lift them; remove it"


class TeamSpec(NamedTuple):
    """The validated spec of a DeschedulingPolicy."""

    evictor: EvictorArgs
    rules: tuple[EnabledStrategy, ...]
    profile: ProfileSpec
    warnings: tuple[str, ...]


class Refusal(NamedTuple):
    """The reason and the message with which a DeschedulingPolicy is refused."""

    reason: str
    message: str


def read_team_policy(resource: Mapping[str, Any], namespace: str) -> TeamSpec | Refusal:
    if beside := set(map(str, resource)) - _OBJECT_KEYS:
        return Refusal("Invalid", f"unknown key {min(beside)[:80]!a} beside spec; settings go under spec")
    try:
        spec = orjson.dumps(resource.get("spec"))
    except orjson.JSONEncodeError as error:
        return Refusal("Invalid", f"spec: it cannot be read: {error}")
    if len(spec) > MAX_SPEC_BYTES:
        return Refusal(
            "TooLarge", f"spec: it is {len(spec):,} bytes as JSON; the limit is {MAX_SPEC_BYTES:,}"
        )
    return _read_spec(spec, namespace)


@lru_cache(maxsize=2048)
def _read_spec(text: bytes, namespace: str) -> TeamSpec | Refusal:
    data = orjson.loads(text)
    invalid, forbidden = Problems(), Problems()
    try:
        spec = _parse(data, invalid, forbidden)
        if spec:
            _check_evictor(spec.evictor, forbidden)
            for rule in spec.rules:
                _check_rule(rule, namespace, forbidden)
    except PolicyError as error:
        return Refusal("Forbidden" if forbidden.errors else "Invalid", str(error))
    if forbidden.errors:
        return Refusal("Forbidden", "\n".join(forbidden.errors))
    if invalid.errors or not spec:
        return Refusal("Invalid", "\n".join(invalid.errors))
    if len(spec.rules) > MAX_INSTANCES:
        return Refusal("TooLarge", f"spec: it runs {len(spec.rules)} instances; the limit is {MAX_INSTANCES}")
    return spec


def _parse(data: Any, invalid: Problems, forbidden: Problems) -> TeamSpec | None:
    for key in data if isinstance(data, dict) else ():
        if key == "name":
            invalid.error((*_SPEC, key), "the profile is named after the resource; remove it")
        elif key not in keys_of(ProfileSpec) and (key in keys_of(Document) or key in keys_of(OldDocument)):
            forbidden.error((*_SPEC, key), "only the administrator's policy file can set it; remove it")
    if invalid.errors or forbidden.errors:
        return None
    spec = validate(
        ProfileSpec, UnknownKeys(invalid, refuse_all=True).prune(ProfileSpec, data, _SPEC), _SPEC, invalid
    )
    if not spec:
        return None
    names = {entry.name for entry in spec.plugin_config}
    names.update(
        name for point in (spec.plugins.points() if spec.plugins else {}).values() for name in point.enabled
    )
    for name in sorted(names & STRATEGIES.keys()):
        if STRATEGIES[name].cluster_wide:
            forbidden.error(_SPEC, f"{name} weighs whole nodes, so only the policy file can use it")
    for method in sorted(spec.moves.methods):
        forbidden.error((*_SPEC, "moves", method.value), "only the policy file can turn it on; remove it")
    evictor, rules = read_profile(spec, _SPEC, invalid)
    return TeamSpec(evictor, tuple(rules), spec, tuple(invalid.warnings))


def _check_evictor(evictor: EvictorArgs, forbidden: Problems) -> None:
    for name in sorted(EvictorArgs().protections() - evictor.protections()):
        forbidden.error(_SPEC, f"DefaultEvictor switches off the {name} protection; {_LIFTS}")


def _check_rule(rule: EnabledStrategy, namespace: str, forbidden: Problems) -> None:
    args = (*rule.path, "args")
    if others := set(rule.args.namespace_filter().include) - {namespace}:
        text = f"this policy can touch only {namespace}, not {min(others)[:80]!a}; remove it"
        forbidden.error((*args, "namespaces", "include"), text)
    if isinstance(rule.args, NodeTaintsArgs):
        for key in sorted(
            DRAIN_TAINTS & {entry.partition("=")[0] for entry in rule.args.included_taints or ()}
        ):
            forbidden.error((*args, "includedTaints"), f"an autoscaler drains nodes with {key}; remove it")
