"""The devices of one node: which a request selects, which are free, and what some claims would take."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import compress

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import ALL, LIST_ATTRIBUTE, ClaimSpec, DeviceId, DeviceRequest
from reconciler.model.nodes import Node
from reconciler.placement.devices.allocation import MOST_PER_CLAIM, Assignment, Offer, allocate
from reconciler.placement.devices.claims import Use, use_of
from reconciler.placement.devices.matching import Matcher, matcher

# These bound the work for one pod: its requests' choices, its distinct lists of selectors, and how often
# a selector is evaluated.
MOST_CHOICES, MOST_MATCHERS, MOST_EVALUATIONS = 32, 8, 512


class Selection:
    """The devices that requests select, in one view. It is valid until the view changes."""

    def __init__(self, cluster: ClusterView) -> None:
        self.cluster, self._tables = cluster, cluster.devices
        self._matchers: dict[DeviceRequest, Matcher] = {}
        self._problems: dict[tuple[ClaimSpec, ...], str | None] = {}

    def missing_class(self, specs: Iterable[ClaimSpec]) -> str | None:
        names = (each.device_class for each in _requests(specs))
        return next((name for name in names if name not in self._tables.classes), None)

    def problem(self, specs: Sequence[ClaimSpec]) -> str | None:
        """What keeps these claims from being judged on any node. Only claims with none may be allocated."""
        if (key := tuple(specs)) not in self._problems:
            self._problems[key] = self._find_problem(specs)
        return self._problems[key]

    def matcher_of(self, request: DeviceRequest) -> Matcher:
        return self._matchers[request]

    def _find_problem(self, specs: Sequence[ClaimSpec]) -> str | None:
        if part := next((each.unmodelled for each in specs if each.unmodelled), None):
            return f"a claim has {part}"
        if name := self.missing_class(specs):
            return f"the DeviceClass {name} does not exist"
        requests = _requests(specs)
        if len(requests) > MOST_CHOICES or len({*map(self._selectors_of, requests)}) > MOST_MATCHERS:
            return "its claims have too many requests"
        for request in requests:
            if part := self._tables.classes[request.device_class].unmodelled:
                return f"the DeviceClass {request.device_class} has {part}"
            if request not in self._matchers:
                self._matchers[request] = matcher(self._tables, self._selectors_of(request))
        matchers = list(dict.fromkeys(map(self.matcher_of, requests)))
        if sum(each.evaluations for each in matchers) > MOST_EVALUATIONS:
            return "its selectors tell too many devices apart"
        # After any of the faults below, on whichever node, the scheduler gives up on the whole pod.
        if error := next(filter(None, (each.error() for each in matchers)), None):
            return f"a selector cannot be evaluated ({error})"
        slices = self._tables.slices
        if requests and slices.invalid:
            return f"the pool {'/'.join(min(slices.invalid))} names a device twice"
        for asking_for_all in {self.matcher_of(each) for each in requests if each.amount == ALL}:
            if slices.incomplete:
                return (
                    f"it asks for all devices, and the pool {'/'.join(min(slices.incomplete))} is incomplete"
                )
            if slices.scattered:  # The scheduler of Kubernetes 1.34 takes such a pool for an incomplete one.
                pool = "/".join(min(slices.scattered))
                return f"it asks for all devices, and the slices of the pool {pool} reach different nodes"
            if self._most_on_a_node(asking_for_all) > MOST_PER_CLAIM:
                return f"it asks for all devices, and some node has over {MOST_PER_CLAIM}"
        return None

    def _selectors_of(self, request: DeviceRequest) -> tuple[str, ...]:
        return self._tables.classes[request.device_class].selectors + request.selectors

    def _most_on_a_node(self, of_request: Matcher) -> int:
        counts, passes = {"": 0}, of_request.passes
        for each in self._tables.slices.values():
            counts[each.node] = counts.get(each.node, 0) + sum(passes(each))
        return counts.pop("") + max(counts.values(), default=0)


def _requests(specs: Iterable[ClaimSpec]) -> list[DeviceRequest]:
    return [each for spec in specs for choices in spec.requests for each in choices]


class Supply:
    """The devices that a pod on one node can use. It is valid until the view changes."""

    def __init__(self, selection: Selection, node: Node, leaving: str = "") -> None:
        """`leaving` is the UID of a pod that counts as leaving."""
        cluster, tables = selection.cluster, selection.cluster.devices
        self._selection, self._slices = selection, tables.slices.reaching(node)
        self._selected: dict[DeviceRequest, list[Offer]] = {}
        self.offers: list[Offer] = []
        self.free: set[DeviceId] = set()
        self.soon_free: set[DeviceId] = set()  # Only pods that are leaving have these.
        for each in self._slices:
            pool = each.driver, each.pool
            unmodelled = tables.slices.unmodelled.get(pool, "")
            if pool in tables.slices.incomplete:  # Whether it gives devices differs between versions.
                unmodelled = "an incomplete pool"
            for device in each.devices:
                key = each.driver, each.pool, device.name
                taints = device.taints
                if tables.taint_rules:
                    taints += tuple(rule.taint for rule in tables.taint_rules.values() if rule.covers(key))
                offer = Offer(
                    key, each.name, device, taints, unmodelled or device.unmodelled, bool(each.node)
                )
                self.offers.append(offer)
                if not offer.unmodelled:
                    uses = [use_of(cluster, claim, leaving) for claim in tables.claims.holding(key)]
                    if Use.LASTING not in uses:
                        (self.soon_free if Use.ENDING in uses else self.free).add(key)

    def selected(self, request: DeviceRequest) -> list[Offer]:
        if request not in self._selected:
            passes = self._selection.matcher_of(request).passes
            verdicts = (verdict for each in self._slices for verdict in passes(each))
            self._selected[request] = list(compress(self.offers, verdicts))
        return self._selected[request]

    def unmodelled(self, specs: Iterable[ClaimSpec]) -> str | None:
        """What we do not model of a device that these claims may select."""
        if any(each.device.unmodelled == LIST_ATTRIBUTE for each in self.offers):
            return LIST_ATTRIBUTE
        return next((each.unmodelled for each in self.selected_by(specs) if each.unmodelled), None)

    def selected_by(self, specs: Iterable[ClaimSpec]) -> Iterator[Offer]:
        return (offer for request in _requests(specs) for offer in self.selected(request))

    def depends_on_order(self, claims: Iterable[Sequence[ClaimSpec]]) -> bool:
        """Whether the order of the slices can decide that these pods' claims are not all met."""
        specs = [spec for each in claims for spec in each]
        requests = _requests(specs)
        if not any(len({offer.slice for offer in self.selected(each)}) > 1 for each in requests):
            return False
        usable = {
            frozenset(offer.id for offer in self.selected(each) if offer.suits(each)) for each in requests
        }
        overlap = sum(map(len, usable)) > len(frozenset().union(*usable))
        has_choices = any(len(choices) > 1 for spec in specs for choices in spec.requests)
        return overlap or has_choices or any(spec.constraints for spec in specs)

    def allocate(self, specs: Sequence[ClaimSpec], free: Set[DeviceId]) -> Assignment | None:
        """Raises TooHard."""
        return allocate(specs, self.selected, free)
