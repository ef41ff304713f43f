"""Checks a file that holds a policy: the controller's, Helm values, manifests, or teams' resources."""

import re
from typing import Any, NamedTuple, TypedDict

import yaml

from reconciler.offline.documents import read_documents
from reconciler.policy.document import TEAM_KIND, read_document
from reconciler.policy.errors import PolicyError, Problems, TeamPolicyFile
from reconciler.policy.helm_values import read_values_file
from reconciler.policy.load import load_document
from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources
from reconciler.policy.text import decode
from reconciler.policy.tree import YamlNode, parse


class Checked(NamedTuple):
    """The verdict on one file. Each error and warning starts with the file's name."""

    file: str
    policy: Policy | None  # None if there are errors.
    errors: list[str]
    warnings: list[str]


class Problem(TypedDict):
    """An error or a warning, in the JSON form of `check`."""

    file: str
    line: int | None
    severity: str
    message: str


def check_file(data: bytes, file: str) -> Checked:
    problems, policy = Problems(file, among_manifests=True), Policy()
    try:
        try:
            document = read_values_file(data, problems) or read_document(data, problems)
            policy = load_document(document, problems)[0].policy
        except TeamPolicyFile:
            pass
        if TEAM_KIND in decode(data, file) and (starts := _lines(data, file)):
            policy = _with_resources(policy, data, file, starts, problems.warnings)
    except PolicyError as error:
        return Checked(file, None, str(error).splitlines(), problems.warnings)
    return Checked(file, policy, [], problems.warnings)


def problems_of(checked: Checked) -> list[Problem]:
    found: list[Problem] = []
    for severity, texts in ("error", checked.errors), ("warning", checked.warnings):
        for text in texts:
            place = re.match(rf"{re.escape(checked.file)}(?::(\d+))?(?:: )?", text)
            line, message = (place[1], text[place.end() :]) if place else (None, text)
            found.append(
                {
                    "file": checked.file,
                    "line": int(line) if line else None,
                    "severity": severity,
                    "message": message,
                }
            )
    return found


def _with_resources(base: Policy, data: bytes, file: str, starts: list[int], warnings: list[str]) -> Policy:
    """Judges them as the controller would, in a cluster that has no others."""
    resources = [
        each for each in _objects(data, file) if isinstance(each, dict) and each.get("kind") == TEAM_KIND
    ]
    places = []
    for place, (resource, line) in enumerate(zip(resources, [*starts, *[0] * len(resources)], strict=False)):
        written = resource.get("metadata")
        metadata = written if isinstance(written, dict) else {}
        places.append(
            f"{file}{f':{line}' if line else ''}: {metadata.get('name') or f'resource {place + 1}'}"
        )
        resource["metadata"] = {**metadata, "uid": str(place)}  # Verdicts come by UID.
    policy, verdicts = merge_resources(base, resources)
    errors: list[str] = []
    for uid, verdict in verdicts.items():
        lines = [
            f"{' '.join(places[int(uid)].splitlines())}: {line}" for line in verdict.message.splitlines()
        ]
        if verdict.accepted:
            warnings += lines[1:]
        else:
            errors += lines
    if errors:
        raise PolicyError("\n".join(errors))
    return policy


def _objects(data: bytes, file: str) -> list[Any]:
    try:
        documents = [each for each in read_documents(data) if isinstance(each, dict)]
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise PolicyError(f"{file}: {' '.join(str(error).split())}") from None
    return [item for each in documents for item in (each["items"] if each.get("kind") == "List" else [each])]


def _lines(data: bytes, file: str) -> list[int]:
    """Where each resource starts."""
    roots = parse(decode(data, file).replace("\t", " "), file)
    nodes: list[YamlNode] = []
    for root in roots:
        nodes += items.children if (items := root.get("items")) else [root]
    return [node.line for node in nodes if (kind := node.get("kind")) and kind.text == TEAM_KIND]
