"""Finds the policy that a Helm values file gives, with the chart's defaults merged in as the chart does."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from yaml import Node

from reconciler.policy.document import KIND
from reconciler.policy.errors import Problems
from reconciler.policy.known_keys import closest
from reconciler.policy.nodes import Parsed, child, kind_of, pairs_of, text_of
from reconciler.policy.schema import V1ALPHA1, V1ALPHA2
from reconciler.policy.values import read_values
from reconciler.wire.documents import children_of, line_of, read_objects

POLICY, VERSION = "deschedulerPolicy", "deschedulerPolicyAPIVersion"
_RENDER = "check the rendered chart: helm template RELEASE CHART -f FILE | reconciler check -"
_IN_POLICIES_TOO = {"kind", "nodeSelector"}


@cache
def chart() -> dict[str, Any]:
    known: dict[str, Any] = read_objects((files("reconciler.policy") / "chart.yaml").read_bytes())[0]
    return known


def read_values_file(parsed: Parsed, problems: Problems) -> dict[str, Any] | None:
    """The policy as plain data, or None if this is no values file. Raises PolicyError."""
    if not parsed.documents or not all(map(_is_values, parsed.documents)):
        return None
    root, *others = parsed.documents
    if others:
        problems.lines[()] = line_of(others[0])
        raise problems.fatal((), f"these values have a second document; join them, or {_RENDER}")
    for key, value in pairs_of(root):
        if (name := text_of(key) or "") not in chart()["keys"]:
            problems.lines[(name,)] = line_of(key)
            _judge_unknown(name, value, problems)
    node = child(root, POLICY)
    own = read_values(node, parsed, problems) if node else {}
    if not isinstance(own, dict):
        raise problems.fatal(
            (), f"{POLICY} is no mapping, so the chart makes no policy; check your own ConfigMap"
        )
    if template := next(_templates(node), None) if node else None:
        problems.lines[()] = line_of(template)
        raise problems.fatal((), f"this is a Helm template; {_RENDER}")
    policy = {key: value for key, value in {**chart()[POLICY], **own}.items() if value is not None}
    version = text_of(child(root, VERSION))
    version = V1ALPHA2 if version in (None, "", "null", "~") else version
    if (version == V1ALPHA1) != bool(policy.get("strategies")):
        raise problems.fatal((), f"{POLICY}.strategies and {VERSION}: {V1ALPHA1} need each other")
    policy.pop("profiles" if version == V1ALPHA1 else "strategies", None)
    return {"apiVersion": version, "kind": KIND, **policy}


def _judge_unknown(name: str, value: Node, problems: Problems) -> None:
    """Refuse a key under which a policy, or a part of one, would go unread."""
    if name in chart()["policyKeys"]:
        fix = f"move it under {POLICY}"
    elif meant := closest(name, [POLICY, VERSION]):
        fix = f"did you mean {meant}?"
    elif child(value, POLICY):
        fix = f"if these are an umbrella chart's values, {_RENDER}"
    else:
        problems.warn((name,), "the chart has no such value, and ignores it")
        return
    raise problems.fatal((name,), f"the chart has no such value; {fix}")


def _is_values(root: Node) -> bool:
    keys = {text_of(key) for key, _ in pairs_of(root)}
    kind = kind_of(root)
    if "apiVersion" in keys or kind not in (None, "", "Deployment", "CronJob"):
        return False
    selector = child(root, "nodeSelector")  # It is a mapping in values, and text in a policy.
    if (selector and text_of(selector) is None) or any(child(value, POLICY) for _, value in pairs_of(root)):
        return True
    return bool(kind) or not keys.isdisjoint(set(chart()["keys"]) - _IN_POLICIES_TOO)


def _templates(node: Node) -> Iterator[Node]:
    if "{{" in (text_of(node) or ""):
        yield node
    for each in children_of(node):
        yield from _templates(each)
