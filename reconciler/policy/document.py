"""Finds the one policy in a file, which may hold several documents or a whole ConfigMap."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from reconciler.policy.errors import PolicyError, Problems, TeamPolicyFile
from reconciler.policy.text import decode, json_as_yaml
from reconciler.policy.tree import YamlNode, parse
from reconciler.policy.values import read_values

KIND = "DeschedulerPolicy"
TEAM_KIND = "DeschedulingPolicy"

_NAMES_A_POLICY = re.compile(r"""apiVersion["']?\s*:\s*["']?descheduler/""")


def read_document(data: bytes, problems: Problems) -> dict[str, Any]:
    """The policy as plain data. Its lines go into the problems."""
    node, from_json = _only_policy(decode(data, problems.source), problems, lines_before=0)
    if _kind(node) == "ConfigMap":
        key, entry = next(_policies_in(node))
        assert isinstance(entry.event, yaml.ScalarEvent)
        if entry.event.style == "|":
            lines_before = entry.line
        else:
            # Escaped or folded text has lines of its own, which are not the file's.
            lines_before, problems.source = 0, f"{problems.source}[{key[:80]!a}]"
        text = decode(entry.event.value.encode(errors="replace"), problems.source)
        node, from_json = _only_policy(text, problems, lines_before)
    document = read_values(node, problems, from_json=from_json)
    if not isinstance(document, dict):
        raise problems.fatal((), "a policy is a mapping that starts with apiVersion: descheduler/v1alpha2")
    return document


def _only_policy(text: str, problems: Problems, lines_before: int) -> tuple[YamlNode, bool]:
    json = json_as_yaml(text)
    documents = [node for node in parse(json or text, problems.source, lines_before) if node.text != ""]
    if not documents:
        raise PolicyError(
            f"{problems.source}: the file is empty; start it with apiVersion: descheduler/v1alpha2"
        )
    objects = [item for node in documents for item in _items(node)]
    found = [node for node in objects for _ in range(_policy_count(node))]
    if len(found) > 1:
        raise PolicyError(
            f"{problems.source}:{found[1].line}: a second policy, or a part of one, stands here; "
            "a file holds one, so merge them or remove the --- between them"
        )
    if not found:
        kinds = ", ".join(sorted({_kind(node) or "" for node in objects}))
        if kinds == TEAM_KIND or (problems.among_manifests and TEAM_KIND in map(_kind, objects)):
            raise TeamPolicyFile(
                f"{problems.source}: a DeschedulingPolicy is a team's resource, to apply with kubectl; "
                f"name the controller's own {KIND} here"
            )
        raise PolicyError(
            f"{problems.source}:{documents[0].line}: found kind {kinds[:200]!a} but no policy; "
            f"expected a {KIND}, or a ConfigMap with one (apiVersion: descheduler/...) under data"
        )
    # Rendered manifests have a ConfigMap among their objects.
    unread = [node for node in objects if not (problems.among_manifests and _kind(node) == TEAM_KIND)]
    if len(unread) > 1 and not (problems.among_manifests and _kind(found[0]) == "ConfigMap"):
        problems.warn((), f"only the object at line {found[0].line} holds a policy; the others are ignored")
    return found[0], json is not None


def _kind(node: YamlNode) -> str | None:
    kind = node.get("kind")
    return kind.text if kind else None


def _items(node: YamlNode) -> list[YamlNode]:
    items = node.get("items")
    return items.children if items and items.children and _kind(node) == "List" else [node]


def _policy_count(node: YamlNode) -> int:
    """A document with no kind counts: it may be the rest of a policy, cut off by a stray `---`."""
    if (kind := _kind(node)) == "ConfigMap":
        return len(list(_policies_in(node)))
    version = node.get("apiVersion")
    return int(not kind or kind == KIND or bool(version and (version.text or "").startswith("descheduler/")))


def _policies_in(config_map: YamlNode) -> Iterator[tuple[str, YamlNode]]:
    data = config_map.get("data")
    for key, entry in data.pairs() if data else ():
        if _NAMES_A_POLICY.search(entry.text or ""):
            yield key.text or "", entry
