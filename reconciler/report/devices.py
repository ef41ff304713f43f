"""How the devices of nodes and pods appear in `plan` and `explain`."""

from collections.abc import Iterator, Mapping

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import ALL, ClaimSpec, ResourceClaim
from reconciler.model.pods import Pod
from reconciler.placement.devices.claims import claims_made_per_pod
from reconciler.placement.devices.free import FreeDevices
from reconciler.placement.devices.usage import DeviceCount, devices_of
from reconciler.report.fields import Json

Counts = Mapping[str, DeviceCount]


def device_changes(before: Counts, after: Counts) -> Json:
    """For each kind of a node's devices: how many are in use before and after the pass, and its total."""
    return {
        name: {
            "before": before[name].used if name in before else 0,
            "after": after[name].used if name in after else 0,
            "total": count.total,
        }
        for name, count in sorted({**before, **after}.items())
    }


def supply_report(now: Mapping[str, FreeDevices], after: Mapping[str, FreeDevices]) -> list[Json]:
    """For each kind of the cluster's devices: how many are free now, and how many after the pass."""
    return [
        {"name": name, "total": each.total, "now": _supply(each), "after": _supply(after[name])}
        for name, each in now.items()
    ]


def _supply(devices: FreeDevices) -> Json:
    return {
        "used": devices.used,
        "free": devices.free,
        "unusable": [{"count": count, "why": why} for why, count in devices.unusable.most_common()],
        "largestRequest": devices.largest,
        "node": devices.node,
        "taints": list(map(str, devices.taints)),
    }


def requests_report(cluster: ClusterView, pod: Pod) -> Json:
    requests = pod.template.needs.requests
    return {
        "cpu": requests.get("cpu", 0) / 1000,
        "memory": requests.get("memory", 0),
        "devices": devices_of(cluster, pod),
        "claims": list(_claims(cluster, pod)),
    }


def _claims(cluster: ClusterView, pod: Pod) -> Iterator[Json]:
    """The pod's claims. A template stands in for a claim that has not been made from it yet."""
    tables, entries = cluster.devices, pod.template.needs.resource_claims
    named = dict.fromkeys(each.claim for each in entries if each.claim)
    for name in named:
        claim = tables.claims.get((pod.namespace, name))
        yield _claim(claim) if claim else _entry("ResourceClaim", name, None)
    own = [each for each in tables.claims.made_for(pod.uid) if each.name not in named]
    yield from map(_claim, own)
    if len(own) >= claims_made_per_pod(pod.template):
        return
    # A claim's record does not name its template, but the two have the same spec.
    made = [each.spec for each in own]
    for name in (each.template for each in entries if each.template):
        template = tables.templates.get((pod.namespace, name))
        if template and template.spec in made:
            made.remove(template.spec)
        else:
            yield _entry("ResourceClaimTemplate", name, template.spec if template else None)


def _claim(claim: ResourceClaim) -> Json:
    entry = _entry("ResourceClaim", claim.name, claim.spec)
    if claim.allocation:
        entry["holds"] = [
            {"driver": driver, "pool": pool, "device": device}
            for driver, pool, device in claim.allocation.devices
        ]
    return entry


def _entry(kind: str, name: str, spec: ClaimSpec | None) -> Json:
    """`spec` is None if the object is not known."""
    return {"kind": kind, "name": name, "asks": _asks(spec) if spec else None, "holds": None}


def _asks(spec: ClaimSpec) -> list[list[Json]]:
    return [
        [
            {"deviceClass": each.device_class, "count": None if each.amount == ALL else each.amount}
            for each in choices
        ]
        for choices in spec.requests
    ]
