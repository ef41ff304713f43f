"""Reads the kinds of resource.k8s.io.

They are listed in JSON, where a field that a later Kubernetes adds can be seen. What has such a field is not
modelled, so it is never taken for something that it is not.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from reconciler.model.device_traits import Traits, Version
from reconciler.model.devices import (
    ALL,
    LIST_ATTRIBUTE,
    Allocation,
    ClaimSpec,
    ClaimTemplate,
    Device,
    DeviceClass,
    DeviceRequest,
    MatchAttribute,
    ResourceClaim,
    Slice,
    TaintRule,
)
from reconciler.model.nodes import NodeTerm, Taint
from reconciler.model.quantities import thousandths
from reconciler.wire.protobuf.conversion import message_of
from reconciler.wire.scheduling import read_terms, read_tolerations
from reconciler.wire.values import (
    MALFORMED,
    Raw,
    controller_of,
    describe,
    integer,
    name_of,
    namespace_of,
    read_time,
    shared,
    text,
)

_BLOCKING_EFFECTS = "NoSchedule", "NoExecute"
# These fields are modelled, or do not bear on where a pod can land.
_OF_SLICE = "driver", "pool", "nodeName", "nodeSelector", "allNodes", "devices", "skipNodeOperations"
_OF_DEVICE = "name", "attributes", "capacity", "taints", "bindsToNode"
_OF_REQUEST = "name", "deviceClassName", "selectors", "allocationMode", "count", "tolerations"


def read_slice(raw: Raw) -> Slice:
    spec = raw["spec"]
    driver, pool = shared(text(spec["driver"])), spec["pool"]
    node, terms = shared(text(spec.get("nodeName") or "")), _node_terms(spec)
    unmodelled = _other_field(spec, _OF_SLICE)
    if not (node or terms or spec.get("allNodes") or unmodelled):
        unmodelled = "no nodes"
    # After it has tried a shareable device, the scheduler can refuse a pod that the others would serve.
    if any(each.get("allowMultipleAllocations") for each in spec.get("devices") or ()):
        unmodelled = unmodelled or "allowMultipleAllocations"
    return Slice(
        name_of(raw),
        driver,
        shared(text(pool["name"])),
        integer(pool.get("generation", 0)),
        integer(pool["resourceSliceCount"]),
        node,
        terms,
        tuple(_device(driver, each) for each in spec.get("devices") or ()),
        unmodelled,
    )


def _device(driver: str, raw: Raw) -> Device:
    def qualified(name: str) -> str:
        return shared(name if "/" in name else f"{driver}/{name}")

    values = {qualified(name): _value(each) for name, each in (raw.get("attributes") or {}).items()}
    attributes = sorted((name, value) for name, value in values.items() if value is not None)
    capacity = {qualified(name): each["value"] for name, each in (raw.get("capacity") or {}).items()}
    return Device(
        shared(text(raw["name"])),
        Traits(
            driver,
            # True equals 1, so only the pairs that hold text can be shared safely.
            tuple(shared(pair) if isinstance(pair[1], str) else pair for pair in attributes),
            shared(tuple(sorted((name, thousandths(amount)) for name, amount in capacity.items()))),
            bool(raw.get("allowMultipleAllocations")),
        ),
        tuple(_blocking_taints(raw.get("taints") or ())),
        _other_field(raw, _OF_DEVICE) or (LIST_ATTRIBUTE if None in values.values() else ""),
    )


def _value(attribute: Raw) -> bool | int | str | Version | None:
    """The value of an attribute; None if it is of a type that we do not model."""
    if "string" in attribute:
        return text(attribute["string"])
    if "int" in attribute:
        return integer(attribute["int"])
    if "bool" in attribute:
        return attribute["bool"] is True
    return shared(Version(text(attribute["version"]))) if "version" in attribute else None


def _blocking_taints(raw: Iterable[Raw]) -> Iterator[Taint]:
    for each in raw:
        if each.get("effect") in _BLOCKING_EFFECTS:
            yield Taint(text(each["key"]), text(each.get("value") or ""), each["effect"])


def read_device_class(raw: Raw) -> DeviceClass:
    spec = raw.get("spec") or {}
    return DeviceClass(
        name_of(raw),
        _selectors(spec),
        text(spec.get("extendedResourceName") or ""),
        read_time(raw["metadata"].get("creationTimestamp")) or 0.0,
    )


def read_taint_rule(raw: Raw) -> TaintRule | None:
    """Read a DeviceTaintRule. Return None if it blocks nothing: one with no selector covers no device."""
    spec = raw["spec"]
    taint, selector = next(_blocking_taints([spec["taint"]]), None), spec.get("deviceSelector")
    if not taint or selector is None:
        return None
    driver, pool, device = (text(selector.get(key) or "") for key in ("driver", "pool", "device"))
    return TaintRule(name_of(raw), (driver, pool, device), taint)


def read_claim_template(raw: Raw) -> ClaimTemplate:
    return ClaimTemplate(namespace_of(raw), name_of(raw), _claim_spec(raw["spec"].get("spec")))


def read_resource_claim(raw: Raw) -> ResourceClaim:
    status, owner = raw.get("status") or {}, controller_of(raw)
    users = status.get("reservedFor") or ()
    pods = [each for each in users if each["resource"] == "pods" and not each.get("apiGroup")]
    return ResourceClaim(
        namespace_of(raw),
        name_of(raw),
        _claim_spec(raw.get("spec")),
        None if status.get("allocation") is None else _allocation(status["allocation"]),
        tuple(text(each["uid"]) for each in pods),
        len(users) - len(pods),
        text(owner.get("uid") or "") if owner and owner["kind"] == "Pod" else "",
        bool(raw["metadata"].get("deletionTimestamp")),
    )


def _allocation(raw: Raw) -> Allocation:
    results = [
        each for each in (raw.get("devices") or {}).get("results") or () if not each.get("adminAccess")
    ]
    devices = tuple(
        (shared(text(each["driver"])), shared(text(each["pool"])), shared(text(each["device"])))
        for each in results
    )
    return Allocation(devices, shared(_node_terms(raw)))


def _claim_spec(raw: Any) -> ClaimSpec:
    """Read what a claim asks for. This never raises, since an allocated claim takes its devices anyway."""
    try:
        return shared(_modelled_spec((raw or {}).get("devices") or {}))
    except _Unmodelled as error:
        return ClaimSpec((), unmodelled=str(error))
    except MALFORMED as error:
        return ClaimSpec((), unmodelled=f"a part that cannot be understood ({describe(error)})")


class _Unmodelled(Exception):
    """A part of a claim that we do not model. Its text names the part."""


def _modelled_spec(raw: Raw) -> ClaimSpec:
    _require_only(raw, ("requests", "constraints", "config"))
    requests = tuple(map(_choices, raw.get("requests") or ()))
    constraints = tuple(map(_constraint, raw.get("constraints") or ()))
    asking_for_all = [each for choices in requests for each in choices if each.amount == ALL]
    # The scheduler gives up on the whole pod if one node's devices break such a constraint.
    if any(constraint.covers(each) for constraint in constraints for each in asking_for_all):
        raise _Unmodelled("a constraint on all devices")
    # Up to Kubernetes 1.35, the scheduler goes on with the first choice after one device of such a choice.
    if any(each.amount == ALL for choices in requests for each in choices[1:]):
        raise _Unmodelled("a later choice that asks for all devices")
    return ClaimSpec(requests, constraints)


def _choices(raw: Raw) -> tuple[DeviceRequest, ...]:
    _require_only(raw, ("name", "exactly", "firstAvailable"))
    name = text(raw["name"])
    if choices := raw.get("firstAvailable"):
        return tuple(_request(f"{name}/{text(each['name'])}", each) for each in choices)
    return (_request(name, raw["exactly"]),)


def _request(name: str, raw: Raw) -> DeviceRequest:
    _require_only(raw, _OF_REQUEST)
    mode = raw.get("allocationMode") or "ExactCount"
    if mode not in ("ExactCount", "All"):
        raise _Unmodelled(f"allocationMode {text(mode)}")
    count = ALL if mode == "All" else integer(raw.get("count") or 1)
    if count < 0:
        raise ValueError("a count must be at least 1")
    tolerations = read_tolerations(message_of("Toleration", each) for each in raw.get("tolerations") or ())
    return DeviceRequest(name, text(raw["deviceClassName"]), count, _selectors(raw), tolerations)


def _node_terms(raw: Raw) -> tuple[NodeTerm, ...] | None:
    selector = raw.get("nodeSelector")
    return None if selector is None else read_terms(message_of("NodeSelector", selector))


def _constraint(raw: Raw) -> MatchAttribute:
    _require_only(raw, ("requests", "matchAttribute"))
    return MatchAttribute(text(raw["matchAttribute"]), tuple(map(text, raw.get("requests") or ())))


def _selectors(raw: Raw) -> tuple[str, ...]:
    return shared(tuple(text(each["cel"]["expression"]) for each in raw.get("selectors") or ()))


def _require_only(raw: Raw, fields: Collection[str]) -> None:
    if other := _other_field(raw, fields):
        raise _Unmodelled(other)


def _other_field(raw: Raw, fields: Collection[str]) -> str:
    """The name of a field that is set and is none of these; empty if there is none."""
    return next((text(key) for key, value in raw.items() if value and key not in fields), "")
