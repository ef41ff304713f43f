"""Reads a snapshot: what `kubectl get -A -o json` or `-o yaml` prints, or `plan --save-snapshot` writes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from reconciler.cluster.store import Store
from reconciler.model.durations import parse_time
from reconciler.model.objects import Sample, Usage
from reconciler.model.quantities import read_resources, sum_resources
from reconciler.model.systems import JOB
from reconciler.offline.placement_gaps import in_our_version, mark_unknown_kinds
from reconciler.offline.saved_snapshot import KEY, Header, Recording, SnapshotError, read_header
from reconciler.wire.documents import read_objects
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import AUTOSCALER_STATUS, CLAIMS, KINDS, NAMESPACES, VOLUMES, WORKLOADS
from reconciler.wire.objects import read_namespace
from reconciler.wire.server_version import minor_of_newest_kubelet, set_minor
from reconciler.wire.values import MALFORMED, describe, name_of, namespace_of

log = structlog.get_logger()

HOW = "make one with: kubectl get nodes,pods,namespaces,pdb,svc,pvc,pv,pc,deploy,rs,sts,ds,jobs -A -o json"

_SPELLINGS = {kind.lower() + ending: kind for kind in KINDS for ending in ("", "s")}


def fill(
    store: Store, objects: list[dict[str, Any]], header: Header | None, recording: Recording | None
) -> None:
    objects = in_our_version(objects)
    intakes = {name: Intake(store, kind) for name, kind in KINDS.items()}
    for raw in objects:
        if intake := intakes.get(raw["kind"]):
            if recording:
                recording.add(intake.kind, raw)
            intake.put(raw)
    if header:
        header.apply(store)
        has_claims = (
            pod.template.has_volumes or pod.template.needs.has_devices for pod in store.pods.values()
        )
        if header.version == 1 and any(has_claims):
            log.warning("The snapshot lacks disks and devices, as an earlier release saved it; save it again")
    else:
        _allow_for_gaps(store, objects, recording)
        mark_unknown_kinds(store, objects)
    nodes = (raw for raw in objects if raw["kind"] == "Node")
    set_minor(store, (header and header.kubernetes_minor) or minor_of_newest_kubelet(nodes))


def put_autoscaler_status(store: Store, objects: list[dict[str, Any]], config_map: str) -> None:
    """Store the status in the ConfigMap with this NAMESPACE/NAME, if the snapshot has it."""
    for raw in objects:
        with suppress(*MALFORMED):  # A ConfigMap without a name is not the one.
            if raw["kind"] == AUTOSCALER_STATUS.name and AUTOSCALER_STATUS.key(raw) == config_map:
                store.autoscaler.put(config_map, AUTOSCALER_STATUS.read(raw))


def read_snapshot(path: Path) -> tuple[list[dict[str, Any]], Header | None]:
    """Return the objects, and the header if `--save-snapshot` wrote it. Raises SnapshotError."""
    try:
        documents = read_objects(path.read_bytes())
        headers = [read_header(each[KEY]) for each in documents if isinstance(each, dict) and KEY in each]
        if len(headers) > 1:
            raise ValueError("it holds more than one saved snapshot")
        objects = list(_objects(documents))
        if not headers and not any(raw["kind"] == "Node" for raw in objects):
            raise ValueError(f"it holds no nodes; {HOW}")
        return objects, headers[0] if headers else None
    except OSError as error:
        problem = str(error.strerror)
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise SnapshotError(f"cannot read the snapshot {path}: {problem}")


def _objects(documents: list[Any], kind: str = "", version: object = None) -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif not isinstance(document, dict):
            raise ValueError(f"it holds something other than Kubernetes objects; {HOW}")
        elif "items" in document or document.get("kind") == "List":
            # The API's own lists name the kind and its version once, not in each item.
            of = str(document.get("kind", "")).removesuffix("List")
            yield from _objects(_items(document), of, document.get("apiVersion") if of else None)
        else:
            listed_as = {"apiVersion": version} if version else {}
            yield _named({**listed_as, **document, "kind": _kind(document.get("kind") or kind)})


def _items(listing: dict[str, Any]) -> list[Any]:
    """Return a list's items. A partial list is refused: it would look like a cluster with fewer budgets."""
    items, metadata = listing.get("items", "none") or [], listing.get("metadata")
    if not isinstance(items, list):
        raise ValueError("a List in it has no list of items")
    if "apiVersion" in listing and "kind" not in listing:
        raise ValueError("a list in it has no kind, which kubectl writes last: is the file cut short?")
    if isinstance(metadata, dict) and metadata.get("continue"):
        raise ValueError(f"it holds only one page of a longer list; {HOW}")
    return items


def _kind(written: object) -> str:
    if not written or not isinstance(written, str):
        raise ValueError("an object in it has no kind")
    if (meant := _SPELLINGS.get(written.strip().lower(), written)) != written:
        raise ValueError(f"an object in it has the kind {written!r}; write {meant}")
    return written


def _named(raw: dict[str, Any]) -> dict[str, Any]:
    metadata = raw.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if raw["kind"] in KINDS and not (name and isinstance(name, str)):
        raise ValueError(f"a {raw['kind']} in it has {name!r:.40} as its metadata.name, which must be text")
    return raw


def _allow_for_gaps(store: Store, objects: list[dict[str, Any]], recording: Recording | None) -> None:
    """Mark absent kinds as unavailable, since kubectl's output does not say which were asked for."""
    kinds = Counter(raw["kind"] for raw in objects)
    if not kinds["Pod"]:
        log.warning("The snapshot holds no pods")
    store.claims.set_available(bool(kinds[CLAIMS.name]))
    store.volumes.set_available(bool(kinds[VOLUMES.name]))
    for kind in WORKLOADS:
        kind.table(store).set_available(bool(kinds[kind.name]))
    if not kinds[JOB.kind] and any(owner.system is JOB for owner in store.templates.by_owner):
        log.warning("The snapshot lacks Jobs, so their retries are not known and their pods are held")
    if not (store.claims.available and store.volumes.available) and any(
        pod.template.claims for pod in store.pods.values()
    ):
        log.warning(
            "The snapshot lacks claims or volumes, so pods with claims have no destination outside their zone"
        )
    if missing := sorted({pod.node for pod in store.pods.values() if pod.node} - store.nodes.keys()):
        log.warning("The snapshot lacks nodes, so their pods are not reviewed", nodes=missing[:10])
    if missing := sorted(name for name in store.templates.by_namespace if name not in store.namespaces):
        log.warning("The snapshot lacks namespaces, so their marks are not checked", namespaces=missing[:10])
        for name in missing:
            raw = {"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}}
            if recording:
                recording.add(NAMESPACES, raw)
            store.namespaces.put(name, read_namespace(raw))
    if kinds["NodeMetrics"]:
        store.usage.put("", _usage(objects))


def _usage(objects: list[dict[str, Any]]) -> Usage:
    nodes, pods = {}, {}
    for raw in objects:
        try:
            if raw["kind"] == "NodeMetrics":
                nodes[name_of(raw)] = Sample(parse_time(raw["timestamp"]), read_resources(raw["usage"]))
            elif raw["kind"] == "PodMetrics":
                used = sum_resources(container["usage"] for container in raw["containers"])
                pods[namespace_of(raw), name_of(raw)] = used
        except MALFORMED as error:
            log.warning("Cannot understand object", kind=raw["kind"], error=describe(error))
    return Usage(nodes, pods)
