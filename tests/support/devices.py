"""Builders of the objects of resource.k8s.io."""

from tests.support.simulation import replica

DRIVER = "gpu.example.com"


def _object(kind, spec, **metadata):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _selectors(expressions):
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]} if expressions else {}


def device(name, fields=None, **attributes):
    """A device. Its attributes get the type of their Python values."""
    types = {bool: "bool", int: "int", str: "string"}
    values = {key: {types[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": values, **(fields or {})}


def resource_slice(node, devices=1, *, name=None, driver=DRIVER, pool=None, generation=1, size=1, **spec):
    """A slice. `devices` can be a number of plain ones. Without a node, `spec` says where they are."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    spec |= {"driver": driver, "devices": devices, **({"nodeName": node} if node else {})}
    spec["pool"] = {"name": pool or node, "generation": generation, "resourceSliceCount": size}
    return _object("ResourceSlice", spec, name=name or node)


def device_class(name="gpu", *selectors, **spec):
    return _object("DeviceClass", _selectors(selectors) | spec, name=name)


def taint_rule(name, key="broken", effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": effect}}
    return _object("DeviceTaintRule", spec, name=name)


def asking(count=1, *selectors, of="gpu", **fields):
    """One choice of a request. The count can be "All"."""
    mode = {"allocationMode": "All"} if count == "All" else {"allocationMode": "ExactCount", "count": count}
    return {"deviceClassName": of, **mode, **_selectors(selectors), **fields}


def claim_spec(*requests, constraints=()):
    """The requests are named r0, r1 and so on. A list is one request's choices, named c0, c1 and so on."""

    def entry(request):
        if isinstance(request, dict):
            return {"exactly": request}
        return {"firstAvailable": [{"name": f"c{index}", **each} for index, each in enumerate(request)]}

    entries = [{"name": f"r{index}", **entry(each)} for index, each in enumerate(requests or [asking()])]
    return {"devices": {"requests": entries, "constraints": list(constraints)}}


def claim_template(name="gpu", spec=None, namespace="default"):
    return _object("ResourceClaimTemplate", {"spec": spec or claim_spec()}, name=name, namespace=namespace)


def resource_claim(name, spec=None, namespace="default"):
    return _object("ResourceClaim", spec or claim_spec(), name=name, namespace=namespace)


def allocated(claim, node, devices, *users, driver=DRIVER, pool=None):
    """The claim with these devices of a node, and reserved for these pods."""
    results = [{"request": "r0", "driver": driver, "pool": pool or node, "device": each} for each in devices]
    allocation = {"devices": {"results": results}}
    if node:
        by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [by_name]}
    reserved = [{"resource": "pods", **_identity(each)} for each in users]
    return claim | {"status": {"allocation": allocation, "reservedFor": reserved}}


def made_for(pod, spec=None):
    """The claim that the controller would make for the pod from a template."""
    claim = resource_claim(f"{pod['metadata']['name']}-gpu", spec)
    owner = {"apiVersion": "v1", "kind": "Pod", "controller": True, **_identity(pod)}
    claim["metadata"]["ownerReferences"] = [owner]
    return claim


def from_template(name="gpu"):
    """A pod's `resourceClaims`."""
    return [{"name": "gpu", "resourceClaimTemplateName": name}]


def sharing(name):
    """A pod's `resourceClaims`."""
    return [{"name": "gpu", "resourceClaimName": name}]


def gpu_pod(name, node, *devices, app=None, template="gpu", **keywords):
    """A Deployment's pod with a claim from a template, and that claim with these devices."""
    pod = replica(name, node, app or name, resourceClaims=from_template(template), **keywords)
    claim = made_for(pod)
    return [pod, allocated(claim, node, devices or ["gpu-0"], pod) if node else claim]


def _identity(pod):
    metadata = pod["metadata"]
    return {"name": metadata["name"], "uid": metadata.setdefault("uid", f"{metadata['name']}-uid")}
