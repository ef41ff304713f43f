"""Finds the policy that a Helm values file gives, with the chart's defaults merged in as the chart does."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from reconciler.policy.document import KIND
from reconciler.policy.errors import Problems
from reconciler.policy.known_keys import closest
from reconciler.policy.schema import V1ALPHA1, V1ALPHA2
from reconciler.policy.text import decode, json_as_yaml
from reconciler.policy.tree import YamlNode, parse
from reconciler.policy.values import read_values

POLICY, VERSION = "deschedulerPolicy", "deschedulerPolicyAPIVersion"
_RENDER = "check the rendered chart: helm template RELEASE CHART -f FILE | reconciler check -"
_IN_POLICIES_TOO = {"kind", "nodeSelector"}


@cache
def chart() -> dict[str, Any]:
    known: dict[str, Any] = yaml.safe_load((files("reconciler.policy") / "chart.yaml").read_text())
    return known


def read_values_file(data: bytes, problems: Problems) -> dict[str, Any] | None:
    """The policy as plain data, or None if this is no values file. Raises PolicyError."""
    text = decode(data, problems.source)
    json = json_as_yaml(text)
    roots = [node for node in parse(json or text, problems.source) if node.text != ""]
    if not roots or not all(map(_is_values, roots)):
        return None
    root, *others = roots
    if others:
        problems.lines[()] = others[0].line
        raise problems.fatal((), f"these values have a second document; join them, or {_RENDER}")
    for key, value in root.pairs():
        if (name := key.text or "") not in chart()["keys"]:
            problems.lines[(name,)] = key.line
            _judge_unknown(name, value, problems)
    node = root.get(POLICY)
    own = read_values(node, problems, from_json=json is not None) if node else {}
    if not isinstance(own, dict):
        raise problems.fatal(
            (), f"{POLICY} is no mapping, so the chart makes no policy; check your own ConfigMap"
        )
    if template := next(_templates(node), None) if node else None:
        problems.lines[()] = template.line
        raise problems.fatal((), f"this is a Helm template; {_RENDER}")
    policy = {key: value for key, value in {**chart()[POLICY], **own}.items() if value is not None}
    version = (written := root.get(VERSION)) and written.text
    version = V1ALPHA2 if version in (None, "", "null", "~") else version
    if (version == V1ALPHA1) != bool(policy.get("strategies")):
        raise problems.fatal((), f"{POLICY}.strategies and {VERSION}: {V1ALPHA1} need each other")
    policy.pop("profiles" if version == V1ALPHA1 else "strategies", None)
    return {"apiVersion": version, "kind": KIND, **policy}


def _judge_unknown(name: str, value: YamlNode, problems: Problems) -> None:
    """Refuse a key under which a policy, or a part of one, would go unread."""
    if name in chart()["policyKeys"]:
        fix = f"move it under {POLICY}"
    elif meant := closest(name, [POLICY, VERSION]):
        fix = f"did you mean {meant}?"
    elif value.get(POLICY):
        fix = f"if these are an umbrella chart's values, {_RENDER}"
    else:
        problems.warn((name,), "the chart has no such value, and ignores it")
        return
    raise problems.fatal((name,), f"the chart has no such value; {fix}")


def _is_values(root: YamlNode) -> bool:
    keys = {key.text for key, _ in root.pairs()}
    kind = (written := root.get("kind")) and written.text
    if "apiVersion" in keys or kind not in (None, "", "Deployment", "CronJob"):
        return False
    selector = root.get("nodeSelector")  # A policy's is text.
    if (selector and selector.text is None) or any(value.get(POLICY) for _, value in root.pairs()):
        return True
    return bool(kind) or not keys.isdisjoint(set(chart()["keys"]) - _IN_POLICIES_TOO)


def _templates(node: YamlNode) -> Iterator[YamlNode]:
    if "{{" in (node.text or ""):
        yield node
    for child in node.children:
        yield from _templates(child)
