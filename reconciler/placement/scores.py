"""The scores that kube-scheduler's default plugins give to the nodes that pass its filters.

Each function returns one score for each node, from 0 to 100. Divisions round down, as the scheduler's do.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from enum import Enum, auto

from reconciler.cluster.view import ClusterView
from reconciler.model.marks import AVOID
from reconciler.model.nodes import Node, Taint, preference_score, tolerates
from reconciler.model.pods import ADMITTED, ASSUMED, Booking, Pod, PodTerm, SchedulingSpec, Template, Topology
from reconciler.model.quantities import Resources
from reconciler.model.schedulers import SchedulerProfile
from reconciler.model.selectors import Selector, selector_of
from reconciler.placement.filters.pod_affinity import widest

TAINTS, NODE_AFFINITY, SPREAD, POD_AFFINITY = (
    "TaintToleration",
    "NodeAffinity",
    "PodTopologySpread",
    "InterPodAffinity",
)
RESOURCES, BALANCE, IMAGES = "NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality"
WEIGHTS = {TAINTS: 3, NODE_AFFINITY: 2, SPREAD: 2, POD_AFFINITY: 2, RESOURCES: 1, BALANCE: 1, IMAGES: 1}

HOSTNAME = "kubernetes.io/hostname"
_DEFAULT_SKEWS = {HOSTNAME: 3, "topology.kubernetes.io/zone": 5}
_OUR_TAINT = Taint(AVOID, "", "PreferNoSchedule")
_SMALL_IMAGE, _LARGE_IMAGE = 23 << 20, 1000 << 20

Scores = list[int]
Constraint = tuple[Topology, int, list[Pod | Booking]]  # It has the maxSkew, and the counted pods.


class OldPod(Enum):
    """The state of a pod at the moment when its replacement is scheduled."""

    RELEASED = auto()
    TERMINATING = auto()
    GONE = auto()


def taints(needs: SchedulingSpec, nodes: Sequence[Node], steered: Container[str]) -> Scores:
    """The scores of TaintToleration. `steered` names the nodes that have our soft taint."""
    ours = not tolerates(needs.tolerations, _OUR_TAINT)
    raw = [1 if ours and node.name in steered else 0 for node in nodes]
    for place, node in enumerate(nodes):
        for taint in node.taints:
            if taint.effect == "PreferNoSchedule" and not tolerates(needs.tolerations, taint):
                raw[place] += 1
    return [100 - score for score in _normalized(raw)]


def node_affinity(needs: SchedulingSpec, nodes: Sequence[Node]) -> Scores:
    if not needs.preferences:
        return [0] * len(nodes)
    return _normalized([preference_score(needs.preferences, node) for node in nodes])


def resources(
    needs: SchedulingSpec, scheduler: SchedulerProfile
) -> Callable[[Node, Resources], tuple[int, int]]:
    """The function from a node and its load to its scores from NodeResourcesFit and BalancedAllocation."""
    own, packs = needs.requests, scheduler.packs
    balances = BALANCE in scheduler.weights and ("cpu" in own or "memory" in own)
    parts = [
        (name, assumed_name, scored, own.get(name, 0))
        for (name, assumed_name), scored in zip(ASSUMED.items(), needs.scored_requests, strict=True)
    ]

    def score(node: Node, taken: Resources) -> tuple[int, int]:
        # This runs for every node of each prediction, so it avoids calls and lists.
        fits, count, gap = 0, 0, 0.0
        for name, assumed_name, scored, amount in parts:
            if total := node.allocatable.get(name):
                requested = taken.get(name, 0)
                used = requested + taken.get(assumed_name, 0) + scored
                used = used if used < total else total
                fits += 100 * (used if packs else total - used) // total
                share = (requested + amount) / total
                count, gap = count + 1, (share if share < 1 else 1.0) - gap
        balance = 0 if not balances else int((1 - abs(gap / 2)) * 100) if count == 2 else 100
        return fits // count if count else 0, balance

    return score


def images(cluster: ClusterView, template: Template, nodes: Sequence[Node]) -> Scores:
    names = [*template.images, *template.init_images]
    tagged = (name if name.rfind(":") > name.rfind("/") else f"{name}:latest" for name in names)
    holders = cluster.node_index.image_holders
    shares = [(name, holders[name] / len(cluster.nodes)) for name in tagged if name in holders]
    if not shares:
        return [0] * len(nodes)
    most = _LARGE_IMAGE * len(names)
    sums = (sum([int(node.image_size(name) * share) for name, share in shares]) for node in nodes)
    return [
        100 * (min(max(each, _SMALL_IMAGE), most) - _SMALL_IMAGE) // (most - _SMALL_IMAGE) for each in sums
    ]


def spread(cluster: ClusterView, pod: Pod, constraints: list[Constraint], nodes: Sequence[Node]) -> Scores:
    explicit = bool(pod.template.needs.spread)
    if not constraints:
        return [0] * len(nodes)
    keys = {topology.key for topology, _, _ in constraints} if explicit else set()
    scored = [node for node in nodes if keys <= node.labels.keys()] if keys else nodes
    raw = [0.0] * len(scored)
    for topology, max_skew, peers in constraints:
        labels = [node.labels.get(topology.key) for node in scored]
        if topology.key == HOSTNAME:
            domains, counts = [node.name for node in scored], Counter(peer.node for peer in peers)
        else:
            hosts = (cluster.nodes[peer.node] for peer in peers if peer.node in cluster.nodes)
            domains = [label or "" for label in labels]
            counts = Counter(each for each in map(topology.domain_of, hosts) if each is not None)
        weight, count = math.log(len(set(domains)) + 2), counts.get
        raw = [
            before if label is None else before + (count(domain, 0) * weight + (max_skew - 1))
            for before, label, domain in zip(raw, labels, domains, strict=True)
        ]
    rounded = [int(each + 0.5) for each in raw]
    most, least = max(rounded, default=0), min(rounded, default=0)
    scores = [100 * (most + least - each) // most if most else 100 for each in rounded]
    if len(scored) == len(nodes):
        return scores
    by_name = {node.name: score for node, score in zip(scored, scores, strict=True)}
    return [by_name.get(node.name, 0) for node in nodes]


def pod_affinity(cluster: ClusterView, pod: Pod, old: OldPod, leaving: bool, nodes: Sequence[Node]) -> Scores:
    """The scores of InterPodAffinity. With `leaving`, the other pods that are leaving still count."""
    credits: dict[str, Counter[str]] = {}

    def credit(term: PodTerm, weight: int, templates: Iterable[Template], with_own: bool) -> None:
        templates = list(templates)
        names = [each.node for each in cluster.bookings_of(templates) if each.uid != pod.uid]
        for peer in cluster.pods_of(templates):
            if peer.uid != pod.uid and (leaving or not peer.leaving) and not peer.status.finished:
                names.append(peer.node)
        if with_own:
            names.append(pod.node)
        for node in filter(None, map(cluster.nodes.get, names)):
            if term.key in node.labels:
                credits.setdefault(term.key, Counter())[node.labels[term.key]] += weight

    index, present = cluster.templates, old is not OldPod.GONE
    own = pod.template.as_released() if old is OldPod.RELEASED else pod.template
    for weight, term in pod.template.needs.preferred_terms:
        credit(term, weight, index.selected_by(widest(term)), present and index.selects(widest(term), own))
    for term in set(index.terms_scoring(pod.template)):
        for carrier in index.by_scored_term[term]:
            weights = (weight for weight, each in carrier.needs.scored_terms if each == term)
            credit(term, sum(weights), [carrier], with_own=False)
    for weight, term in own.needs.scored_terms if present else ():
        credit(term, weight, [], index.selects(term, pod.template))
    raw = [0] * len(nodes)
    for key, by_domain in credits.items():
        raw = [
            before + by_domain.get(node.labels[key], 0) if key in node.labels else before
            for before, node in zip(raw, nodes, strict=True)
        ]
    least = min(raw, default=0)
    span = max(raw, default=0) - least
    return [int(100 * ((each - least) / span)) for each in raw] if span else [0] * len(nodes)


def _normalized(raw: list[int]) -> Scores:
    most = max(raw, default=0)
    return [100 * each // most for each in raw] if most else raw


def soft_constraints(cluster: ClusterView, pod: Pod, old: OldPod, leaving: bool) -> Iterator[Constraint]:
    """Each constraint that is scored. With `leaving`, the other pods that are released still count."""
    template = pod.template

    def counted(templates: list[Template], with_own: bool) -> list[Pod | Booking]:
        found: list[Pod | Booking] = [each for each in cluster.bookings_of(templates) if each.uid != pod.uid]
        for peer in cluster.pods_of(templates):
            released = leaving and peer.presence is ADMITTED and peer.template.marks.released is not None
            if peer.uid != pod.uid and (released or not peer.leaving) and not peer.status.finished:
                found.append(peer)
        return [*found, pod] if with_own else found

    for each in template.needs.spread:
        if not each.hard:
            selector = each.selector  # An empty one counts nothing.
            selected = cluster.templates.selected(each.namespace, selector) if selector.requirements else ()
            released = old is OldPod.RELEASED and selector.matches(template.as_released().labels)
            with_own = released and bool(selector.requirements)
            yield each.topology, each.max_skew, counted(list(selected), with_own)
    if template.needs.spread:
        return
    services = selector_of(
        each for service in cluster.services_of(template) for each in service.selector.requirements
    )
    if (templates := _default_peers(cluster, template, services)) is not None:
        peers = counted(templates, with_own=False)
        for key, max_skew in _DEFAULT_SKEWS.items():
            yield Topology(key, (key,), template.needs.choice, None), max_skew, peers


def _default_peers(cluster: ClusterView, template: Template, services: Selector) -> list[Template] | None:
    """What the default constraints count; None if they do not apply. An owner is taken to select its own."""
    if (controller := template.controller) and controller.system.spread_by_default:
        siblings = cluster.templates.by_owner[controller]
        return [each for each in siblings if each.marks.released is None and services.matches(each.labels)]
    return list(cluster.templates.selected(template.namespace, services)) if services.requirements else None
