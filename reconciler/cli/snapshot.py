"""Reads a snapshot: what `kubectl get -A -o json` or `-o yaml` prints."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import orjson
import structlog
import yaml

from reconciler.cluster.intake import KINDS, Intake
from reconciler.cluster.store import Store
from reconciler.model import wire
from reconciler.model.durations import parse_time
from reconciler.model.others import Namespace, Sample, Usage
from reconciler.model.quantities import read_resources, sum_resources

log = structlog.get_logger()

MAX_YAML_DEPTH = 64


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves times as the text that they are in JSON."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def load_snapshot(path: Path, store: Store) -> list[dict[str, Any]]:
    """Fill the store, and return the snapshot's DeschedulingPolicy resources."""
    try:
        objects = list(_objects(_documents(path.read_bytes())))
        _fill(store, objects)
    except OSError as error:
        raise click.ClickException(f"cannot read the snapshot {path}: {error.strerror}") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise click.ClickException(
            f"cannot read the snapshot {path}: {' '.join(str(error).split())}"
        ) from None
    return [raw for raw in objects if raw["kind"] == "DeschedulingPolicy"]


def _documents(data: bytes) -> list[Any]:
    text = data.decode(json.detect_encoding(data)).strip()
    try:
        return [orjson.loads(text)]
    except orjson.JSONDecodeError as error:
        if text.startswith(('{"', "[")) or text[1:].lstrip().startswith('"'):
            return _joined_json(text, error)
    _check_shape(text)
    return [document for document in yaml.load_all(text, _Loader) if document is not None]


def _joined_json(text: str, error: ValueError) -> list[Any]:
    """The output of several kubectl commands in one file."""
    documents, decoder = [], json.JSONDecoder()
    while text:
        try:
            document, end = decoder.raw_decode(text)
        except ValueError:
            raise ValueError(f"it is not valid JSON: {error}") from None
        documents.append(document)
        text = text[end:].lstrip()
    return documents


def _check_shape(text: str) -> None:
    """Refuse what would overflow the parser's stack, or expand without end."""
    sizes: dict[str, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    size = 0
    for event in yaml.parse(text, _Loader):
        size += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            if anchor:
                sizes[anchor] = size - start
        if len(open_nodes) > MAX_YAML_DEPTH or size > 1_000_000 + 20 * len(text):
            raise ValueError("it nests too deeply, or its aliases expand too far")


def _objects(documents: list[Any], kind: str = "") -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif not isinstance(document, dict):
            raise ValueError("it holds something other than Kubernetes objects")
        elif "items" in document:
            if not isinstance(document["items"] or [], list):
                raise ValueError("its items are not a list")
            # The API's own lists name the kind once, not in each item.
            yield from _objects(document["items"] or [], str(document.get("kind", "")).removesuffix("List"))
        elif isinstance(document.get("kind") or kind or None, str):
            yield {**document, "kind": document.get("kind") or kind}
        else:
            raise ValueError("an object in it has no kind")


def _fill(store: Store, objects: list[dict[str, Any]]) -> None:
    kinds = Counter(raw["kind"] for raw in objects)
    if not kinds["Node"]:
        raise ValueError(
            "it holds no nodes; make one with: kubectl get nodes,pods,namespaces,pdb,pvc,pv,pc -A -o json"
        )
    intakes = {kind: Intake(store, kind) for kind in KINDS}
    for raw in objects:
        if raw["kind"] in intakes:
            intakes[raw["kind"]].put(raw)
    store.unavailable.update(
        kind for kind in ("PersistentVolumeClaim", "PersistentVolume") if not kinds[kind]
    )
    if store.unavailable and any(pod.template.claims for pod in store.pods.values()):
        log.warning("The snapshot lacks claims or volumes, so their zones are not checked")
    if missing := sorted(name for name in store.templates.by_namespace if name not in store.namespaces):
        log.warning("The snapshot lacks namespaces, so their marks are not checked", namespaces=missing[:10])
        for name in missing:
            store.set_namespace(name, Namespace(name, {"kubernetes.io/metadata.name": name}))
    if kinds["NodeMetrics"]:
        store.set_usage("", _usage(objects))


def _usage(objects: list[dict[str, Any]]) -> Usage:
    nodes, pods = {}, {}
    for raw in objects:
        try:
            if raw["kind"] == "NodeMetrics":
                nodes[wire.name_of(raw)] = Sample(parse_time(raw["timestamp"]), read_resources(raw["usage"]))
            elif raw["kind"] == "PodMetrics":
                used = sum_resources(container["usage"] for container in raw["containers"])
                pods[wire.namespace_of(raw), wire.name_of(raw)] = used
        except wire.MALFORMED as error:
            log.warning("Cannot understand object", kind=raw["kind"], error=wire.describe(error))
    return Usage(nodes, pods)
