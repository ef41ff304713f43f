"""Reads a pod spec as the scheduler does. Runs once for each distinct spec."""

from collections.abc import Collection, Iterable, Mapping

from reconciler.model.devices import PodClaim
from reconciler.model.nodes import ANY_NODE, NodeChoice, NodeTerm, Toleration, Tolerations
from reconciler.model.pods import (
    ASSUMED,
    PREFERRED,
    REQUIRED,
    HostPort,
    PodTerm,
    SchedulingSpec,
    Spread,
    Topology,
)
from reconciler.model.quantities import add_to, from_thousandths, thousandths
from reconciler.model.selectors import NOTHING, Labels, Requirement, selector_of
from reconciler.wire.values import Raw, equalities, integer, read_expressions, read_selector, shared, text

WHOLE_POD = "/"  # This stands for pod-level requests among the names of containers.
_SCORED_IF_MISSING = {"cpu": "100m", "memory": "200Mi"}


def read_needs(
    spec: Raw, namespace: str, labels: Labels, resized: Mapping[str, list[Raw]], claimed: Collection[str] = ()
) -> SchedulingSpec:
    """`resized` replaces the requests of containers in a resize with those that they may hold.

    `claimed` names the extended resources that come from a resource claim, and so not from the node's own.
    """
    affinity = spec.get("affinity") or {}
    by_node = affinity.get("nodeAffinity") or {}
    choice = NodeChoice(selector_of(equalities(spec.get("nodeSelector"))), read_terms(by_node.get(REQUIRED)))
    tolerations = read_tolerations(spec)
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    lasting = [*spec["containers"], *filter(_is_sidecar, spec.get("initContainers") or ())]
    scheduler = text(spec.get("schedulerName") or "")
    requests = _requests(spec, resized)
    requested_names = tuple(sorted({name for each in containers for name in requests_of(each)}))
    scored = by_containers = _requests({**spec, "resources": None}, resized, _SCORED_IF_MISSING)
    if requests_of(spec):
        # NodeResourcesFit overlooks the pod-level requests of the pod that it places. Once that is bound,
        # it assumes an amount only for a resource that nothing in the pod names.
        named = {*requests_of(spec), *(spec.get("overhead") or ()), *requested_names}
        missing = {name: amount for name, amount in _SCORED_IF_MISSING.items() if name not in named}
        scored = _requests(spec, resized, missing)
    assumed = ((key, scored.get(name, 0) - requests.get(name, 0)) for name, key in ASSUMED.items())
    return SchedulingSpec(
        requests={name: amount for name, amount in requests.items() if name not in claimed},
        requested_names=shared(requested_names),
        tolerations=shared(tolerations),
        choice=shared(choice),
        preferences=shared(
            tuple(
                (integer(each["weight"]), _node_term(each["preference"]))
                for each in by_node.get(PREFERRED) or ()
            )
        ),
        affinity=_pod_terms(affinity.get("podAffinity"), namespace),
        anti_affinity=_pod_terms(affinity.get("podAntiAffinity"), namespace),
        spread=_spread(spec.get("topologySpreadConstraints") or [], namespace, labels, choice, tolerations),
        ports=tuple(_host_ports(lasting, bool(spec.get("hostNetwork")))),
        resource_claims=read_pod_claims(spec),
        claimed=tuple((name, requests[name]) for name in claimed if name in requests),
        other_scheduler="" if scheduler == "default-scheduler" else scheduler,
        node_features=node_features(spec),
        gated=bool(spec.get("schedulingGates")),
        preempts=spec.get("preemptionPolicy") != "Never",
        assumed=shared(tuple(pair for pair in assumed if pair[1])),
        scored_requests=shared((by_containers.get("cpu", 0), by_containers.get("memory", 0))),
        preferred_terms=shared(
            tuple(
                (sign * integer(each["weight"]), _pod_term(each["podAffinityTerm"], namespace))
                for key, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
                for each in (affinity.get(key) or {}).get(PREFERRED) or ()
            )
        ),
    )


def node_features(spec: Raw) -> tuple[str, ...]:
    """The features of the kubelet that the pod uses, of those that a node has to declare."""
    features = set()
    if spec.get("hostNetwork") and spec.get("hostUsers") is False:
        features.add("UserNamespacesHostNetworkSupport")
    for container in (*(spec.get("containers") or ()), *(spec.get("initContainers") or ())):
        for rule in container.get("restartPolicyRules") or ():
            if rule.get("action") == "RestartAllContainers":
                features.add("RestartAllContainersOnContainerExits")
        for mount in container.get("volumeMounts") or ():
            if mount.get("bindMountOptions"):
                features.add("VolumeBindMountOptions")
    return tuple(sorted(features))


def read_tolerations(spec: Raw) -> Tolerations:
    return tuple(
        Toleration(*(text(each.get(field) or "") for field in Toleration._fields))
        for each in spec.get("tolerations") or ()
    )


def read_pod_claims(spec: Raw) -> tuple[PodClaim, ...]:
    return tuple(
        PodClaim(text(each.get("resourceClaimName") or ""), text(each.get("resourceClaimTemplateName") or ""))
        for each in spec.get("resourceClaims") or ()
    )


def requests_of(holder: Raw) -> Raw:
    return (holder.get("resources") or {}).get("requests") or {}


def template_requests(spec: Raw) -> dict[str, int]:
    """What a pod made from this template will request. A limit stands in for a request that is left out."""

    def defaulted(container: Raw) -> Raw:
        limits = (container.get("resources") or {}).get("limits") or {}
        return {**container, "resources": {"requests": {**limits, **requests_of(container)}}}

    lists = {key: list(map(defaulted, spec.get(key) or ())) for key in ("containers", "initContainers")}
    return _requests({**spec, **lists}, {})


def derived_qos(spec: Raw) -> int:
    """Work out the QoS class of a pod whose status does not state it."""
    sides = [
        [
            thousandths(((container.get("resources") or {}).get(side) or {}).get(name, 0))
            for container in (*spec["containers"], *(spec.get("initContainers") or ()))
            for name in ("cpu", "memory")
        ]
        for side in ("requests", "limits")
    ]
    if not any(map(any, sides)):
        return 0
    return 2 if all(sides[1]) and sides[0] == sides[1] else 1


def read_terms(raw: Raw | None) -> tuple[NodeTerm, ...] | None:
    return None if raw is None else tuple(map(_node_term, raw.get("nodeSelectorTerms") or ()))


def _node_term(raw: Raw) -> NodeTerm:
    names = tuple(read_expressions(raw.get("matchFields")))
    if any(each.key != "metadata.name" for each in names):
        raise ValueError("matchFields knows only metadata.name")
    return NodeTerm(selector_of(read_expressions(raw.get("matchExpressions"))), names)


def _is_sidecar(container: Raw) -> bool:
    return container.get("restartPolicy") == "Always"


def _largest(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for each in amounts:
        for name, amount in each.items():
            largest[name] = max(amount, largest.get(name, 0))
    return largest


def _amounts(raw: Raw | None) -> dict[str, int]:
    return {name: thousandths(quantity) for name, quantity in (raw or {}).items()}


def _requests(spec: Raw, resized: Mapping[str, list[Raw]], if_missing: Raw | None = None) -> dict[str, int]:
    defaults = _amounts(if_missing)

    def held_by(container: Raw) -> dict[str, int]:
        held = resized.get(container.get("name", "")) or [requests_of(container)]
        return defaults | _largest(map(_amounts, held))

    running: dict[str, int] = {}
    peaks = []
    for container in spec.get("initContainers") or ():
        if _is_sidecar(container):
            add_to(running, held_by(container))
        else:
            peaks.append(dict(running))
            add_to(peaks[-1], defaults | _amounts(requests_of(container)))
    for container in spec["containers"]:
        add_to(running, held_by(container))
    total = _largest([running, *peaks])
    for name, amount in _largest(map(_amounts, resized.get(WHOLE_POD) or [requests_of(spec)])).items():
        if name in requests_of(spec) and (name in ("cpu", "memory") or name.startswith("hugepages-")):
            total[name] = amount
    add_to(total, _amounts(spec.get("overhead")))
    return {name: from_thousandths(name, amount) for name, amount in total.items() if amount} | {"pods": 1}


def _pod_terms(raw: Raw | None, namespace: str) -> tuple[PodTerm, ...]:
    return shared(tuple(_pod_term(each, namespace) for each in (raw or {}).get(REQUIRED) or ()))


def _pod_term(raw: Raw, namespace: str) -> PodTerm:
    names = tuple(sorted(map(text, raw.get("namespaces") or ())))
    by_label = raw.get("namespaceSelector")
    return PodTerm(
        text(raw["topologyKey"]),
        read_selector(raw.get("labelSelector")),
        names or ((namespace,) if by_label is None else ()),
        None if by_label is None else read_selector(by_label),
    )


def _spread(
    raw: list[Raw], namespace: str, labels: Labels, choice: NodeChoice, tolerations: Tolerations
) -> tuple[Spread, ...]:
    found = []
    for each in raw:
        when = each["whenUnsatisfiable"]
        selector = read_selector(each.get("labelSelector"))
        if selector != NOTHING:
            own = [
                Requirement(key, "In", (labels[key],))
                for key in each.get("matchLabelKeys") or ()
                if key in labels
            ]
            selector = selector_of([*selector.requirements, *own])
        topology = Topology(
            text(each["topologyKey"]),
            tuple(sorted({other["topologyKey"] for other in raw if other["whenUnsatisfiable"] == when})),
            ANY_NODE if each.get("nodeAffinityPolicy") == "Ignore" else choice,
            tolerations if each.get("nodeTaintsPolicy") == "Honor" else None,
        )
        if integer(each["maxSkew"]) < 1:
            raise ValueError("maxSkew must be at least 1")
        found.append(
            Spread(
                namespace,
                selector,
                shared(topology),
                each["maxSkew"],
                integer(each.get("minDomains") or 1),
                hard=when == "DoNotSchedule",
            )
        )
    return shared(tuple(found))


def _host_ports(containers: Iterable[Raw], host_network: bool) -> Iterable[HostPort]:
    for container in containers:
        for each in container.get("ports") or ():
            if port := each.get("hostPort") or (host_network and each.get("containerPort")):
                ip = text(each.get("hostIP") or "")
                yield HostPort(
                    integer(port), text(each.get("protocol") or "TCP"), "" if ip == "0.0.0.0" else ip
                )
