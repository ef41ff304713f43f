"""Reads what a pod takes of its node, as the scheduler counts it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reconciler.model.devices import PodClaim
from reconciler.model.pods import ASSUMED, HostPort
from reconciler.model.quantities import add_to, from_thousandths, thousandths
from reconciler.wire.values import Message, optional, shared

_Amounts = dict[str, int]  # These are in thousandths.
_SCORED_IF_MISSING = {"cpu": thousandths("100m"), "memory": thousandths("200Mi")}


def read_requests(pod: Message, resize_is_infeasible: bool) -> dict[str, Any]:
    """Return the fields of a SchedulingSpec that come from a pod's requests, ports and resource claims."""
    spec, status = pod.spec, pod.status
    containers = [*spec.containers, *spec.initContainers]
    lasting = [*spec.containers, *filter(_is_sidecar, spec.initContainers)]
    states = {each.name: each for each in (*status.containerStatuses, *status.initContainerStatuses)}

    def held(holder: Message, state: Message | None) -> _Amounts:
        """During a resize, a container or the pod may hold what its status says, or what it asks for."""
        asked = _amounts(holder.resources.requests)
        stated = [_amounts(state.resources.requests), _amounts(state.allocatedResources)] if state else []
        return _largest(stated if resize_is_infeasible and any(stated) else [asked, *stated])

    def held_by(container: Message) -> _Amounts:
        return held(container, states.get(container.name) if container in lasting else None)

    pod_level = _pod_level(spec, held(spec, status if status.HasField("resources") else None))
    requests = _total(spec, held_by, pod_level)
    names = {each.key for container in containers for each in container.resources.requests}
    scored = by_containers = _total(spec, lambda each: _SCORED_IF_MISSING | held_by(each), {})
    if spec.resources.requests:
        # NodeResourcesFit overlooks the pod-level requests of the pod that it places. Once that is bound,
        # it assumes an amount only for a resource that nothing in the pod names.
        named = names.union(each.key for each in (*spec.resources.requests, *spec.overhead))
        missing = {name: amount for name, amount in _SCORED_IF_MISSING.items() if name not in named}
        scored = _total(spec, lambda each: missing | held_by(each), pod_level)
    assumed = ((key, scored.get(name, 0) - requests.get(name, 0)) for name, key in ASSUMED.items())
    # These extended resources come from a resource claim, and so not from the node's own.
    claimed = sorted({each.resourceName for each in status.extendedResourceClaimStatus.requestMappings})
    return {
        "requests": {name: amount for name, amount in requests.items() if name not in claimed},
        "requested_names": shared(tuple(sorted(names))),
        "claimed": tuple((name, requests[name]) for name in claimed if name in requests),
        "assumed": shared(tuple(pair for pair in assumed if pair[1])),
        "scored_requests": shared((by_containers.get("cpu", 0), by_containers.get("memory", 0))),
        "ports": tuple(_host_ports(lasting, spec.hostNetwork)),
        "resource_claims": read_pod_claims(spec),
        "node_features": tuple(sorted(set(_node_features(spec, containers)))),
    }


def template_requests(spec: Message) -> dict[str, int]:
    """What a pod made from this template will request. A limit stands in for a request that is left out."""
    pod_level = _pod_level(spec, _amounts(spec.resources.requests))
    return _total(spec, lambda each: _amounts([*each.resources.limits, *each.resources.requests]), pod_level)


def read_pod_claims(spec: Message) -> tuple[PodClaim, ...]:
    claims = spec.resourceClaims
    return tuple(PodClaim(each.resourceClaimName, each.resourceClaimTemplateName) for each in claims)


def derived_qos(spec: Message) -> int:
    """Work out the QoS class of a pod whose status does not state it."""
    resources = [each.resources for each in (*spec.containers, *spec.initContainers)]
    requests = [_amounts(each.requests).get(name, 0) for each in resources for name in ("cpu", "memory")]
    limits = [_amounts(each.limits).get(name, 0) for each in resources for name in ("cpu", "memory")]
    if not any(requests + limits):
        return 0
    return 2 if all(limits) and requests == limits else 1


def _is_sidecar(container: Message) -> bool:
    return bool(container.restartPolicy == "Always")


def _amounts(entries: Iterable[Message]) -> _Amounts:
    return {each.key: thousandths(each.value.string) for each in entries}


def _largest(amounts: Iterable[_Amounts]) -> _Amounts:
    largest: _Amounts = {}
    for each in amounts:
        for name, amount in each.items():
            largest[name] = max(amount, largest.get(name, 0))
    return largest


def _pod_level(spec: Message, held: _Amounts) -> _Amounts:
    """The amounts that the pod as a whole asks for, and that replace the sum of its containers'."""
    names = [each.key for each in spec.resources.requests if each.key in held]
    return {name: held[name] for name in names if name in ("cpu", "memory") or name.startswith("hugepages-")}


def _total(spec: Message, held_by: Callable[[Message], _Amounts], pod_level: _Amounts) -> dict[str, int]:
    running: _Amounts = {}
    peaks = []
    for container in spec.initContainers:
        if _is_sidecar(container):
            add_to(running, held_by(container))
        else:
            peaks.append(dict(running))
            add_to(peaks[-1], held_by(container))
    for container in spec.containers:
        add_to(running, held_by(container))
    total = _largest([running, *peaks]) | pod_level
    add_to(total, _amounts(spec.overhead))
    return {name: from_thousandths(name, amount) for name, amount in total.items() if amount} | {"pods": 1}


def _host_ports(containers: Iterable[Message], host_network: bool) -> Iterator[HostPort]:
    for container in containers:
        for each in container.ports:
            if port := each.hostPort or (host_network and each.containerPort):
                yield HostPort(port, each.protocol or "TCP", "" if each.hostIP == "0.0.0.0" else each.hostIP)


def _node_features(spec: Message, containers: Iterable[Message]) -> Iterator[str]:
    """The features of the kubelet that the pod uses, of those that a node has to declare."""
    if spec.hostNetwork and optional(spec, "hostUsers") is False:
        yield "UserNamespacesHostNetworkSupport"
    for container in containers:
        if any(rule.action == "RestartAllContainers" for rule in container.restartPolicyRules):
            yield "RestartAllContainersOnContainerExits"
        if any(mount.bindMountOptions for mount in container.volumeMounts):
            yield "VolumeBindMountOptions"
