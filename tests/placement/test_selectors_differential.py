"""Our answer for each selector and device against the real kube-scheduler's."""

from contextlib import suppress

from reconciler.model.device_traits import Version
from reconciler.placement.selectors import SelectorError, selects
from reconciler.sandbox import objects
from tests.placement.oracle import feasible_nodes
from tests.placement.selector_cases import DEVICES, TRICKY, USUAL

ATTRIBUTE_TYPES = {bool: "bool", int: "int", str: "string"}


def resource(kind, spec, **metadata):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def attribute(value):
    return {"version": value.text} if isinstance(value, Version) else {ATTRIBUTE_TYPES[type(value)]: value}


def resource_slice(node, device):
    published = {
        "name": "only",
        "attributes": {name: attribute(value) for name, value in device.attributes},
        "capacity": {name: {"value": f"{amount}m"} for name, amount in device.capacity},
    }
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": device.driver, "nodeName": node, "pool": pool, "devices": [published]}
    return resource("ResourceSlice", spec, name=node)


def claim(name, expression):
    request = {"deviceClassName": "any", "selectors": [{"cel": {"expression": expression}}]}
    spec = {"devices": {"requests": [{"name": "one", "exactly": request}]}}
    return resource("ResourceClaim", spec, name=name, namespace="default")


def pod(name, nodes):
    template = objects.pod_template(
        affinity=objects.node_affinity(objects.HOSTNAME, *nodes),
        resourceClaims=[{"name": "device", "resourceClaimName": name}],
    )
    return template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}}


def our_answers(expression):
    answers = {}
    for node, device in DEVICES.items():
        with suppress(SelectorError):
            answers[node] = selects(expression, device)
    return answers


def disagreements(cluster, directory, expressions):
    """Offer each selector the devices for which we have an answer. It must not fail on any of them."""
    cluster.create(resource("DeviceClass", {}, name="any"))
    for node, device in DEVICES.items():
        cluster.create(objects.node(node), resource_slice(node, device))
    asked = {f"selector-{index}": each for index, each in enumerate(expressions) if our_answers(each)}
    cluster.create(*(claim(name, each) for name, each in asked.items()))
    pods = [pod(name, our_answers(each)) for name, each in asked.items()]
    theirs = feasible_nodes(cluster, pods, directory, lambda _: ())
    return [
        f"{each}: we say {our_answers(each)}, and the scheduler takes {theirs[name][1]}"
        for name, each in asked.items()
        if theirs[name][1] != {node for node, selected in our_answers(each).items() if selected}
    ]


def test_every_answer_is_the_schedulers(cluster, tmp_path):
    assert all(map(our_answers, USUAL))
    assert not disagreements(cluster, tmp_path, USUAL + TRICKY)
